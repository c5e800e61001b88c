"""The hashes that a run keeps of its domains' rows, by which an update knows a row again."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from cltool.data.manifest import PARTS, Manifest, Part
from cltool.data.own.known_rows import Hashes, KnownRows, repeat_by_nature, row_hashes
from cltool.data.reader import Stream
from cltool.neural.training.state import Tensors
from cltool.runs.checkpoint import ENCODER, Checkpoint
from cltool.runs.eval_data import EvalData

log = logging.getLogger(__name__)

SLAB_ROWS = 1024


def hashes_to_keep(stream: Stream, domain: int, number: int) -> dict[str, Tensors]:
    """Of the stream's `domain`, which is the run's domain `number`."""

    def hashes(part: Part) -> Hashes:
        starts = range(0, getattr(stream.manifest.domains[domain], part), SLAB_ROWS)
        return np.concatenate(
            [row_hashes(stream.read(domain, part, slice(n, n + SLAB_ROWS))[0]) for n in starts]
        )

    return {hashes_file(number): {part: torch.from_numpy(hashes(part)) for part in PARTS}}


def known_rows(manifest: Manifest, checkpoints: Sequence[Checkpoint]) -> KnownRows | None:
    """A domain that was learned before runs kept hashes is known by its kept test samples."""
    kept, domains = EvalData(None, checkpoints), []
    is_raw = ENCODER not in kept.holders
    for number in range(checkpoints[-1].record.learned):
        if holder := kept.holders.get(name := hashes_file(number)):
            domains.append([holder.read(name)[part].numpy() for part in PARTS])
        elif is_raw and (test := kept.kept(number)):
            domains.append([np.empty(0, np.int64), row_hashes(test.x.numpy())])
    if not domains or (manifest.inputs.kind == "table" and repeat_by_nature(np.concatenate(domains[0]))):
        return None
    return KnownRows(*map(np.concatenate, zip(*domains, strict=True)))


def warn_of_leaks(manifest: Manifest, checkpoints: Sequence[Checkpoint]) -> None:
    """A split that the user gave may have them, and so may a stream of an earlier release."""
    if (known := known_rows(manifest, checkpoints)) and (leaks := np.isin(known.test, known.train).sum()):
        log.warning(
            "%s of the %s test rows repeat a training row, which flatters the scores.",
            f"{leaks:,}",
            f"{len(known.test):,}",
        )


def hashes_file(number: int) -> str:
    return f"rows-{number + 1}.safetensors"
