"""How far each column of a table has moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import Column

STILL_SHARE = 0.25
"""A date stands still if it moves by less than this share of another's move. Any small share would do."""


@dataclass(frozen=True)
class ColumnDrift:
    name: str
    drift: float
    """From 0 to 1: Kolmogorov and Smirnov's distance for numbers, and total variation for categories."""
    missing_before: float
    missing_now: float


def names_the_domain(column: Column) -> bool:
    """Tell whether a column holds the site or the calendar, which set every domain apart and are no drift."""
    return column.is_domain or bool(column.calendar and column.calendar.part != "distance")


def left_out(columns: Sequence[Column], old: NDArray[Any], new: NDArray[Any]) -> list[int]:
    """Find the columns that name the domain, and the distances between dates that only the calendar moves.

    The days since a fixed date, such as a sign-up, grow as time passes. The days from an order to its
    delivery do not, since both dates move on, and so a change in them is drift.
    """
    moves = {
        column.calendar.of: abs(_median(new[:, index]) - _median(old[:, index]))
        for index, column in enumerate(columns)
        if column.calendar and column.calendar.part == "elapsed"
    }

    def is_an_age(column: Column) -> bool:
        ends = [moves.get(name, np.nan) for name in column.calendar.sources] if column.calendar else [0]
        return not np.min(ends) >= STILL_SHARE * np.max(ends)  # true too if a date is missing

    return [index for index, column in enumerate(columns) if names_the_domain(column) or is_an_age(column)]


def column_drifts(columns: Sequence[Column], old: NDArray[Any], new: NDArray[Any]) -> list[ColumnDrift]:
    """List the most drifted first. Both samples are in random order. Missing counts as a value of its own.

    The columns that are `left_out`, and any features of text, which follow the columns, are not listed.
    """
    hidden = left_out(columns, old, new)
    drifts = []
    for index, (column, *sides) in enumerate(zip(columns, old.T, new.T, strict=False)):
        if index not in hidden:
            distance = _kolmogorov_smirnov if column.categories is None else _total_variation
            missing = (float(np.isnan(side).mean()) for side in sides)
            drifts.append(ColumnDrift(column.name, distance(*sides), *missing))
    return sorted(drifts, key=lambda column: -column.drift)


def _median(values: NDArray[Any]) -> float:
    return np.nan if np.isnan(values).all() else float(np.nanmedian(values))


def _kolmogorov_smirnov(old: NDArray[Any], new: NDArray[Any]) -> float:
    """SciPy has this too, but importing its statistics takes longer than comparing a table."""
    sides = [np.sort(np.nan_to_num(side, nan=np.inf)) for side in (old, new)]
    points = np.concatenate(sides)
    before, now = (side.searchsorted(points, "right") / len(side) for side in sides)
    return float(np.abs(now - before).max())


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
