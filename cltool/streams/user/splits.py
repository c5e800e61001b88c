"""Dividing one domain of a user's data into training and test rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.errors import InputError
from cltool.seeds import derive_seed
from cltool.streams.manifest import Origin
from cltool.streams.reader import SLAB_BYTES
from cltool.streams.writer import DomainRows, Rows

Indices = NDArray[np.intp]


def split_domain(
    name: str, number: int, rows: Indices, x: NDArray[Any], y: NDArray[np.integer], origin: Origin
) -> DomainRows:
    """Domain `number`, made of some `rows` of x and y. Rows in order of time are tested on their end."""
    if len(rows) < 2:
        raise InputError(
            f"The domain '{name}' has {len(rows)} sample(s), and needs one to train on and one to test on."
        )
    if not origin.by_time:
        rows = rows[_interleaved(y[rows], np.random.default_rng(derive_seed(origin.seed, "split", number)))]
    tested = min(max(1, round(origin.test_share * len(rows))), len(rows) - 1)
    return DomainRows(name, *(Rows(y[part], _slabs(x, part)) for part in np.split(rows, [-tested])))


def rows_by_code(codes: NDArray[np.integer], count: int) -> list[Indices]:
    """For each code below `count`, the rows that have it, in order."""
    return np.split(codes.argsort(kind="stable"), np.bincount(codes, minlength=count).cumsum()[:-1])


def _interleaved(y: NDArray[np.integer], random: np.random.Generator) -> Indices:
    """A random order in which every stretch has the classes' shares, and a lone sample is trained on."""
    places = np.empty(len(y))
    for rows in rows_by_code(y, 0):
        places[random.permutation(rows)] = (np.arange(len(rows)) + random.uniform(0.25, 0.75)) / max(
            len(rows), 1
        )
    return places.argsort(kind="stable")


def _slabs(x: NDArray[Any], rows: Indices) -> Iterator[NDArray[Any]]:
    size = max(1, SLAB_BYTES // x[0].nbytes)
    for start in range(0, len(rows), size):
        yield x[rows[start : start + size]]
