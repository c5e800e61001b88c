"""The samples at hand of a run's domains: those of its stream, or the test samples that the run has kept."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cltool.errors import InputError
from cltool.runs.checkpoint import Checkpoint, Tensors
from cltool.seeds import derive_seed
from cltool.streams.manifest import PARTS, Part
from cltool.streams.reader import Stream
from cltool.training.data import Labelled, read_part

NONE_KEPT = "Pass the run's --stream, or train with train.keep_test above 0."


def to_keep(stream: Stream, number: int, most: int) -> Labelled:
    return _spaced(stream, number, "test", stream.manifest.domains[number].test, most)


def _spaced(stream: Stream, number: int, part: Part, rows: int, most: int) -> Labelled:
    """Even steps are fair both to classes that take turns and to rows in order of time."""
    x, y = stream.read(number, part, np.arange(min(most, rows)) * rows // min(most, rows))
    return torch.from_numpy(x), torch.from_numpy(y)


def as_attachment(number: int, samples: Labelled) -> dict[str, Tensors]:
    return {_file_name(number): dict(zip("xy", samples, strict=True))}


class Evidence:
    def __init__(
        self, stream: Stream | None, checkpoints: Sequence[Checkpoint] = (), by_time: bool = False
    ) -> None:
        self.stream, self.by_time = stream, by_time
        self.holders = {
            name: checkpoint for checkpoint in checkpoints for name in checkpoint.record.attachments
        }
        self.updated = any(checkpoint.record.manifest for checkpoint in checkpoints)

    def kept(self, number: int) -> Labelled | None:
        if not (holder := self.holders.get(_file_name(number))):
            return None
        tensors = holder.read(_file_name(number))
        return tensors["x"], tensors["y"]

    def test(self, number: int) -> Labelled | None:
        """An updated run is scored on what it kept, so that its figures do not depend on the stream."""
        stream = self._stream_with(number)
        kept = self.kept(number) if self.updated or not stream else None
        return kept or (read_part(stream, number, "test") if stream else None)

    def require_test(self, number: int) -> Labelled:
        if not (samples := self.test(number)):
            raise InputError(f"No test samples are left of domain {number + 1}. {NONE_KEPT}")
        return samples

    def train(self, number: int, rows: int, most: int) -> Labelled:
        """Up to `most` samples, evenly spaced over the first `rows` of a domain's training samples."""
        return _spaced(self.require_stream(number), number, "train", rows, most)

    def require_stream(self, number: int) -> Stream:
        if not (stream := self._stream_with(number)):
            raise InputError(
                f"This analysis needs the training samples of domain {number + 1}, which no run keeps.\n"
                "Pass --stream. A domain that came by update is in no stream."
            )
        return stream

    def two_samples(self, number: int, most: int, seed: int) -> Sequence[Tensor] | None:
        """Two disjoint draws of a domain's inputs, each in random order."""
        if stream := self._stream_with(number):
            draws = [torch.from_numpy(stream.sample(number, part, most, seed)) for part in PARTS]
            # The end of a period is no draw from all of it.
            return halves(torch.cat(draws), most, derive_seed(seed, number)) if self.by_time else draws
        kept = self.kept(number)
        return halves(kept[0], most, derive_seed(seed, number)) if kept and len(kept[0]) > 1 else None

    def _stream_with(self, number: int) -> Stream | None:
        return self.stream if self.stream and number < len(self.stream.manifest.domains) else None


def halves(x: Tensor, most: int, seed: int) -> Sequence[Tensor]:
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))
    return x[order[: 2 * most]].tensor_split(2)


def _file_name(number: int) -> str:
    return f"test-{number + 1}.safetensors"
