"""Score a model on the real test rows of a run's domains. A domain without such rows gets no score."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field

from cltool.continual.state import AnyState
from cltool.continual.streams import LearnableStream
from cltool.data.manifest import Inputs
from cltool.evaluation.targets import AnyScores, PredictedRows
from cltool.learners.base import Batch
from cltool.model import Model

RowsOf = Callable[[int], Batch | None]
"""This type is a function from a domain's index to the rows to score it on, or to None if it has none."""


@dataclass(frozen=True)
class Measurement:
    """Hold one model's scores on several domains, keyed by each domain's index."""

    cells: dict[int, float] = field(default_factory=dict)
    """This holds each domain's accuracy, or its mean absolute error in regression, for the accuracy
    matrix."""
    scores: dict[int, AnyScores] = field(default_factory=dict)
    """This holds all metrics, but only for the domains for which all were requested."""
    predicted_rows: dict[int, PredictedRows] = field(default_factory=dict)
    """This holds the predictions behind `scores`, for paired comparisons of two models. They are never
    saved."""

    @property
    def row(self) -> list[float | None]:
        """Return the scores as a row of the accuracy matrix, up to the last domain that was scored."""
        return [self.cells.get(number) for number in range(max(self.cells, default=-1) + 1)]


def score_domains(
    model: Model | None, rows_of: RowsOf, inputs: Inputs, numbers: Iterable[int], in_full: Container[int] = ()
) -> Measurement:
    """Score a model on each domain in `numbers` for which `rows_of` gives rows, whose schema is `inputs`.

    The domains in `in_full` get all metrics, and the others only their accuracy or mean absolute error.
    """
    if not model:
        return Measurement()
    cells = {}
    predicted_rows = {}
    for number in numbers:
        if rows := rows_of(number):
            own = PredictedRows(model.predict_encoded(rows.x, inputs, rows.task), rows.y, rows.weights)
            own = model.target.safe_to_score(own)
            if number in in_full:
                predicted_rows[number] = own
            else:
                cells[number] = model.target.score(own)
    scores = dict(zip(predicted_rows, model.target.scores(list(predicted_rows.values())), strict=True))
    return Measurement(cells | {number: own.score for number, own in scores.items()}, scores, predicted_rows)


class HeldOutRows:
    """Find, for each domain of a run, real rows that the current model has not been trained on.

    They come from the `stream` that the run was trained on, from the run's stored rows, or from the test rows
    that `arrived` with an update. After an update the stream is no longer used, so deleting it changes no
    score.
    """

    def __init__(
        self,
        state: AnyState,
        stream: LearnableStream | None = None,
        arrived: Mapping[int, Batch] | None = None,
    ) -> None:
        self.state = state
        self.stream = stream
        self.inputs = state.inputs
        self._arrived = arrived or {}
        updates = (n for n, summary in enumerate(state.summaries) if stream and summary.facts.is_update)
        self._first_update = next(updates, None)

    def has_test(self, number: int) -> bool:
        """Tell whether the domain of this index has test rows on which the current model can be scored."""
        is_kept = self._may_be_kept(number) and self.state.summaries[number].keeps_test_rows
        return number in self._arrived or is_kept or bool(self._stream_to_test(number))

    def test(self, number: int) -> Batch | None:
        """Return the test rows of the domain of this index, or None if none are available and unseen."""
        if number in self._arrived:
            return self._arrived[number]
        stream = self._stream_to_test(number)
        return stream.batch(number, "test") if stream else self.kept(number)

    def kept(self, number: int) -> Batch | None:
        """Return the test rows that the run itself stores of a domain, if the model has not learned them."""
        if not self._may_be_kept(number):
            return None
        return self.state.summaries[number].test_rows(self.inputs, self.state.manifest.classes)

    def validation(self, number: int) -> Batch | None:
        """Return a domain's validation rows from the stream, or None if there are none to be used."""
        if not (stream := self._stream_to_test(number)):
            return None
        domain = stream.manifest.domains[number]
        count = self.state.settings.train.validation_rows(domain)
        return stream.batch(number, "train", slice(domain.train - count, None)) if count else None

    def stream_with(self, number: int) -> LearnableStream | None:
        """Return the stream if it holds the run's domain of this index, unless that domain was forgotten."""
        is_replaced = self._first_update is not None and number >= self._first_update
        is_forgotten = number < self.state.learned and self.state.summaries[number].is_forgotten
        return None if is_replaced or is_forgotten else self.stream

    def _may_be_kept(self, number: int) -> bool:
        return number < self.state.learned and (not self.state.keeps_rows or self.state.holds_out(number))

    def _stream_to_test(self, number: int) -> LearnableStream | None:
        is_usable = self._first_update is None and self.state.holds_out(number)
        return self.stream_with(number) if is_usable else None


@dataclass(frozen=True)
class VersionScores:
    """Hold the test and validation scores of one version of a run's model."""

    test: Measurement = field(default_factory=Measurement)
    validation: Measurement = field(default_factory=Measurement)
    kept: Measurement = field(default_factory=Measurement)
    """These scores are on the sample of test rows that the run stores, if the stream has more. Later updates
    have only that sample, so they are compared with these."""


def domains_to_score(state: AnyState, learned: int, is_deployed: bool = False) -> range:
    """Return the indices of the domains to score after `learned` domains, as train.scoring prescribes.

    `is_deployed` is true if users get this model, as they do when a run ends or pauses.
    """
    manifest = state.manifest
    train = state.settings.train
    # A run that stores test rows can set a limit on forgetting, which needs every score at every version.
    is_wanted = train.scoring == "recent" and (is_deployed or state.test_rows_to_keep or state.keeps_rows)
    if is_wanted or learned >= len(manifest.to_learn):
        return range(len(manifest.domains))
    return train.scored_domains(learned, len(manifest.domains))


def score_version(rows: HeldOutRows, numbers: range) -> VersionScores:
    """Score the current model on the domains in `numbers`, and record the scores in their summaries."""
    state = rows.state
    manifest = state.manifest
    learned = range(state.learned)
    is_last = state.learned >= len(manifest.to_learn)
    # Until a benchmark's last domain only the accuracy matrix is needed, and the AUC of many classes is slow.
    in_full = learned if is_last or (manifest.origin and 0 in numbers) else ()
    test = score_domains(state.model, rows.test, rows.inputs, numbers, in_full)
    for number, scores in test.scores.items():
        state.summaries[number].scores = scores
        state.summaries[number].measured_at = state.version
    validated = learned if 0 in numbers else ()
    validation = score_domains(state.model, rows.validation, rows.inputs, validated, in_full)
    return VersionScores(test, validation, _on_rows_to_keep(rows, numbers))


def _on_rows_to_keep(rows: HeldOutRows, numbers: range) -> Measurement:
    """Score the model on the samples of test rows that the run stores, if those are not all test rows."""
    keep = rows.state.test_rows_to_keep
    stream = rows.stream
    if not stream or not any(0 < keep < domain.test for domain in stream.manifest.domains):
        return Measurement()
    return score_domains(rows.state.model, lambda n: stream.evenly(n, "test", keep), rows.inputs, numbers)
