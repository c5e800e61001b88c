"""Data that comes after a stream was prepared, read in that stream's terms."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.errors import InputError
from cltool.seeds import derive_seed
from cltool.streams.manifest import Manifest
from cltool.streams.settings import Dialect
from cltool.streams.user.images import build as images
from cltool.streams.writer import Draft


def unlabelled(
    path: Path, manifest: Manifest, dialect: Dialect
) -> Iterator[tuple[Sequence[int | str], NDArray[Any]]]:
    """Batches of inputs in their order, each with its row numbers or file names."""
    if manifest.inputs.kind == "image":
        return images.batches(path, manifest.inputs)
    if manifest.inputs.kind != "table":
        raise InputError(
            "This run's inputs are neither images nor named columns, so no file can stand for them."
        )
    from cltool.streams.user.tables import build as tables  # pandas is slow to import

    return tables.batches(path, manifest, dialect)


def sample(path: Path, manifest: Manifest, dialect: Dialect, most: int, seed: int) -> NDArray[Any]:
    """Up to `most` inputs, drawn evenly from a file of any length."""
    random, inputs = np.random.default_rng(derive_seed(seed, "later")), manifest.inputs
    keys, x = np.empty(0), np.empty((0, *inputs.shape), inputs.dtype)
    for _, batch in unlabelled(path, manifest, dialect):
        keys, x = np.concatenate([keys, random.random(len(batch))]), np.concatenate([x, batch])
        if len(keys) > most:
            lowest = keys.argsort()[:most]
            keys, x = keys[lowest], x[lowest]
    return x


def labelled(path: Path, manifest: Manifest, name: str, dialect: Dialect) -> AbstractContextManager[Draft]:
    """A stream of one domain, which follows those of `manifest`."""
    if manifest.inputs.kind == "image":
        return images.next_domain(path, manifest, name)
    from cltool.streams.user.tables import build as tables

    return nullcontext(tables.next_domain(path, manifest, name, dialect))
