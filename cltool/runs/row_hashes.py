"""The hashes that a run keeps of its domains' rows, by which an update knows a row again."""

import logging

import numpy as np
import torch

from cltool.runs.eval_data import EvalData
from cltool.runs.loaded_run import LoadedRun
from cltool.streams.manifest import PARTS, Part
from cltool.streams.reader import Stream
from cltool.streams.user.known_rows import Hashes, KnownRows, row_hashes
from cltool.training.state import Tensors

log = logging.getLogger(__name__)

SLAB_ROWS = 1024
REPEATS_BY_NATURE = 0.1
"""Where more than this share of the first domain's rows repeat others, equal rows are distinct cases."""


def hashes_to_keep(stream: Stream, domain: int, number: int) -> dict[str, Tensors]:
    """Of the stream's `domain`, which is the run's domain `number`."""

    def hashes(part: Part) -> Hashes:
        starts = range(0, getattr(stream.manifest.domains[domain], part), SLAB_ROWS)
        return np.concatenate(
            [row_hashes(stream.read(domain, part, slice(n, n + SLAB_ROWS))[0]) for n in starts]
        )

    return {_file_name(number): {part: torch.from_numpy(hashes(part)) for part in PARTS}}


def known_rows(loaded: LoadedRun) -> KnownRows | None:
    """A domain that was learned before runs kept hashes is known by its kept test samples."""
    kept, domains = EvalData(None, loaded.checkpoints), []
    for number in range(loaded.learned):
        if holder := kept.holders.get(name := _file_name(number)):
            domains.append([holder.read(name)[part].numpy() for part in PARTS])
        elif not loaded.trainer.frozen and (test := kept.kept(number)):
            domains.append([np.empty(0, np.int64), row_hashes(test.x.numpy())])
    if not domains:
        return None
    first = np.concatenate(domains[0])
    if loaded.manifest.inputs.kind == "table" and len(np.unique(first)) < (1 - REPEATS_BY_NATURE) * len(
        first
    ):
        log.info("Rows repeat within the first domain, so new rows that equal old ones are taken as new.")
        return None
    return KnownRows(*map(np.concatenate, zip(*domains, strict=True)))


def _file_name(number: int) -> str:
    return f"rows-{number + 1}.safetensors"
