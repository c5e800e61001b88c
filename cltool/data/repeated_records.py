"""Finding the columns whose values repeat together on a person's rows, such as an age and a salary.

As in record linkage (Fellegi and Sunter, 1969), rows that agree in one such column agree in the others far
more often than chance explains. A store's or a product's record looks the same, and is found too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.arrays import average_ranks
from cltool.data.manifest import Inputs
from cltool.data.own.hashing import NATURAL_REPEATS, hash_of_columns

Codes = NDArray[np.intp]
Columns = tuple[int, ...]

SAMPLED_ROWS = 4000
MAX_SEARCHED_COLUMNS = 64
MAX_SEEDS = 16
MAX_STEPS = 4
"""These four only bound the cost of the search. It starts from the columns with the most values."""
MIN_PAIRS = 20
"""With fewer pairs of rows that agree, a share of them says little."""
RELATED = 0.03
MOSTLY_SAME = 0.5
SAME = 0.9
"""At these levels of Cohen's kappa a column is worth trying, completes a record, or belongs to one. The last
leaves room for a salary that changes. They were not tuned."""
MIN_LIFT = 10
"""Rows must share a record so many times more often than chance explains. A month and its season have 4."""
SMOOTH = 0.8
"""Above this autocorrelation, one column is only a curve through another. The sine of a month has 0.87."""


def codes_of(values: NDArray[Any]) -> Codes:
    """Number the distinct values from 0. Missing values are equal to each other."""
    return np.unique(values, return_inverse=True)[1]


@dataclass(frozen=True)
class RecordSearch:
    """A sample of a table's rows, under the columns that could be part of a record."""

    columns: Codes
    values: NDArray[Any]
    codes: NDArray[np.int16]
    chance: NDArray[np.float64]
    """For each column, the probability that two rows agree in it."""
    are_rows_unique: bool
    """Whether two equal rows are more likely copies than chance."""

    @classmethod
    def of(cls, sample: NDArray[Any], inputs: Inputs, time: str | None = None) -> Self:
        """Take at most SAMPLED_ROWS rows in random order. `time` is the column that says when each arose."""
        columns = inputs.columns or []
        # The days elapsed stand for all parts of a date, and the first of an encoder's features for all.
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
        for place, index in enumerate(candidates):
            codes[:, place] = codes_of(sample[:, index])
            counts = np.bincount(codes[:, place])
            chance[place] = max(int(counts @ (counts - 1)), 1) / max(count * (count - 1), 1)
        are_rows_unique = bool(np.log(chance).sum() < np.log(NATURAL_REPEATS / count))
        search = cls(candidates, sample[:, candidates], codes, chance, are_rows_unique)

        is_open = (chance < 1) & (count - codes.max(axis=0) > MIN_PAIRS)
        if time in days:  # What follows from the day, as the weather does, is nobody's record.
            is_open &= ~np.isin(candidates, search.same_within(codes_of(sample[:, days[time]])))
        kept = np.flatnonzero(is_open)[chance[is_open].argsort(kind="stable")][:MAX_SEARCHED_COLUMNS]
        return cls(candidates[kept], search.values[:, kept], codes[:, kept], chance[kept], are_rows_unique)

    def same_within(self, groups: Codes) -> Columns:
        """Return the columns in which the rows of each group agree."""
        return tuple(sorted(self.columns[self._kappas(groups) > SAME].tolist()))

    def records(self, completing: float = MOSTLY_SAME) -> Iterator[Columns]:
        """Yield the columns of each record, perhaps several times. The last needs the kappa `completing`."""
        for seed in range(min(MAX_SEEDS, len(self.columns))):
            places = self._grown_from(seed, completing)
            if places and self._are_telling(places) and not self._is_one_quantity(places):
                yield tuple(sorted(self.columns[places].tolist()))

    def _grown_from(self, seed: int, completing: float) -> list[int]:
        """Add the column in which the rows agree most, again and again, until they share a record."""
        places = [seed]
        groups = self.codes[:, seed].astype(np.intp)
        lift = 1.0
        for _ in range(MAX_STEPS):
            kappas = self._kappas(groups)
            kappas[places] = 0
            is_related = kappas >= np.clip(kappas.max(), RELATED, MOSTLY_SAME)
            if not is_related.any():
                break
            lifts = 1 + kappas * (1 / self.chance - 1)
            best = int(np.where(is_related, lifts, 0).argmax())
            places.append(best)
            lift *= lifts[best]
            groups = codes_of(groups * len(groups) + self.codes[:, best])
            if kappas[best] >= completing and lift >= MIN_LIFT:
                places = self._without_bystanders(places)
                return sorted({*places, *np.flatnonzero(self._kappas(self._groups(places)) > SAME).tolist()})
        return []

    def _without_bystanders(self, places: list[int]) -> list[int]:
        """Drop each column without which rows still mostly agree in the last one."""
        *needed, last = places
        for place in places[:-1]:
            others = [other for other in needed if other != place]
            if others and self._kappas(self._groups(others))[last] >= MOSTLY_SAME:
                needed = others
        return [*needed, last]

    def _groups(self, places: list[int]) -> Codes:
        return codes_of(hash_of_columns(self.values, places))

    def _kappas(self, groups: Codes) -> NDArray[np.float64]:
        """Return how far two rows of a group agree in each column, from 0 for chance to 1 for always."""
        order = groups.argsort(kind="stable")
        pairs = np.flatnonzero(np.diff(groups[order]) == 0)
        if len(pairs) < MIN_PAIRS:
            return np.zeros(len(self.columns))
        agreement = (self.codes[order[pairs]] == self.codes[order[pairs + 1]]).mean(axis=0)
        return np.asarray((agreement - self.chance) / np.maximum(1 - self.chance, 1e-9))

    def _are_telling(self, places: list[int]) -> bool:
        """Tell whether rows agree in all these columns far more often than chance explains."""
        counts = np.bincount(self._groups(places))
        agreement = counts @ (counts - 1) / (counts.sum() * (counts.sum() - 1))
        return bool(np.log(agreement + 1e-300) - np.log(self.chance[places]).sum() >= np.log(MIN_LIFT))

    def _is_one_quantity(self, places: list[int]) -> bool:
        """Tell whether the columns are all smooth functions of one of them, as a sine is of an hour."""
        distinct = np.unique(hash_of_columns(self.values, places), return_index=True)[1]
        ranks = average_ranks(np.nan_to_num(self.values[distinct][:, places]))
        for column in ranks.T:
            steps = np.diff(ranks[column.argsort(kind="stable")], axis=0)
            # Von Neumann's ratio estimates 2 (1 - autocorrelation).
            if ((steps**2).mean(axis=0) <= 2 * (1 - SMOOTH) * ranks.var(axis=0)).all():
                return True
        return False
