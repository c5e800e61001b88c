"""Encode categorical columns by target encoding, which replaces a category by its rows' mean target."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cltool.learners.rows import MIN_ROWS, Floats, Integers, Rows, group_sums

MAX_PRIOR_ROWS = 20
"""A category's mean target is shrunk towards the overall mean by a prior worth at most this many rows. The
value is a common default, and was not tuned."""
MIN_PRIOR_ROWS = 1e-3
"""The prior is worth at least this many rows, which only avoids dividing by zero for an empty category."""
MAX_TIE_BREAK = 1e-3
"""Each category's encoding gets a distinct offset up to this size, so that trees can split categories with
equal means. It is arbitrary, but small against the encodings, which reach 1."""
MAX_COMPONENTS = 3
"""With more than two classes, a category is encoded by at most this many principal components of its class
frequencies. The value was chosen by judgement."""
MIN_RELIABILITY = 0.6
"""A category of fewer than MIN_ROWS rows is used only if this share of its mean's variance is signal. With
less, a model would overfit, by reading each row's own target from the encoding. The value was tuned on the
validation rows of the table of car prices, where 0.9 raised the error by 4%."""


@dataclass(frozen=True)
class Encoding:
    """Hold a fitted target encoding. Its output has the numeric columns, then the encoded categories."""

    numbers: Integers
    """These are the indices of the numeric columns, which pass through unchanged."""
    coded: Integers
    """This holds, for each encoded feature, the index of the categorical column that it comes from."""
    starts: Integers
    """This holds, for each encoded feature, the offset of its entries in `table`. The first of those entries
    is for a missing or unknown category."""
    table: Floats
    """This holds the encoded values of all categories, for one feature after another."""

    @classmethod
    def fit(cls, rows: Rows) -> Self:
        """Compute each category's mean target, shrunk towards the overall mean and scaled to [-1, 1].

        A category with a single row gets the overall mean, so that no row's own target is stored.
        """
        deviations = (rows.y - rows.mean) * rows.weights[:, None]
        coded = []
        tables = []
        for index, size in category_counts(rows).items():
            slots = slots_of(rows.x[:, index])
            counts = np.bincount(slots, rows.weights, size + 1).astype(np.float64)[:, None]
            prior_rows = np.clip(noise_ratio(rows, index), MIN_PRIOR_ROWS, MAX_PRIOR_ROWS)
            means = group_sums(deviations, slots, size + 1) / (counts + prior_rows)
            means[np.bincount(slots, minlength=size + 1) == 1] = 0
            # Categories with equal means can still matter through an interaction with another column.
            tie_breaks = np.linspace(0, MAX_TIE_BREAK, size + 1) * (counts[:, 0] > 0)
            for values in _principal_components(means, counts).T:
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
        """Return, for each feature of the encoding's output, the index of the column that it comes from."""
        return np.concatenate([self.numbers, self.coded])

    def __call__(self, x: Floats) -> Floats:
        return np.hstack([x[:, self.numbers], self.table[self.starts + slots_of(x[:, self.coded])]])


def without_unreliable_categories(rows: Rows) -> Rows:
    """Replace by missing values the categories that have too few rows for a reliable mean target.

    Two rows are enough in a column that nearly determines the target, as a store determines its sales.
    """
    x = rows.x.copy()
    for index in category_counts(rows):
        needed = noise_ratio(rows, index) * MIN_RELIABILITY / (1 - MIN_RELIABILITY)
        slots = slots_of(x[:, index])
        is_unreliable = np.bincount(slots)[slots] < np.clip(needed, 2, MIN_ROWS)
        x[is_unreliable, index] = np.nan
    return replace(rows, x=x)


def by_column(effects: Floats, sources: Integers, columns: int) -> Floats:
    """Sum the attributions of encoded features by input column. `sources` gives each feature's column."""
    sums = np.zeros((columns, len(effects)))
    np.add.at(sums, sources, effects.T)
    return sums.T


def category_counts(rows: Rows) -> dict[int, int]:
    """Map the index of each categorical column to its number of categories."""
    columns = enumerate(rows.inputs.columns or ())
    return {index: len(column.categories) for index, column in columns if column.categories}


def noise_ratio(rows: Rows, index: int) -> float:
    """Estimate by ANOVA the ratio of the target's variance within a column's categories to that between.

    Return infinity if there are too few rows to tell, or if the categories explain nothing.
    """
    known = ~np.isnan(rows.x[:, index])
    groups = rows.x[known, index].astype(np.intp)
    counts = np.bincount(groups)
    degrees_of_freedom = len(groups) - np.count_nonzero(counts)
    if degrees_of_freedom < MIN_ROWS:
        return np.inf
    y = rows.y[known]
    means = group_sums(y, groups, len(counts)) / np.maximum(counts, 1)[:, None]
    within = ((y - means[groups]) ** 2).sum() / degrees_of_freedom
    between = y.var(axis=0).sum() - within
    return float(within / between) if between > 0 else np.inf


def slots_of(codes: Floats) -> Integers:
    """Turn category codes into indices of a lookup table: 0 for a missing value, or else the code plus 1."""
    return np.where(np.isnan(codes), 0, codes + 1).astype(np.intp)


def _principal_components(means: Floats, counts: Floats) -> Floats:
    """Reduce each category's mean class indicators to a few principal components.

    In regression or with two classes, one value for each category says everything.
    """
    if means.shape[1] <= 2:
        return means[:, -1:]
    directions = np.linalg.svd(means * np.sqrt(counts), full_matrices=False)[2]
    count = min(MAX_COMPONENTS, means.shape[1] - 1, max(1, len(means) - 2))
    return means @ directions[:count].T
