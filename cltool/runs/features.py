"""A frozen encoder's features, computed once and kept as a stream of their own."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from itertools import product
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from cltool.errors import InputError
from cltool.files import cache_home, published
from cltool.models.encoders.pretrained import FrozenEncoder
from cltool.progress import progress_bar
from cltool.streams.manifest import PARTS, Part
from cltool.streams.reader import Stream, open_stream
from cltool.streams.writer import DomainRows, Rows, StreamData, save_stream

log = logging.getLogger(__name__)

SLAB_ROWS = 256


@contextmanager
def encoded_stream(
    stream: Stream, encoder: FrozenEncoder | None, folder: Path | None = None
) -> Iterator[Stream]:
    """The stream as the network takes it: itself, or its features, cached in `folder`."""
    if not encoder:
        yield stream
        return
    key = sha256(
        f"{stream.digest} {encoder.digest()}{' tasks' * stream.manifest.tasks}".encode()
    ).hexdigest()[:16]
    path = (folder or cache_home() / "features") / f"features-{key}.h5"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):  # a sweep's other trials wait for the first
        if not _is_sound(path):
            log.info("Computing the features of %s", encoder.backbone.name)
            slabs = path.with_suffix(".slabs")
            _compute(stream, encoder, slabs)
            save_stream(path, _from_slabs(stream, encoder, slabs), {"features_of": stream.digest})
            shutil.rmtree(slabs)
    with open_stream(path) as features:
        yield features


def _is_sound(path: Path) -> bool:
    try:
        with open_stream(path):
            return True
    except InputError:
        return False


def _slab_files(stream: Stream, number: int, part: Part, folder: Path) -> Iterator[tuple[slice, Path]]:
    count = getattr(stream.manifest.domains[number], part)
    for start in range(0, count, SLAB_ROWS):
        rows = slice(start, min(start + SLAB_ROWS, count))
        yield rows, folder / f"{number}-{part}-{rows.start}-{rows.stop}.npy"


def _compute(stream: Stream, encoder: FrozenEncoder, folder: Path) -> None:
    """Save each slab's features as a file of its own, which an interrupted command finds again."""
    domains = stream.manifest.domains
    missing = [
        (number, part, rows, file)
        for number, part in product(range(len(domains)), PARTS)
        for rows, file in _slab_files(stream, number, part, folder)
        if not file.is_file()
    ]
    total = sum(domain.train + domain.test for domain in domains)
    done = total - sum(rows.stop - rows.start for _, _, rows, _ in missing)
    with progress_bar("Computing features", total, done) as advance:
        for number, part, rows, file in missing:
            pixels, _ = stream.read(number, part, rows)
            with published(file) as temporary:
                np.save(temporary, encoder(torch.from_numpy(pixels)).cpu().numpy())
            advance(len(pixels))


def _from_slabs(stream: Stream, encoder: FrozenEncoder, folder: Path) -> StreamData:
    def rows(number: int, part: Part) -> Rows:
        slabs = (np.load(file) for _, file in _slab_files(stream, number, part, folder))
        return Rows(stream.labels(number, part), slabs)

    domains = [
        DomainRows(each.name, rows(number, "train"), rows(number, "test"), each.validation)
        for number, each in enumerate(stream.manifest.domains)
    ]
    return StreamData(stream.manifest.classes, encoder.outputs, domains, tasks=stream.manifest.tasks)
