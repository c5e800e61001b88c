"""How far each column of a table has moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import Column
from cltool.evaluation.default_gates import kolmogorov_smirnov


@dataclass(frozen=True)
class ColumnDrift:
    name: str
    drift: float
    """The share of rows that would have to change for the two to match, from 0 to 1."""
    missing_before: float
    missing_now: float


def column_drifts(columns: Sequence[Column], old: NDArray[Any], new: NDArray[Any]) -> list[ColumnDrift]:
    """The most drifted first. Both samples are in random order. Missing counts as a value of its own.

    A date's month, and any features of text, which follow the columns, are left aside.
    """
    drifts = []
    for column, *sides in zip(columns, old.T, new.T, strict=False):
        if column.categories is not None:
            drift = _total_variation(*sides)
        else:
            drift = kolmogorov_smirnov(*(np.sort(np.nan_to_num(side, nan=np.inf)) for side in sides))
        if not (column.calendar and column.calendar.part == "month"):
            drifts.append(ColumnDrift(column.name, drift, *(float(np.isnan(side).mean()) for side in sides)))
    return sorted(drifts, key=lambda column: -column.drift)


def _total_variation(old: NDArray[Any], new: NDArray[Any]) -> float:
    """Each half of the rows says which categories grew, and the other by how much.

    On the same rows, chance alone would make a column of many categories seem to drift.
    """
    codes = [np.nan_to_num(side, nan=-1).astype(np.intp) + 1 for side in (old, new)]
    size = max(side.max() for side in codes) + 1
    before, now = (
        np.stack([np.bincount(half, minlength=size) / len(half) for half in np.array_split(side, 2)])
        for side in codes
    )
    growth = now - before
    grew, shrank = (growth * (growth[::-1] > 0)).sum(), -(growth * (growth[::-1] < 0)).sum()
    return max(0.0, float(grew + shrank) / 4)
