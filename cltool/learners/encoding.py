"""Categories as numbers: each is replaced by the mean target of its rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cltool.learners.rows import Floats, Integers, Rows

PRIOR_ROWS = 20
"""A category's mean is pulled towards the overall mean as by this many rows."""
MOST_DIRECTIONS = 3
"""With many classes, a category gets a value along each of the directions in which categories differ most."""


@dataclass(frozen=True)
class Encoding:
    """Gives the numeric columns, and then the values of the categorical ones."""

    numbers: Integers
    coded: Integers
    """The column behind each value of a category."""
    starts: Integers
    """Where each one's stretch of `table` starts. The first entry is for a missing or unknown category."""
    table: Floats

    @classmethod
    def fit(cls, rows: Rows) -> Self:
        columns = rows.inputs.columns or []
        sizes = {place: len(column.categories) for place, column in enumerate(columns) if column.categories}
        deviations = (rows.y - rows.mean) * rows.weights[:, None]
        coded, tables = [], []
        for place, size in sizes.items():
            slots = _slots(rows.x[:, place])
            counts = np.bincount(slots, rows.weights, size + 1).astype(np.float64)[:, None]
            sums = np.stack([np.bincount(slots, column, size + 1) for column in deviations.T], axis=1)
            for values in _main_directions(sums / (counts + PRIOR_ROWS), counts).T:
                coded.append(place)
                # Ties are broken, so that categories which matter only together can still be told apart.
                tables.append(values / (np.abs(values).max() or 1) + np.linspace(0, 1e-3, size + 1))
        return cls(
            np.setdiff1d(np.arange(rows.x.shape[1]), np.flatnonzero(rows.inputs.is_category)),
            np.array(coded, np.int64),
            np.cumsum([0, *map(len, tables)])[:-1],
            np.concatenate([[], *tables]).astype(np.float32),
        )

    @property
    def sources(self) -> Integers:
        """The column behind each value."""
        return np.concatenate([self.numbers, self.coded])

    def __call__(self, x: Floats) -> Floats:
        return np.hstack([x[:, self.numbers], self.table[self.starts + _slots(x[:, self.coded])]])


def by_column(effects: Floats, sources: Integers, columns: int) -> Floats:
    """The sums of the `effects` of values that come from the same column."""
    sums = np.zeros((columns, len(effects)))
    np.add.at(sums, sources, effects.T)
    return sums.T


def _slots(codes: Floats) -> Integers:
    return np.where(np.isnan(codes), 0, codes + 1).astype(np.intp)


def _main_directions(means: Floats, counts: Floats) -> Floats:
    if means.shape[1] <= 2:
        return means[:, -1:]
    directions = np.linalg.svd(means * np.sqrt(counts), full_matrices=False)[2]
    return means @ directions[: min(MOST_DIRECTIONS, means.shape[1] - 1, max(1, len(means) - 2))].T
