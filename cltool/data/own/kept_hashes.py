"""Match new rows, one by one, with the real rows that a run stores under --keep-rows."""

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
"""New rows count as old ones only if chance would give so many matches with less than this probability. The
level was chosen by judgement."""
CHANCE_MARGIN = 5
"""The estimated chance that a new row equals an old one tends to be too low, so it is multiplied by this
safety factor, which was chosen by judgement."""
MIN_CHANCE = 1e-9
"""This is added to the estimated chance of a match, so that it is never 0. One match among a hundred thousand
new rows then lies at about the level SIGNIFICANCE."""


class Pairing(NamedTuple):
    """Hold the result of matching new rows with a domain's kept rows, as arrays of row indices."""

    same: Indices
    """These new rows equal kept rows in both inputs and label."""
    changed: Indices
    """These new rows have the inputs of kept rows, but other labels."""
    kept_indices: Indices
    """For each of the `changed` rows, this is the index of the kept row that it corrects."""


@dataclass(frozen=True)
class KeptHashes:
    """Hold the hashes of one domain's kept rows, so that new rows can be matched with them."""

    rows: HashedRows
    ids: Mapping[str, Hashes]
    """This maps the name of each column of row IDs to the hashes of its cells."""

    def find(self, new: HashedRows, ids: Mapping[str, Hashes], chance_of_repeat: float) -> Pairing:
        """Match new rows with kept ones, provided that more are equal than chance explains.

        Where chance could explain the equal rows, they are matched only with the help of a column of row IDs.
        """
        if chance_of_repeat >= NATURAL_REPEATS:
            return self._by_ids(new, ids)
        identifying = self.rows.hashes[is_identifying(self.rows.hashes, chance_of_repeat)]
        distinct = np.unique(new.hashes)
        hits = int(np.isin(distinct, identifying).sum())
        chance = CHANCE_MARGIN * chance_of_repeat + MIN_CHANCE
        if not _is_significant(hits, len(distinct), chance):
            return self._by_ids(new, ids)
        pairing = self.pair(new)
        _, changed, kept_indices = pairing
        # The train/test split may have dropped further copies of a kept row, and those are old too.
        is_copy = np.isin(new.hashes, identifying) & np.isin(new.labelled, self.rows.labelled)
        return Pairing(
            np.setdiff1d(np.union1d(pairing.same, np.flatnonzero(is_copy)), changed), changed, kept_indices
        )

    def pair(self, new: HashedRows) -> Pairing:
        """Match rows that have equal inputs and labels, and then match the remaining rows by inputs alone."""
        same, same_kept = _pairs(new.labelled, self.rows.labelled)
        others = np.setdiff1d(np.arange(len(new.hashes)), same)
        other_kept = np.setdiff1d(np.arange(len(self.rows.hashes)), same_kept)
        changed, kept_indices = _pairs(new.hashes[others], self.rows.hashes[other_kept])
        return Pairing(same, others[changed], other_kept[kept_indices])

    def _by_ids(self, new: HashedRows, ids: Mapping[str, Hashes]) -> Pairing:
        """Match rows by a column of IDs, provided that most recurring IDs still have their old inputs.

        That condition rules out row numbers, which restart in each file.
        """
        for name in ids.keys() & self.ids.keys():
            kept = KeptHashes(HashedRows(mixed(self.rows.hashes + self.ids[name]), self.rows.labels), {})
            pairing = kept.pair(HashedRows(mixed(new.hashes + ids[name]), new.labels))
            if len(pairing.same) + len(pairing.changed) > np.isin(ids[name], self.ids[name]).sum() / 2:
                return pairing
        return _no_pairs()


def _no_pairs() -> Pairing:
    none = np.empty(0, np.intp)
    return Pairing(none, none, none)


def _pairs(first: Hashes, second: Hashes) -> tuple[Indices, Indices]:
    """Match the nth occurrence of each value in `first` with its nth in `second`, and return both indices."""
    first, second = (mixed(values + occurrences(values)) for values in (first, second))
    _, in_first, in_second = np.intersect1d(first, second, return_indices=True)
    return in_first, in_second


def _is_significant(hits: int, trials: int, chance: float) -> bool:
    """Tell whether `hits` in `trials` are significantly more than `chance` explains, by Chernoff's bound."""
    if not hits or (share := hits / trials) <= chance:
        return False
    misses = (trials - hits) * log((1 - share) / (1 - chance)) if hits < trials else 0
    return hits * log(share / chance) + misses > -log(SIGNIFICANCE)
