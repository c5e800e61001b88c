"""Dividing one domain of a user's data into training and test rows, as far as the user has not."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import Origin
from cltool.data.reader import SLAB_BYTES
from cltool.data.writer import DomainRows, Rows
from cltool.errors import InputError
from cltool.seeds import derive_seed

log = logging.getLogger(__name__)

Indices = NDArray[np.intp]
Split = NDArray[np.int8]
"""For each row, one of the values below."""
TRAIN, VALIDATION, TEST, LEFT_OUT, FREE = range(5)
SIDE_WORDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing"], TEST),
}


def side_named(word: str, where: str) -> int:
    if word.lower() not in SIDE_WORDS:
        raise InputError(
            f"'{word}' in {where} is no part of a split. Use train, test and, if you have one, val."
        )
    return SIDE_WORDS[word.lower()]


def split_domain(
    name: str,
    number: int,
    rows: Indices,
    x: NDArray[Any],
    y: NDArray[Any],
    origin: Origin,
    sides: Split,
    hashes: NDArray[np.int64] | None = None,
) -> DomainRows:
    """Domain `number`, made of some `rows` of x and y. Its FREE rows get a side, which is written to `sides`.

    Rows in order of time are tested on their end. Rows with equal `hashes` stay together.
    """
    if not origin.by_time:
        strata = np.zeros_like(rows) if y.dtype.kind == "f" else y[rows]  # targets have no classes
        rows = rows[_interleaved(strata, np.random.default_rng(derive_seed(origin.seed, "split", number)))]
    if not np.isin(sides[rows], (TEST, FREE)).any() and (validation := sides[rows] == VALIDATION).any():
        log.warning("The domain '%s' has no test part, so it is tested on its val part.", name)
        sides[rows[validation]] = TEST
    free = rows[sides[rows] == FREE]
    _, first, group = np.unique(
        free if hashes is None else hashes[free], return_index=True, return_inverse=True
    )
    has_train, has_test = (bool((sides[rows] == side).any()) for side in (TRAIN, TEST))
    tested = min(max(int(not has_test), round(origin.test_share * len(first))), len(first) - (not has_train))
    sides[free] = np.where(first.argsort().argsort() < len(first) - tested, TRAIN, TEST)[group]

    train, validation, test, left_out = (
        rows[sides[rows] == side] for side in (TRAIN, VALIDATION, TEST, LEFT_OUT)
    )
    if not len(train) or not len(test):
        raise InputError(
            f"The domain '{name}' needs a sample to train on and a different one to test on. "
            f"Of its {len(rows):,}, {len(train):,} can be trained on and {len(test):,} tested on."
        )
    learned, scored = (Rows(y[part], _slabs(x, part)) for part in (np.concatenate([train, validation]), test))
    return DomainRows(name, learned, scored, len(validation), (x[left_out], y[left_out]))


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
