"""The support of a domain: the region of the inputs in which its rows lie."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import positions
from cltool.data.manifest import Column, Inputs
from cltool.learners.blend.ensemble import value_indices
from cltool.learners.rows import MIN_ROWS, Floats, flat
from cltool.learners.synthetic_rows import SyntheticRows

MARGIN = 0.25
"""A range is widened by this share at each end, or more in a small domain. Synthetic rows lack extremes."""
MIN_ROWS_PER_CATEGORY = 20
"""With fewer, a domain has probably not yet shown all its categories. Neither number was tuned."""


@dataclass(frozen=True)
class Support:
    """A range for each number, and a set for each categorical column. A missing value lies in any support."""

    low: Floats
    high: Floats
    absent: dict[int, NDArray[np.bool_]]
    """For a categorical column, which of its categories the domain cannot have."""

    @classmethod
    def of(cls, domain: SyntheticRows, inputs: Inputs) -> Self:
        """Describe the domain for rows of `inputs`. The calendar says nothing of where a row comes from."""
        x = flat(domain.x).astype(np.float64)
        indices = value_indices(inputs, domain.inputs)
        smallest = np.append(np.fmin.reduce(x), np.nan)[indices]
        largest = np.append(np.fmax.reduce(x), np.nan)[indices]
        margin = (largest - smallest) * (MARGIN + MIN_ROWS / domain.rows)
        low = smallest - margin
        high = largest + margin
        absent = {}
        own_columns = domain.inputs.columns or []
        for index, column in enumerate(inputs.columns or ()):
            own = own_columns[indices[index]] if indices[index] >= 0 else None
            if own and own.categories is None and column.categories is None and not _marks_the_period(column):
                low[index] += own.offset - column.offset
                high[index] += own.offset - column.offset
                continue
            low[index] = high[index] = np.nan
            names = own and own.categories
            if not (names and column.categories) or column.is_domain:
                continue
            if domain.rows >= MIN_ROWS_PER_CATEGORY * len(names):
                absent[index] = positions(column.categories, names) < 0
        with np.errstate(over="ignore"):
            return cls(low.astype(np.float32), high.astype(np.float32), absent)

    def only(self, is_kept: NDArray[np.bool_]) -> Self:
        """Return the support that restricts only these values of a row."""
        low, high = (np.where(is_kept, bound, np.float32("nan")) for bound in (self.low, self.high))
        absent = {index: own for index, own in self.absent.items() if is_kept[index]}
        return replace(self, low=low, high=high, absent=absent)

    def violations(self, x: Floats) -> NDArray[np.bool_]:
        """Tell, for each value of x, whether it lies outside."""
        outside = (x < self.low) | (x > self.high)
        for index, absent in self.absent.items():
            codes = np.where(x[:, index] < len(absent), x[:, index], -1).astype(np.intp)
            outside[:, index] = np.append(absent, False)[codes]
        return np.asarray(outside)

    def contains(self, x: Floats) -> NDArray[np.bool_]:
        return np.asarray(~self.violations(x).any(axis=1))

    @property
    def is_constant(self) -> NDArray[np.bool_]:
        """For each value of a row, whether the domain has only one number or category there."""
        is_constant = np.asarray(self.low == self.high)
        for index, absent in self.absent.items():
            is_constant[index] = np.count_nonzero(~absent) == 1
        return is_constant


def _marks_the_period(column: Column) -> bool:
    return bool(column.calendar and column.calendar.marks_the_period)
