"""What a run's domains are scored on: its stream, the test samples that it has kept, or stand-ins."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import aligned
from cltool.data.manifest import PARTS, Inputs
from cltool.data.reader import Stream, open_stream
from cltool.errors import InputError
from cltool.evaluation.class_scores import Scores
from cltool.evaluation.targets import AnyScores
from cltool.learners.base import Batch
from cltool.model import Model
from cltool.runs.features import LearnableStream
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.run import START_AGAIN, Run
from cltool.runs.version import TEST, domain_part, forgotten_in
from cltool.seeds import derive_seed

log = logging.getLogger(__name__)

NONE_KEPT = "Pass the run's --stream, or train with train.keep_test above 0."
ESTIMATED_ROWS, FEWEST_ESTIMATED = 12_000, 100
"""Stand-ins that are scored: of all domains together, so that a long run costs no more, and of each."""


class EvalData:
    """All rows come in the form of `inputs`."""

    def __init__(
        self, loaded: LoadedRun, stream: LearnableStream | None = None, inputs: Inputs | None = None
    ) -> None:
        self.loaded, self.stream, records = loaded, stream, loaded.run.records
        self.inputs = inputs or (stream.inputs if stream else loaded.inputs)
        self.forgotten = forgotten_in(records)
        self.learned_whole = {record.learned - 1 for record in records if record.learned_held_out}
        updates = [record.learned_before for record in records if record.is_update]
        self.is_updated = bool(updates)
        self.in_stream = min(updates, default=len(loaded.info.manifest.domains))
        """How many of the run's first domains are the stream's."""

    def kept(self, number: int) -> Batch | None:
        loaded = self.loaded
        if number >= loaded.learned or not (arrays := loaded.kept(TEST, number)):
            return None
        inputs = loaded.encoded_form(loaded.run.manifest_at(loaded.version_with(number)).inputs)
        return Batch(aligned(arrays["x"], inputs, self.inputs), arrays["y"])

    def test(self, number: int) -> Batch | None:
        """Real rows that the model has not learned. After an update, no figure depends on the stream."""
        stream = self._stream_to_test(number)
        return self._read(stream, number, *stream.read(number, "test")) if stream else self.kept(number)

    def has_test(self, number: int) -> bool:
        return (
            bool(self._stream_to_test(number))
            or domain_part(TEST, number) in self.loaded.version_with(number).record.parts
        )

    def require_test(self, number: int) -> Batch:
        if samples := self.test(number):
            return samples
        if not (stream := self._stream_with(number)):
            raise InputError(f"No test samples are left of domain {number + 1}. {NONE_KEPT}")
        return self._read(stream, number, *stream.read(number, "test"))

    def train(self, number: int, most: int) -> Batch:
        """Up to `most` samples, evenly spaced over those of a domain that were trained on."""
        stream = self.require_stream(number)
        rows = self.loaded.learner.training_rows(stream.manifest.domains[number])
        return self._read(stream, number, *stream.evenly(number, "train", most, rows))

    def validation(self, number: int) -> Batch | None:
        if self.is_updated or not (stream := self._stream_with(number)):
            return None
        domain = stream.manifest.domains[number]
        rows = self.loaded.settings.train.validation_rows(domain)
        return (
            self._read(stream, number, *stream.read(number, "train", slice(domain.train - rows, None)))
            if rows
            else None
        )

    def require_stream(self, number: int) -> LearnableStream:
        if not (stream := self._stream_with(number)):
            raise InputError(
                f"This analysis needs the training samples of domain {number + 1}, which no run keeps.\n"
                "Pass --stream. A domain that came by update is in no stream."
            )
        return stream

    def made_up(self, number: int, most: int) -> Batch | None:
        """A domain's stand-ins. For classes, y holds each one's probability."""
        if number >= self.loaded.learned or not (stand_ins := self.loaded.stand_ins(number)):
            return None
        x = aligned(stand_ins.x[:most], stand_ins.inputs, self.inputs)
        return Batch(x, stand_ins.expected(self.loaded.manifest.classes)[:most])

    def two_draws(self, number: int, most: int, seed: int) -> Sequence[NDArray[Any]] | None:
        """Two disjoint draws of a domain's inputs, each in random order."""
        if stream := self._stream_with(number):
            return draws_of(stream, number, most, seed)
        samples = self.made_up(number, 2 * most) or self.kept(number)
        return halves(samples.x, most, derive_seed(seed, number)) if samples and len(samples.x) > 1 else None

    def scores(self, model: Model, samples: Iterable[Batch | None]) -> list[AnyScores | None]:
        answered = [batch and (model.answers(batch.x, self.inputs, batch.task), batch.y) for batch in samples]
        scores = iter(model.target.scores([pair for pair in answered if pair]))
        return [next(scores) if pair else None for pair in answered]

    def score(self, model: Model | None, samples: Batch | None) -> float | None:
        if not model or not samples:
            return None
        return model.target.score(model.answers(samples.x, self.inputs, samples.task), samples.y)

    def _read(self, stream: LearnableStream, number: int, x: NDArray[Any], y: NDArray[Any]) -> Batch:
        return Batch(x, y, number if stream.raw.manifest.tasks else None)

    def has_stream_with(self, number: int) -> bool:
        return bool(self._stream_with(number))

    def _stream_to_test(self, number: int) -> LearnableStream | None:
        return None if self.is_updated or number in self.learned_whole else self._stream_with(number)

    def _stream_with(self, number: int) -> LearnableStream | None:
        return self.stream if number < self.in_stream and number not in self.forgotten else None


class Estimates:
    """Scores of domains without real rows: the last known ones, moved as those on the stand-ins move."""

    def __init__(self, data: EvalData, numbers: Sequence[int], classes: Sequence[str]) -> None:
        numbers = [number for number in numbers if not data.has_test(number)]
        most = max(FEWEST_ESTIMATED, ESTIMATED_ROWS // max(1, len(numbers)))
        made_up = {number: data.made_up(number, min(most, 1000)) for number in numbers}
        self.inputs, self.classes = data.inputs, classes
        self.rows = {number: batch for number, batch in made_up.items() if batch}

    def of(self, model: Model) -> dict[int, AnyScores]:
        """On the stand-ins themselves. One call answers all domains."""
        if not self.rows:
            return {}
        answers = model.answers(np.concatenate([batch.x for batch in self.rows.values()]), self.inputs)
        ends = np.cumsum([len(batch.x) for batch in self.rows.values()])
        pairs = [
            (answers[end - len(batch.x) : end], self._padded(batch.y))
            for end, batch in zip(ends, self.rows.values(), strict=True)
        ]
        target = model.target.with_classes(self.classes)
        return dict(zip(self.rows, target.scores(pairs), strict=True))

    def moved(self, known: Sequence[Any], before: Mapping[int, Any], model: Model) -> dict[int, AnyScores]:
        """`known` holds the scores of the model whose own on the stand-ins are `before`."""
        return {
            number: known[number].moved(before[number], after)
            if number in before and known[number:] and known[number]
            else after
            for number, after in self.of(model).items()
        }

    def confusion(self, model: Model, number: int, scores: Scores) -> NDArray[np.float64]:
        """The domain's hits, and its misses shared out as on the stand-ins."""
        x, y, _ = self.rows[number]
        predicted = model.answers(x, self.inputs).predicted.astype(np.intp)
        misses = y.T @ np.eye(len(self.classes))[predicted] + 1e-9
        np.fill_diagonal(misses, 0)
        shares = misses / misses.sum(1, keepdims=True).clip(1e-12)
        return np.diag(scores.hits) + shares * np.subtract(scores.counts, scores.hits)[:, None]

    def _padded(self, y: NDArray[Any]) -> NDArray[Any]:
        return np.pad(y, [(0, 0), (0, len(self.classes) - y.shape[1])]) if self.classes else y


@contextmanager
def open_eval_data(loaded: LoadedRun, stream_path: str | Path | None = None) -> Iterator[EvalData]:
    """With the run's stream, unless that is gone and the run, being on a user's own data, does without it."""
    info = loaded.info
    with ExitStack() as stack:
        try:
            raw = stack.enter_context(open_own_stream(loaded.run, stream_path))
        except InputError as error:
            if stream_path or (not info.manifest.origin and info.stream_digest):
                raise
            if info.stream_path.is_file():
                log.warning("%s", str(error).partition("\n")[0])
            log.info("Using what the run has kept of each domain, in place of its stream.")
            stream = None
        else:
            stream = LearnableStream(raw, loaded.learner.featurizer, is_cached=not loaded.abilities.rebuilds)
            stream.inputs = loaded.inputs
            loaded.learner.use_stream(stream)
        yield EvalData(loaded, stream)


@contextmanager
def open_own_stream(run: Run, path: str | Path | None) -> Iterator[Stream]:
    """At `path`, or where it was in training."""
    if path is None and not run.info.stream_path.is_file():
        raise InputError(f"The stream of {run.path} is no longer at {run.info.stream_path}. Pass --stream.")
    with open_stream(Path(path or run.info.stream_path)) as stream:
        require_own_stream(run, stream, "Pass the run's own stream with --stream.")
        yield stream


def require_own_stream(run: Run, stream: Stream, remedy: str) -> None:
    if not (digest := run.info.stream_digest):
        raise InputError(
            f"{run.path} has erased a domain or was merged, so it no longer follows from any stream.\n"
            f"{START_AGAIN}"
        )
    if stream.digest != digest:
        raise InputError(
            f"{stream.path} is not the stream that {run.path} was trained on: "
            f"its digest is {stream.digest[:12]}, not {digest[:12]}.\n{remedy}"
        )


def draws_of(stream: LearnableStream, position: int, most: int, seed: int) -> Sequence[NDArray[Any]]:
    """Two disjoint draws of a domain's inputs, each in random order and independent of any other domain's."""
    domain, origin, draws = stream.manifest.domains[position], stream.manifest.origin, []
    is_by_time = bool(
        origin and origin.by_time
    )  # the test part is then each period's end, which is no random draw
    for part in PARTS:
        random, count = (
            np.random.default_rng(derive_seed(seed, "sample", position, part)),
            getattr(domain, part),
        )
        size = -(-2 * most * count // (domain.train + domain.test)) if is_by_time else most
        draws.append(
            random.permutation(stream.read(position, part, np.sort(random.permutation(count)[:size]))[0])
        )
    return halves(np.concatenate(draws), most, derive_seed(seed, position)) if is_by_time else draws


def halves(x: NDArray[Any], most: int, seed: int) -> Sequence[NDArray[Any]]:
    return np.array_split(x[np.random.default_rng(seed).permutation(len(x))[: 2 * most]], 2)
