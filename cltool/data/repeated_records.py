"""Find sets of columns whose values repeat together on one person's rows, such as an age and a salary.

Such a set is called a record. As in record linkage (Fellegi and Sunter, 1969), rows that agree in one of its
columns agree in the others far more often than chance explains. The attributes of a store or a product look
the same, and are found too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.arrays import average_ranks
from cltool.data.manifest import Inputs
from cltool.data.own.hashing import NATURAL_REPEATS, hash_of_columns
from cltool.data.personal_columns import MIN_PEOPLE

Codes = NDArray[np.intp]
Columns = tuple[int, ...]

SAMPLED_ROWS = 4000
MAX_SEARCHED_COLUMNS = 64
MAX_SEEDS = 16
MAX_STEPS = 4
"""These four limits bound the cost of the search, and were chosen by judgement. The search starts from the
columns with the most distinct values."""
MIN_PAIRS = 20
"""Agreement is estimated only from at least this many pairs of rows. The number was chosen by judgement."""
RELATED = 0.03
MOSTLY_SAME = 0.5
SAME = 0.9
"""These are thresholds on Cohen's kappa. A column is tried from RELATED, completes a record from MOSTLY_SAME,
and belongs to one from SAME, which allows for a salary that changes. None was tuned."""
MIN_LIFT = 10
"""Rows must share a record this many times more often than chance explains. The value was chosen to lie well
above that of coarse dependencies: a month and its season have 4."""
SMOOTH = 0.8
"""Above this autocorrelation, one column counts as a smooth function of another. The value was chosen to lie
just below that of the sine of a month, which is 0.87."""
MIN_ROWS_ALONE = 5
"""A column is a record by itself only if its median value has this many rows. That is half of the rows from
which a number is stored exactly, and was not tuned."""


def codes_of(values: NDArray[Any]) -> Codes:
    """Replace each value by an integer code from 0. All missing values get the same code."""
    return np.unique(values, return_inverse=True)[1]


def is_record_alone(values: NDArray[Any]) -> bool:
    """Tell whether a column's numbers repeat as people's salaries do, rather than by chance.

    Numbers that repeat by chance, such as ages, fill their range in equal steps. The numbers of a record
    repeat although most of the possible ones between them never occur.
    """
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(levels) < MIN_PEOPLE or np.median(counts) < MIN_ROWS_ALONE:
        return False
    gaps = np.diff(levels)
    return bool(np.median(gaps) >= MIN_LIFT * gaps.min())


@dataclass(frozen=True)
class RecordSearch:
    """Search a sample of a table's rows for sets of columns whose values repeat together (records)."""

    columns: Codes
    values: NDArray[Any]
    codes: NDArray[np.int16]
    chance: NDArray[np.float64]
    """For each column, this is the probability that two random rows have the same value in it."""
    are_rows_unique: bool
    """This is true if two equal rows are more likely to be copies than to be equal by chance."""

    @classmethod
    def of(cls, sample: NDArray[Any], inputs: Inputs, time: str | None = None) -> Self:
        """Prepare a search in a random sample of at most SAMPLED_ROWS rows.

        `time` names their date column.
        """
        columns = inputs.columns or []
        # A date is represented by its days elapsed alone, and an encoder's features by the first of them.
        days = {
            column.calendar.of: index
            for index, column in enumerate(columns)
            if column.calendar and column.calendar.part == "elapsed"
        }
        plain = [index for index, column in enumerate(columns) if not column.calendar]
        features = [len(columns)] if sample.shape[1] > len(columns) else []
        candidates = np.array([*plain, *days.values(), *features], np.intp)
        count = len(sample)
        codes = np.empty((count, len(candidates)), np.int16)
        chance = np.empty(len(candidates))
        for position, index in enumerate(candidates):
            codes[:, position] = codes_of(sample[:, index])
            counts = np.bincount(codes[:, position])
            chance[position] = max(int(counts @ (counts - 1)), 1) / max(count * (count - 1), 1)
        are_rows_unique = bool(np.log(chance).sum() < np.log(NATURAL_REPEATS / count))
        search = cls(candidates, sample[:, candidates], codes, chance, are_rows_unique)

        is_candidate = (chance < 1) & (count - codes.max(axis=0) > MIN_PAIRS)
        # Columns that follow from the date, as the weather does, are no person's data.
        if time in days:
            is_candidate &= ~np.isin(candidates, search.same_within(codes_of(sample[:, days[time]])))
        kept = np.flatnonzero(is_candidate)[chance[is_candidate].argsort(kind="stable")][
            :MAX_SEARCHED_COLUMNS
        ]
        return cls(candidates[kept], search.values[:, kept], codes[:, kept], chance[kept], are_rows_unique)

    def same_within(self, groups: Codes) -> Columns:
        """Return the indices of the columns in which rows of the same group nearly always agree."""
        return tuple(sorted(self.columns[self._kappas(groups) > SAME].tolist()))

    def records(self, completing: float = MOSTLY_SAME) -> Iterator[Columns]:
        """Yield the column indices of each record that is found, possibly more than once.

        The column that completes a record must reach a Cohen's kappa of `completing`.
        """
        for seed in range(min(MAX_SEEDS, len(self.columns))):
            indices = self._grown_from(seed, completing)
            if indices and self._agree_beyond_chance(indices) and not self._is_one_quantity(indices):
                yield tuple(sorted(self.columns[indices].tolist()))

    def _grown_from(self, seed: int, completing: float) -> list[int]:
        """Grow a record from one column by repeatedly adding the one in which matching rows agree most.

        Return the record's columns, or an empty list if none is found.
        """
        indices = [seed]
        groups = self.codes[:, seed].astype(np.intp)
        lift = 1.0
        for _ in range(MAX_STEPS):
            kappas = self._kappas(groups)
            kappas[indices] = 0
            is_related = kappas >= np.clip(kappas.max(), RELATED, MOSTLY_SAME)
            if not is_related.any():
                break
            lifts = 1 + kappas * (1 / self.chance - 1)
            best = int(np.where(is_related, lifts, 0).argmax())
            indices.append(best)
            lift *= lifts[best]
            groups = codes_of(groups * len(groups) + self.codes[:, best])
            if kappas[best] >= completing and lift >= MIN_LIFT:
                indices = self._without_redundant(indices)
                return sorted(
                    {*indices, *np.flatnonzero(self._kappas(self._groups(indices)) > SAME).tolist()}
                )
        return []

    def _without_redundant(self, indices: list[int]) -> list[int]:
        """Remove each column that is not needed for matching rows to mostly agree in the last column."""
        *needed, last = indices
        for position in indices[:-1]:
            others = [other for other in needed if other != position]
            if others and self._kappas(self._groups(others))[last] >= MOSTLY_SAME:
                needed = others
        return [*needed, last]

    def _groups(self, indices: list[int]) -> Codes:
        return codes_of(hash_of_columns(self.values, indices))

    def _kappas(self, groups: Codes) -> NDArray[np.float64]:
        """Return each column's Cohen's kappa between rows of one group, where 0 is chance and 1 equality."""
        order = groups.argsort(kind="stable")
        pairs = np.flatnonzero(np.diff(groups[order]) == 0)
        if len(pairs) < MIN_PAIRS:
            return np.zeros(len(self.columns))
        agreement = (self.codes[order[pairs]] == self.codes[order[pairs + 1]]).mean(axis=0)
        return np.asarray((agreement - self.chance) / np.maximum(1 - self.chance, 1e-9))

    def _agree_beyond_chance(self, indices: list[int]) -> bool:
        """Tell whether rows agree in all these columns far more often than chance explains."""
        counts = np.bincount(self._groups(indices))
        agreement = counts @ (counts - 1) / (counts.sum() * (counts.sum() - 1))
        return bool(np.log(agreement + 1e-300) - np.log(self.chance[indices]).sum() >= np.log(MIN_LIFT))

    def _is_one_quantity(self, indices: list[int]) -> bool:
        """Tell whether all the columns are smooth functions of one of them, as sin(hour) is of the hour."""
        distinct = np.unique(hash_of_columns(self.values, indices), return_index=True)[1]
        ranks = average_ranks(np.nan_to_num(self.values[distinct][:, indices]))
        for column in ranks.T:
            steps = np.diff(ranks[column.argsort(kind="stable")], axis=0)
            # Von Neumann's ratio estimates 2 (1 - autocorrelation).
            if ((steps**2).mean(axis=0) <= 2 * (1 - SMOOTH) * ranks.var(axis=0)).all():
                return True
        return False
