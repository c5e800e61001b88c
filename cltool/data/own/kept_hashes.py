"""Finding the rows that a run keeps under --keep-rows among new ones, one by one."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cltool.data.own.fingerprints import HashedRows
from cltool.data.own.hashing import NATURAL_REPEATS, Hashes, is_identifying, mixed, occurrences

Indices = NDArray[np.intp]

SIGNIFICANCE = 1e-4
"""Rows are taken for old ones only if chance would give such evidence less often than this."""
CHANCE_MARGIN = 5
"""The estimated chance that a new row equals an old one tends to be too low, so it is multiplied by this."""
MIN_CHANCE = 1e-9
"""An estimate of 0 counts as this. One match among a hundred thousand new rows then still counts."""


class Pairing(NamedTuple):
    same: Indices
    """The new rows that equal kept ones."""
    changed: Indices
    places: Indices
    """The new rows that have other labels, and the kept row that each one corrects."""


@dataclass(frozen=True)
class KeptHashes:
    rows: HashedRows
    ids: Mapping[str, Hashes]
    """By column, the hashes of any row IDs."""

    def find(self, new: HashedRows, ids: Mapping[str, Hashes], chance_of_repeat: float) -> Pairing:
        """Pair new rows with kept ones, if so many are equal that chance does not explain it.

        Where rows are often equal by chance, a column of row IDs may tell them apart.
        """
        if chance_of_repeat >= NATURAL_REPEATS:
            return self._by_ids(new, ids)
        telling = self.rows.hashes[is_identifying(self.rows.hashes, chance_of_repeat)]
        distinct = np.unique(new.hashes)
        hits = int(np.isin(distinct, telling).sum())
        chance = CHANCE_MARGIN * chance_of_repeat + MIN_CHANCE
        if not _is_significant(hits, len(distinct), chance):
            return _nothing()
        _, changed, places = pairing = self.pair(new)
        # The split may have left out further copies of a row.
        is_copy = np.isin(new.hashes, telling) & np.isin(new.labelled, self.rows.labelled)
        return Pairing(
            np.setdiff1d(np.union1d(pairing.same, np.flatnonzero(is_copy)), changed), changed, places
        )

    def pair(self, new: HashedRows) -> Pairing:
        """Pair the rows that are equal with their labels, and then of the rest those with equal inputs."""
        same, same_places = _pairs(new.labelled, self.rows.labelled)
        others = np.setdiff1d(np.arange(len(new.hashes)), same)
        other_places = np.setdiff1d(np.arange(len(self.rows.hashes)), same_places)
        changed, places = _pairs(new.hashes[others], self.rows.hashes[other_places])
        return Pairing(same, others[changed], other_places[places])

    def _by_ids(self, new: HashedRows, ids: Mapping[str, Hashes]) -> Pairing:
        """Trust a column of IDs if most of those that recur have their old inputs, unlike row numbers."""
        for name in ids.keys() & self.ids.keys():
            kept = KeptHashes(HashedRows(mixed(self.rows.hashes + self.ids[name]), self.rows.labels), {})
            pairing = kept.pair(HashedRows(mixed(new.hashes + ids[name]), new.labels))
            if len(pairing.same) + len(pairing.changed) > np.isin(ids[name], self.ids[name]).sum() / 2:
                return pairing
        return _nothing()


def _nothing() -> Pairing:
    none = np.empty(0, np.intp)
    return Pairing(none, none, none)


def _pairs(first: Hashes, second: Hashes) -> tuple[Indices, Indices]:
    """Pair the nth copy of each value in `first` with its nth copy in `second`."""
    first, second = (mixed(values + occurrences(values)) for values in (first, second))
    _, in_first, in_second = np.intersect1d(first, second, return_indices=True)
    return in_first, in_second


def _is_significant(hits: int, trials: int, chance: float) -> bool:
    """Use Chernoff's bound on the tail of the binomial distribution."""
    if not hits or (share := hits / trials) <= chance:
        return False
    misses = (trials - hits) * log((1 - share) / (1 - chance)) if hits < trials else 0
    return hits * log(share / chance) + misses > -log(SIGNIFICANCE)
