"""What a run's domains are scored on: its stream, or the test samples that it has kept."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cltool.data.manifest import PARTS, Part
from cltool.data.reader import Stream
from cltool.errors import InputError
from cltool.neural.methods.parts.samples import Samples
from cltool.neural.training.data import read_samples
from cltool.neural.training.state import Tensors
from cltool.runs.checkpoint import Checkpoint, forgotten_in
from cltool.seeds import derive_seed

NONE_KEPT = "Pass the run's --stream, or train with train.keep_test above 0."


def to_keep(stream: Stream, number: int, most: int) -> Samples:
    return _spaced(stream, number, "test", stream.manifest.domains[number].test, most)


def _spaced(stream: Stream, number: int, part: Part, rows: int, most: int) -> Samples:
    """Evenly spaced rows are representative both where classes take turns and in order of time."""
    return read_samples(stream, number, part, np.arange(min(most, rows)) * rows // min(most, rows))


def as_attachment(number: int, samples: Samples) -> dict[str, Tensors]:
    return {samples_file(number): {"x": samples.x, "y": samples.y}}


class EvalData:
    def __init__(
        self, stream: Stream | None, checkpoints: Sequence[Checkpoint] = (), by_time: bool = False
    ) -> None:
        self.stream, self.by_time = stream, by_time
        self.holders = {
            name: checkpoint for checkpoint in checkpoints for name in checkpoint.record.attachments
        }
        self.updated = any(checkpoint.record.manifest for checkpoint in checkpoints)
        self.forgotten = forgotten_in(checkpoint.record for checkpoint in checkpoints)
        updates = [each.record.learned_before for each in checkpoints if each.record.manifest]
        self.in_stream = min(updates, default=len(stream.manifest.domains) if stream else 0)
        """How many of the run's first domains are the stream's."""

    def kept(self, number: int) -> Samples | None:
        if not (holder := self.holders.get(samples_file(number))):
            return None
        tensors = holder.read(samples_file(number))
        return Samples.of(tensors["x"], tensors["y"])

    def test(self, number: int) -> Samples | None:
        """An updated run is scored on what it kept, so that its figures do not depend on the stream."""
        stream = self._stream_with(number)
        kept = self.kept(number) if self.updated or not stream else None
        return kept or (read_samples(stream, number, "test") if stream else None)

    def require_test(self, number: int) -> Samples:
        if not (samples := self.test(number)):
            raise InputError(f"No test samples are left of domain {number + 1}. {NONE_KEPT}")
        return samples

    def train(self, number: int, rows: int, most: int) -> Samples:
        """Up to `most` samples, evenly spaced over the first `rows` of a domain's training samples."""
        return _spaced(self.require_stream(number), number, "train", rows, most)

    def require_stream(self, number: int) -> Stream:
        if not (stream := self._stream_with(number)):
            raise InputError(
                f"This analysis needs the training samples of domain {number + 1}, which no run keeps.\n"
                "Pass --stream. A domain that came by update is in no stream."
            )
        return stream

    def two_draws(self, number: int, most: int, seed: int) -> Sequence[Tensor] | None:
        """Two disjoint draws of a domain's inputs, each in random order."""
        if stream := self._stream_with(number):
            draws = [torch.from_numpy(stream.sample(number, part, most, seed)) for part in PARTS]
            # The test part is then each period's end, which is not a random draw.
            return halves(torch.cat(draws), most, derive_seed(seed, number)) if self.by_time else draws
        kept = self.kept(number)
        return halves(kept.x, most, derive_seed(seed, number)) if kept and len(kept.x) > 1 else None

    def _stream_with(self, number: int) -> Stream | None:
        return self.stream if number < self.in_stream and number not in self.forgotten else None


def halves(x: Tensor, most: int, seed: int) -> Sequence[Tensor]:
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))
    return x[order[: 2 * most]].tensor_split(2)


def samples_file(number: int) -> str:
    return f"test-{number + 1}.safetensors"
