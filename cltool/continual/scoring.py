"""Scoring a model on the real test rows of a run's domains. A domain without such rows gets no score."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field

from cltool.continual.state import AnyState
from cltool.continual.streams import LearnableStream
from cltool.data.manifest import Inputs
from cltool.evaluation.targets import Answered, AnyScores
from cltool.learners.base import Batch
from cltool.model import Model

RowsOf = Callable[[int], Batch | None]
"""From a domain's number to the rows that it is scored on, if there are any."""


@dataclass(frozen=True)
class Measurement:
    """One model's scores, by the domains' numbers."""

    cells: dict[int, float] = field(default_factory=dict)
    """The accuracy or the MAE, as the matrix holds it."""
    scores: dict[int, AnyScores] = field(default_factory=dict)
    """All metrics, for the domains that were scored in full."""
    answered: dict[int, Answered] = field(default_factory=dict)
    """The predictions behind the `scores`, which a gain is paired on. They are never stored."""

    @property
    def row(self) -> list[float | None]:
        """The cells as a row of the matrix, which ends with the last one that was measured."""
        return [self.cells.get(number) for number in range(max(self.cells, default=-1) + 1)]


def score_domains(
    model: Model | None, rows_of: RowsOf, inputs: Inputs, numbers: Iterable[int], in_full: Container[int] = ()
) -> Measurement:
    """Score a model on each of these domains that has rows. `inputs` is the form of those rows."""
    if not model:
        return Measurement()
    cells, answered = {}, {}
    for number in numbers:
        if rows := rows_of(number):
            own = Answered(model.answers(rows.x, inputs, rows.task), rows.y, rows.weights)
            if number in in_full:
                answered[number] = own
            else:
                cells[number] = model.target.score(own)
    scores = dict(zip(answered, model.target.scores(list(answered.values())), strict=True))
    return Measurement(cells | {number: own.score for number, own in scores.items()}, scores, answered)


class HeldOutRows:
    """Finds the real rows of each domain that the state's model has not learned, in the form of its inputs.

    They lie in the `stream` that the run was trained on, in the domain's summary, or in `arrived`. After an
    update no score depends on the stream, so it makes no difference whether that still exists.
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
        is_kept = self._may_be_kept(number) and self.state.summaries[number].keeps_test_rows
        return number in self._arrived or is_kept or bool(self._stream_to_test(number))

    def test(self, number: int) -> Batch | None:
        if number in self._arrived:
            return self._arrived[number]
        stream = self._stream_to_test(number)
        return stream.batch(number, "test") if stream else self.kept(number)

    def kept(self, number: int) -> Batch | None:
        """Return the test rows that the run keeps of a domain."""
        if not self._may_be_kept(number):
            return None
        return self.state.summaries[number].test_rows(self.inputs, self.state.manifest.classes)

    def validation(self, number: int) -> Batch | None:
        if not (stream := self._stream_to_test(number)):
            return None
        domain = stream.manifest.domains[number]
        count = self.state.settings.train.validation_rows(domain)
        return stream.batch(number, "train", slice(domain.train - count, None)) if count else None

    def stream_with(self, number: int) -> LearnableStream | None:
        """Return the stream, if the run's domain of this number is the stream's and is not forgotten."""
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
    """All that is measured of one version's model."""

    test: Measurement = field(default_factory=Measurement)
    validation: Measurement = field(default_factory=Measurement)
    kept: Measurement = field(default_factory=Measurement)
    """On the test rows that the run keeps, where the stream has more. Updates are compared with this."""


def domains_to_score(state: AnyState, learned: int, is_deployed: bool = False) -> range:
    """Return the domains that are scored once `learned` of them are learned, as train.scoring says.

    `is_deployed` tells whether users get this model, as they do where a run pauses.
    """
    manifest = state.manifest
    train = state.settings.train
    # Whoever keeps test rows can gate on forgetting, which needs each domain's score at every version.
    is_wanted = train.scoring == "recent" and (is_deployed or state.test_rows_to_keep or state.keeps_rows)
    if is_wanted or learned >= len(manifest.to_learn):
        return range(len(manifest.domains))
    return train.scored_domains(learned, len(manifest.domains))


def score_version(rows: HeldOutRows, numbers: range) -> VersionScores:
    """Score the state's model on these domains, and note each learned domain's scores in its summary."""
    state = rows.state
    manifest = state.manifest
    learned = range(state.learned)
    is_last = state.learned >= len(manifest.to_learn)
    # Between a benchmark's domains only the matrix is wanted, and the AUC of many classes is dear.
    in_full = learned if is_last or (manifest.origin and 0 in numbers) else ()
    test = score_domains(state.model, rows.test, rows.inputs, numbers, in_full)
    for number, scores in test.scores.items():
        state.summaries[number].scores = scores
        state.summaries[number].measured_at = state.version
    validation = score_domains(
        state.model, rows.validation, rows.inputs, learned if 0 in numbers else (), in_full
    )
    return VersionScores(test, validation, _on_rows_to_keep(rows, numbers))


def _on_rows_to_keep(rows: HeldOutRows, numbers: range) -> Measurement:
    keep = rows.state.test_rows_to_keep
    stream = rows.stream
    if not stream or not any(0 < keep < domain.test for domain in stream.manifest.domains):
        return Measurement()
    return score_domains(rows.state.model, lambda n: stream.evenly(n, "test", keep), rows.inputs, numbers)
