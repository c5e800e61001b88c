"""The rows that a stored run is scored and analysed on: its stream, and what it keeps of each domain."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.continual.scoring import HeldOutRows
from cltool.continual.streams import LearnableStream
from cltool.data.manifest import PARTS
from cltool.data.reader import Stream, open_stream
from cltool.errors import InputError
from cltool.learners.base import Batch
from cltool.runs.loaded_run import LoadedRun
from cltool.seeds import derive_seed
from cltool.storage.run import START_AGAIN, Run

log = logging.getLogger(__name__)

NONE_KEPT = "Pass the run's --stream, or train with train.keep_test above 0."


class EvalData(HeldOutRows):
    """Adds the rows that analyses need. Unlike the held-out rows, the model may have learned them."""

    def __init__(self, loaded: LoadedRun, stream: LearnableStream | None = None) -> None:
        super().__init__(loaded.state, stream)
        self.loaded = loaded
        self.forgotten = loaded.run.head.snapshot.forgotten

    def require_test(self, number: int) -> Batch:
        if samples := self.test(number):
            return samples
        if not (stream := self.stream_with(number)):
            raise InputError(f"No test samples are left of domain {number + 1}. {NONE_KEPT}")
        return stream.batch(number, "test")

    def train(self, number: int, most: int) -> Batch:
        """Return up to `most` samples, evenly spaced over those of a domain that were trained on."""
        stream = self.require_stream(number)
        rows = self.loaded.learner.training_rows(stream.manifest.domains[number])
        return stream.evenly(number, "train", most, rows)

    def require_stream(self, number: int) -> LearnableStream:
        if not (stream := self.stream_with(number)):
            raise InputError(
                f"This analysis needs the training samples of domain {number + 1}, which no run keeps.\n"
                "Pass --stream. A domain that came by update is in no stream."
            )
        return stream

    def two_draws(self, number: int, most: int, seed: int) -> Sequence[NDArray[Any]] | None:
        """Return two disjoint draws of a domain's inputs, each in random order."""
        if stream := self.stream_with(number):
            return draws_of(stream, number, most, seed)
        x = (
            self.state.summaries[number].sample(self.inputs, 2 * most)
            if number < self.state.learned
            else None
        )
        return halves(x, most, derive_seed(seed, number)) if x is not None and len(x) > 1 else None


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
            # Cached features would outlive an exact `forget`.
            stream = LearnableStream(
                raw, loaded.learner.featurizer, is_cached=not loaded.state.forgets_exactly
            )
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
