"""A frozen encoder's features, computed once and kept as a stream of their own."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray

from cltool.errors import InputError
from cltool.files import cache_home
from cltool.models.pretrained import FrozenEncoder
from cltool.streams.manifest import PARTS, Part
from cltool.streams.reader import Stream, open_stream
from cltool.streams.writer import DomainDraft, Draft, Rows, write_stream

log = logging.getLogger(__name__)

SLAB_ROWS = 256


@contextmanager
def as_learned(stream: Stream, encoder: FrozenEncoder | None, folder: Path | None = None) -> Iterator[Stream]:
    """The stream as the network takes it: itself, or its features, cached in `folder`."""
    if not encoder:
        yield stream
        return
    key = sha256(f"{stream.digest} {encoder.digest()}".encode()).hexdigest()[:16]
    path = (folder or cache_home() / "features") / f"features-{key}.h5"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):  # a sweep's other trials wait for the first
        if not _is_sound(path):
            log.info("Computing the features of %s", encoder.backbone.name)
            write_stream(path, _draft(stream, encoder), {"features_of": stream.digest})
    with open_stream(path) as features:
        yield features


def _is_sound(path: Path) -> bool:
    try:
        with open_stream(path):
            return True
    except InputError:
        return False


def _draft(stream: Stream, encoder: FrozenEncoder) -> Draft:
    def slabs(number: int, part: Part, count: int) -> Iterator[NDArray[np.float32]]:
        for start in range(0, count, SLAB_ROWS):
            pixels, _ = stream.read(number, part, slice(start, start + SLAB_ROWS))
            yield encoder(torch.from_numpy(pixels)).cpu().numpy()

    domains = [
        DomainDraft(
            each.name, *(Rows(stream.labels(n, part), slabs(n, part, getattr(each, part))) for part in PARTS)
        )
        for n, each in enumerate(stream.manifest.domains)
    ]
    return Draft(stream.manifest.classes, encoder.outputs, domains)
