"""The rows that a run has met, by which it knows them when they come again."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import log
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import PARTS, DomainInfo, Inputs, Manifest
from cltool.data.own.erased import ErasedDomains
from cltool.data.own.hashing import (
    NATURAL_REPEATS,
    Hashes,
    RowHasher,
    hashes_over,
    is_identifying,
    label_hashes,
    mixed,
)

if TYPE_CHECKING:
    from cltool.data.reader import Stream

FALSE_MATCHES = 1e-3
SIGNIFICANCE = 1e-4
SLAB_IMAGES = 256


@dataclass(frozen=True, eq=False)
class RowFilter:
    """One domain's rows, as hashes so short that one stranger in a thousand matches too.

    A single match therefore proves nothing about a person, and many matches show a copy of the data.
    """

    slots: Hashes
    """The rows' hashes modulo `size`, in order. Empty where rows repeat by nature."""
    size: int
    columns: Hashes
    """The hashes of the names of the columns that count. Without any, a sample's bytes count."""
    chance_of_repeat: float = 0
    sums: tuple[int, int] = (0, 0)
    """Of all rows' full hashes, without and with their labels. Zeros if they are not known."""

    @classmethod
    def of(cls, stream: "Stream", position: int) -> Self:
        manifest, hasher = stream.manifest, RowHasher(stream.manifest.inputs)
        if hasher.is_table:
            x = np.concatenate([stream.read(position, part)[0] for part in PARTS])
            hashes, columns = hasher(x), hasher.filled(x)
            chance = hasher.chance_of_repeat(x, hashes)
        else:
            slabs = (
                stream.read(position, part, slice(start, start + SLAB_IMAGES))[0]
                for part in PARTS
                for start in range(0, getattr(manifest.domains[position], part), SLAB_IMAGES)
            )
            hashes, columns, chance = np.concatenate(list(map(hasher, slabs))), hasher.names, 0
        labels = label_hashes(
            np.concatenate([stream.labels(position, part) for part in PARTS]), manifest.classes
        )
        kept = hashes[is_identifying(hashes, chance)]
        return cls(*_shortened(kept), columns, chance, _sums(hashes, labels))

    @classmethod
    def from_hashes(cls, hashes: NDArray[np.int64]) -> Self:
        """From the BLAKE2b hashes of the samples' stored bytes, which runs kept up to 0.3.0."""
        distinct = np.unique(hashes).view(np.uint64)
        repeats_by_nature = len(distinct) < 0.9 * len(hashes)
        return cls(*_shortened(distinct[:0] if repeats_by_nature else distinct), distinct[:0])

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {
            "slots": self.slots.view(np.int64),
            "columns": self.columns.view(np.int64),
            "size_and_sums": np.array([self.size, *self.sums], np.uint64).view(np.int64),
            "chance_of_repeat": np.array([self.chance_of_repeat], np.float64),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        slots, columns, facts = (
            arrays[name].view(np.uint64) for name in ("slots", "columns", "size_and_sums")
        )
        size, of_inputs, with_labels = facts.tolist()
        return cls(
            slots, max(size, 1), columns, float(arrays["chance_of_repeat"][0]), (of_inputs, with_labels)
        )

    @property
    def checksum(self) -> str:
        """Of all rows with their labels, in any order and spelling. Empty after `from_hashes`."""
        return f"{self.sums[1]:016x}" if any(self.sums) else ""

    def matches(self, hashes: Hashes) -> NDArray[np.bool_]:
        """No row matches unless more do than chance explains."""
        found = np.isin(hashes % np.uint64(self.size), self.slots)
        if not found.any():
            return found
        # Near misses understate natural repeats, so a margin holds unless nearly the whole domain is there.
        distinct = np.unique(hashes[found])
        is_whole = len(np.unique(distinct % np.uint64(self.size))) > 0.9 * len(self.slots)
        chance = FALSE_MATCHES + min(self.chance_of_repeat, NATURAL_REPEATS) * (1 if is_whole else 5)
        return found & _is_significant(len(distinct), len(np.unique(hashes)), chance)


def _shortened(hashes: Hashes) -> tuple[Hashes, int]:
    size = max(1, round(len(np.unique(hashes)) / FALSE_MATCHES))
    return np.unique(hashes % np.uint64(size)), size


def _sums(hashes: Hashes, labels: Hashes) -> tuple[int, int]:
    return int(hashes.sum()), int(mixed(hashes + labels).sum())


def _is_significant(hits: int, trials: int, chance: float) -> bool:
    """By Chernoff's bound on the tail of the binomial distribution."""
    share = hits / trials
    misses = (trials - hits) * log((1 - share) / (1 - chance)) if hits < trials else 0
    return share > chance and hits * log(share / chance) + misses > -log(SIGNIFICANCE)


class KnownRows:
    """The filters of a run's domains. For data in batches, concatenate their `hashes` and call `among`."""

    def __init__(
        self,
        filters: Iterable[RowFilter] = (),
        domains: Sequence[DomainInfo] = (),
        erased: ErasedDomains | None = None,
    ) -> None:
        """An update also gives the domain of each filter, and the domains that the run has erased."""
        self.filters = list(filters)
        self.erased = erased or ErasedDomains()
        self._domains = domains
        self._sums = {known.sums for known in self.filters}
        self._columns = {known.columns.tobytes(): known.columns for known in self.filters}
        self._places = [list(self._columns).index(known.columns.tobytes()) for known in self.filters]

    def domain(self, number: int) -> DomainInfo | None:
        return self._domains[number] if self._domains else None

    def own_hashes(self, number: int, hashes: Hashes) -> Hashes:
        """Return the column of `hashes` that a filter takes."""
        return hashes[:, self._places[number]]

    def is_learned(self, number: int, hashes: Hashes, labels: Hashes) -> bool:
        """Tell whether a copy of a filter's inputs has the labels of any domain with those inputs."""
        return _sums(self.own_hashes(number, hashes), labels) in self._sums

    def matches(self, x: NDArray[Any], inputs: Inputs) -> NDArray[np.bool_]:
        """Which rows of `x` are known. `inputs` names their columns and codes."""
        return self.among(self.hashes(x, inputs))

    def hashes(self, x: NDArray[Any], inputs: Inputs) -> Hashes:
        """A row for each sample, and a column for each set of columns that a domain had."""
        hashes = np.empty((len(x), len(self._columns)), np.uint64)
        for place, columns in enumerate(self._columns.values()):
            hashes[:, place] = hashes_over(x, inputs, columns)
        return hashes

    def among(self, hashes: Hashes) -> NDArray[np.bool_]:
        """Which rows are known, of all the rows of a data set."""
        is_known = np.zeros(len(hashes), bool)
        for start, stop, _ in self.copies(hashes):
            is_known[start:stop] = True
        rest = np.flatnonzero(~is_known)
        for known, place in zip(self.filters, self._places, strict=True):
            is_known[rest] |= known.matches(hashes[rest, place])
        return is_known

    def copies(self, hashes: Hashes) -> Sequence[tuple[int, int, int]]:
        """The whole domains with which the rows begin, as in an export that grows: start, stop and filter.

        Sums show them even where rows repeat by nature.
        """
        copies, start, totals = [], 0, hashes.cumsum(0)
        waiting = [number for number, known in enumerate(self.filters) if any(known.sums)]
        while start < len(hashes):
            sums = totals[start:] - (totals[start - 1] if start else np.uint64(0))
            # One month of a panel can equal the start of a longer one, so a copy of all that is left leads.
            is_partial = {n: int(sums[-1, self._places[n]]) != self.filters[n].sums[0] for n in waiting}
            for number in sorted(waiting, key=is_partial.__getitem__):
                if len(ends := np.flatnonzero(sums[:, self._places[number]] == self.filters[number].sums[0])):
                    break
            else:
                break
            waiting.remove(number)
            copies.append((start, start := start + int(ends[0]) + 1, number))
        return copies

    def has_other_labels(self, hashes: Hashes, labels: Hashes) -> bool:
        """Whether the rows repeat a whole domain's inputs, and the labels of no domain with those inputs."""
        return any(
            not self.is_learned(number, hashes[start:stop], labels[start:stop])
            for start, stop, number in self.copies(hashes)
        )


def may_be_known(manifest: Manifest, dates: NDArray[np.datetime64] | None, rows: int) -> NDArray[np.bool_]:
    """Return False for each row that is dated outside all the run's domains, whatever its hash says.

    Hashes leave dates out, and each month of a panel can have the very same other inputs.
    """
    learned = [domain for domain in manifest.to_learn if domain.content]  # a forgotten domain has none
    is_dated = manifest.origin and manifest.origin.time and all(domain.last_day for domain in learned)
    if dates is None or not learned or not is_dated:
        return np.ones(rows, bool)
    days, places = np.unique(dates.astype("datetime64[D]"), return_inverse=True)
    is_learned = np.isnat(days)
    for first, last in {(domain.first_day, domain.last_day) for domain in learned}:
        is_learned |= (days >= np.datetime64(first)) & (days <= np.datetime64(last))
    return is_learned[places]
