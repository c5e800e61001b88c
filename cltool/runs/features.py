"""A featurizer's outputs, such as a frozen encoder's features, computed once and kept as a stream of their own."""

import logging
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from cltool.data.manifest import PARTS, Part
from cltool.data.reader import IN_MEMORY, Stream, open_stream
from cltool.data.writer import DomainRows, Rows, StreamData, save_stream, stream_in_memory
from cltool.errors import InputError
from cltool.files import atomic_write, cache_home
from cltool.neural.featurizers.base import Featurizer
from cltool.progress import progress_bar

log = logging.getLogger(__name__)

Slabs = Callable[[int, Part], Iterable[NDArray[Any]]]
"""The outputs for one part of a domain."""


@contextmanager
def encoded_stream(
    stream: Stream, featurizer: Featurizer | None, folder: Path | None = None
) -> Iterator[Stream]:
    """The stream as the network takes it: itself, or the featurizer's outputs, cached in `folder`."""
    if not featurizer:
        yield stream
        return
    if stream.path == IN_MEMORY:
        with stream_in_memory(
            _as_stream(stream, featurizer, partial(_computed, stream, featurizer))
        ) as features:
            featurizer.warn_if_truncated()
            yield features
        return
    key = sha256(
        f"{stream.digest} {featurizer.digest()}{' tasks' * stream.manifest.tasks}".encode()
    ).hexdigest()[:16]
    path = (folder or cache_home() / "features") / f"features-{key}.h5"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):  # a sweep's other trials wait for the first
        if not _is_sound(path):
            log.info(
                "Computing the %s of %s",
                "tokens" if featurizer.outputs.kind == "tokens" else "features",
                featurizer.name,
            )
            _compute(stream, featurizer, slabs := path.with_suffix(".slabs"))
            featurizer.warn_if_truncated()
            data = _as_stream(stream, featurizer, partial(_saved, stream, featurizer, slabs))
            save_stream(path, data, {"features_of": stream.digest})
            shutil.rmtree(slabs)
    with open_stream(path) as features:
        yield features


def _is_sound(path: Path) -> bool:
    try:
        with open_stream(path):
            return True
    except InputError:
        return False


def _slab_rows(stream: Stream, featurizer: Featurizer, number: int, part: Part) -> list[slice]:
    count = getattr(stream.manifest.domains[number], part)
    return [
        slice(start, min(start + featurizer.slab_rows, count))
        for start in range(0, count, featurizer.slab_rows)
    ]


def _slab_file(folder: Path, number: int, part: Part, rows: slice) -> Path:
    return folder / f"{number}-{part}-{rows.start}-{rows.stop}.npy"


def _outputs(stream: Stream, featurizer: Featurizer, number: int, part: Part, rows: slice) -> NDArray[Any]:
    return featurizer(stream.read(number, part, rows)[0]).cpu().numpy()


def _computed(stream: Stream, featurizer: Featurizer, number: int, part: Part) -> Iterator[NDArray[Any]]:
    return (
        _outputs(stream, featurizer, number, part, rows)
        for rows in _slab_rows(stream, featurizer, number, part)
    )


def _saved(
    stream: Stream, featurizer: Featurizer, folder: Path, number: int, part: Part
) -> Iterator[NDArray[Any]]:
    return (
        np.load(_slab_file(folder, number, part, rows))
        for rows in _slab_rows(stream, featurizer, number, part)
    )


def _compute(stream: Stream, featurizer: Featurizer, folder: Path) -> None:
    """Save each slab's outputs as a file of its own, which an interrupted command finds again."""
    domains = stream.manifest.domains
    missing = [
        (number, part, rows)
        for number, part in product(range(len(domains)), PARTS)
        for rows in _slab_rows(stream, featurizer, number, part)
        if not _slab_file(folder, number, part, rows).is_file()
    ]
    total = sum(domain.train + domain.test for domain in domains)
    done = total - sum(rows.stop - rows.start for _, _, rows in missing)
    with progress_bar("Computing features", total, done) as advance:
        for slab in missing:
            with atomic_write(_slab_file(folder, *slab)) as temporary:
                np.save(temporary, outputs := _outputs(stream, featurizer, *slab))
            advance(len(outputs))


def _as_stream(stream: Stream, featurizer: Featurizer, slabs: Slabs) -> StreamData:
    def rows(number: int, part: Part) -> Rows:
        return Rows(stream.labels(number, part), slabs(number, part))

    manifest = stream.manifest
    domains = [
        DomainRows(each.name, rows(number, "train"), rows(number, "test"), each.validation)
        for number, each in enumerate(manifest.domains)
    ]
    return StreamData(
        manifest.classes, featurizer.outputs, domains, tasks=manifest.tasks, target=manifest.target
    )
