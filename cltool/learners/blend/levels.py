"""A level for each name in one column, such as a store's usual sales. The members fit what it leaves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from cltool.learners.encoding import Encoding, category_counts, noise_ratio, slots_of
from cltool.learners.rows import MIN_GROUP_ROWS, MIN_ROWS, Floats, Rows, calendar_columns

MAX_NOISE_RATIO = 0.25
"""A column gets levels if it explains four fifths of the target's variance. Weaker ones gained nothing."""
CYCLE_VALUES = 32
"""An hour, a weekday or a day of the month is a whole number below this, and can serve as a name."""
MAX_SINGLE_ROWS = 200
"""In a larger domain, names with one row each are more likely people than stores. This was not tuned."""


@dataclass(frozen=True)
class Levels:
    encoding: Encoding
    """It gives one value, the level, which is 0 on average."""

    @classmethod
    def of_deciding_column(cls, rows: Rows) -> Self | None:
        """Return the mean targets by the column that all but decides a numeric target, if there is one.

        Without them, trees lean on proxies: they know a store by its weather, and a pay day by its weekday.
        """
        cycles = calendar_columns(rows.inputs, "hour", "weekday", "day")
        sizes = category_counts(rows) | dict.fromkeys(cycles, CYCLE_VALUES)
        ratios = {index: noise_ratio(rows, index) for index in sizes}
        if rows.classes or min(ratios.values(), default=np.inf) > MAX_NOISE_RATIO:
            return None
        index = min(ratios, key=ratios.__getitem__)
        slots = slots_of(rows.x[:, index])
        is_shared = np.bincount(slots)[slots] > 1
        return cls._of_means(rows, index, sizes[index], (rows.y - rows.mean)[:, 0] * is_shared)

    @classmethod
    def of_single_rows(cls, rows: Rows, predictions: Callable[[], Floats]) -> Self | None:
        """Return levels for a small domain with one row for each name, such as a week of weekly sales.

        They are the residuals of the `predictions`. Names with like ones share one mean, so that no
        row's target is stored.
        """
        sizes = category_counts(rows)
        index = max(sizes, key=sizes.__getitem__, default=None)
        if rows.classes or index is None or len(rows) > MAX_SINGLE_ROWS:
            return None
        if sizes[index] < max(MIN_ROWS, len(rows) - MIN_ROWS):
            return None
        residuals = (rows.y - predictions())[:, 0]
        ranks = residuals.argsort(kind="stable").argsort()
        groups = ranks * (len(rows) // MIN_GROUP_ROWS) // len(rows)
        means = np.bincount(groups, residuals) / np.bincount(groups)
        return cls._of_means(rows, index, sizes[index], means[groups])

    @classmethod
    def _of_means(cls, rows: Rows, index: int, size: int, values: Floats) -> Self:
        slots = slots_of(rows.x[:, index])
        table = np.bincount(slots, rows.weights * values, size + 1) / (
            np.bincount(slots, rows.weights, size + 1) + 1e-9
        )
        if np.count_nonzero(slots == 0) < MIN_ROWS:
            table[0] = 0  # A new name starts at the average.
        no_numbers = np.zeros(0, np.int64)
        return cls(Encoding(no_numbers, np.array([index]), np.array([0]), table.astype(np.float32)))

    def __call__(self, x: Floats) -> Floats:
        return self.encoding(x).astype(np.float64)

    @property
    def average(self) -> Floats:
        return np.zeros(1)

    def effects(self, x: Floats, mixture: Floats) -> Floats:
        effects = np.zeros(x.shape)
        effects[:, self.encoding.coded] = self(x) * mixture
        return effects
