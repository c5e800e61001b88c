"""Target encoding: each category is replaced by the mean target of its rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cltool.learners.rows import MIN_ROWS, Floats, Integers, Rows, group_sums

MAX_PRIOR_ROWS = 20
"""A category's mean is pulled towards the overall mean as by at most this many rows, a common default."""
MAX_DIRECTIONS = 3
"""With many classes, a category gets a value along each of the directions in which categories differ most."""
MIN_RELIABILITY = 0.6
"""A category of fewer than MIN_ROWS rows is learned if this share of its mean's variance is signal. With
less, a model would read each row's own noise off the encoding. On the validation rows of car prices, 0.9
cost 4% against this."""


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
        deviations = (rows.y - rows.mean) * rows.weights[:, None]
        coded = []
        tables = []
        for index, size in category_counts(rows).items():
            slots = slots_of(rows.x[:, index])
            counts = np.bincount(slots, rows.weights, size + 1).astype(np.float64)[:, None]
            prior_rows = np.clip(noise_ratio(rows, index), 1e-3, MAX_PRIOR_ROWS)
            means = group_sums(deviations, slots, size + 1) / (counts + prior_rows)
            # Ties are broken, so that categories which matter only together can still be told apart.
            tie_breaks = np.linspace(0, 1e-3, size + 1) * (counts[:, 0] > 0)
            for values in _main_directions(means, counts).T:
                coded.append(index)
                tables.append(values / (np.abs(values).max() or 1) + tie_breaks)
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
        return np.hstack([x[:, self.numbers], self.table[self.starts + slots_of(x[:, self.coded])]])


def without_unreliable_categories(rows: Rows) -> Rows:
    """Blank each category that has too few rows to be learned from.

    Where a column all but decides the target, as a store does its sales, two rows are enough.
    """
    x = rows.x.copy()
    for index in category_counts(rows):
        needed = noise_ratio(rows, index) * MIN_RELIABILITY / (1 - MIN_RELIABILITY)
        slots = slots_of(x[:, index])
        x[np.bincount(slots)[slots] < np.clip(needed, 2, MIN_ROWS), index] = np.nan
    return replace(rows, x=x)


def by_column(effects: Floats, sources: Integers, columns: int) -> Floats:
    """Sum the `effects` of values that come from the same column."""
    sums = np.zeros((columns, len(effects)))
    np.add.at(sums, sources, effects.T)
    return sums.T


def category_counts(rows: Rows) -> dict[int, int]:
    """Return the position of each categorical column, with the number of its categories."""
    columns = enumerate(rows.inputs.columns or ())
    return {index: len(column.categories) for index, column in columns if column.categories}


def noise_ratio(rows: Rows, index: int) -> float:
    """Estimate the target's variance within a column's categories over that between them, by ANOVA."""
    known = ~np.isnan(rows.x[:, index])
    groups = rows.x[known, index].astype(np.intp)
    counts = np.bincount(groups)
    freedom = len(groups) - np.count_nonzero(counts)
    if freedom < MIN_ROWS:
        return np.inf
    y = rows.y[known]
    means = group_sums(y, groups, len(counts)) / np.maximum(counts, 1)[:, None]
    within = ((y - means[groups]) ** 2).sum() / freedom
    between = y.var(axis=0).sum() - within
    return float(within / between) if between > 0 else np.inf


def slots_of(codes: Floats) -> Integers:
    """Return 0 for a missing value, and otherwise the code plus 1."""
    return np.where(np.isnan(codes), 0, codes + 1).astype(np.intp)


def _main_directions(means: Floats, counts: Floats) -> Floats:
    if means.shape[1] <= 2:
        return means[:, -1:]
    directions = np.linalg.svd(means * np.sqrt(counts), full_matrices=False)[2]
    return means @ directions[: min(MAX_DIRECTIONS, means.shape[1] - 1, max(1, len(means) - 2))].T
