"""Finding corrected labels among the rows that a run knows by their inputs.

A run has no hash of one row's label, which would give that label away. It has a checksum of each domain.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import DomainInfo
from cltool.data.own.hashing import MIN_DISTINCT_ROWS, Hashes, label_hashes, stretch_with_sum
from cltool.data.own.known_rows import KnownRows, RowFilter
from cltool.data.own.splits import Cut, Indices, Labelled

MAX_DOUBTFUL_ROWS = 36
"""Up to this many rows are tried in all combinations, which takes two tables of 2¹⁸ sums."""
MIN_DENSITY = 0.25
"""An overlap of two exports has all rows of its days. This leaves room for days that are four times quieter
than the domain's average."""


class Finding(Enum):
    SAME_LABELS = auto()
    CORRECTED = auto()
    """The rows are a whole domain with other labels."""
    SAME_DESIGN = auto()
    """They have other labels too, but each combination of inputs equally often, as new data could have."""
    COINCIDENCE = auto()
    """They have other labels, and either other dates or so few distinct inputs that chance explains it."""
    SELECTED = auto()
    """They are a few of a domain's rows from all over its days, as an export of changed rows has them."""


@dataclass(frozen=True)
class Repeat:
    """These rows have the inputs of some or all rows of a learned domain."""

    rows: Indices
    finding: Finding
    domain: DomainInfo | None = None


def repeats_in(
    known: KnownRows, data: Labelled, hashes: Hashes, parts: Cut, is_known: NDArray[np.bool_]
) -> Iterator[Repeat]:
    """Yield what can be found out about the known rows. A domain's rows lie within one of the `parts`."""
    labels = label_hashes(data.y, data.classes)
    is_open = is_known.copy()
    for start, stop, number in known.copies(hashes):
        if known.is_learned(number, hashes[start:stop], labels[start:stop]):
            is_open[start:stop] = False
            yield Repeat(np.arange(start, stop), Finding.SAME_LABELS)
    for name, part in parts:
        if not is_open[part].any():
            continue
        numbers = sorted(range(len(known.filters)), key=lambda n: not _is_of_site(known.domain(n), name))
        # The months of a panel have the same inputs, so each domain first gets the rows of its own days.
        for by_date in (True, False):
            for number in numbers:
                rows = _candidates(data, part[is_open[part]], known.domain(number), by_date)
                if len(rows) and (repeat := _repeat_of(known, number, data, hashes, labels, rows, by_date)):
                    is_open[repeat.rows] = False
                    yield repeat


def _is_of_site(domain: DomainInfo | None, site: str) -> bool:
    return domain is not None and (domain.site or domain.name) == site


def _are_dated(data: Labelled, domain: DomainInfo | None) -> bool:
    return data.dates is not None and domain is not None and bool(domain.first_day)


def _candidates(data: Labelled, rows: Indices, domain: DomainInfo | None, by_date: bool) -> Indices:
    if not by_date:
        return rows
    if domain is None or not _are_dated(data, domain):
        return rows[:0]
    return data.dated_within(rows, domain.first_day, domain.last_day)


def _repeat_of(
    known: KnownRows,
    number: int,
    data: Labelled,
    hashes: Hashes,
    labels: Hashes,
    rows: Indices,
    by_date: bool,
) -> Repeat | None:
    """Compare the `rows` with one domain. With `by_date`, they all lie within its days."""
    row_filter = known.filters[number]
    domain = known.domain(number)
    own = known.own_hashes(number, hashes)
    copy = rows[_whole_copy(row_filter, own[rows])]
    if not len(copy):
        matching = rows[row_filter.matches(own[rows])]
        is_selected = by_date and domain and _is_sparse(data, matching, domain)
        return Repeat(matching, Finding.SELECTED, domain) if is_selected else None
    if known.is_learned(number, hashes[copy], labels[copy]):
        return Repeat(copy, Finding.SAME_LABELS, domain)
    _, counts = np.unique(own[copy], return_counts=True)
    if not by_date and _are_dated(data, domain):
        return Repeat(copy, Finding.COINCIDENCE, domain)
    if by_date or len(row_filter.slots):
        return Repeat(copy, Finding.CORRECTED, domain)
    if len(counts) < MIN_DISTINCT_ROWS:
        return Repeat(copy, Finding.COINCIDENCE, domain)
    return Repeat(copy, Finding.CORRECTED if np.ptp(counts) else Finding.SAME_DESIGN, domain)


def _whole_copy(row_filter: RowFilter, hashes: Hashes) -> Indices:
    """Return the places of the rows that make up the whole domain, in any order, or else none."""
    places = np.arange(len(hashes))
    total = row_filter.sums[0]
    if not total:
        return places[:0]
    if len(consecutive := places[stretch_with_sum(hashes, total)]):
        return consecutive
    slots = hashes % np.uint64(row_filter.size)
    matching = places[np.isin(slots, row_filter.slots)]
    distinct, slot_of, counts = np.unique(slots[matching], return_inverse=True, return_counts=True)
    # A row that matches by chance shares its slot with one of the domain's own.
    distinct_rows = np.unique(hashes[matching], return_index=True)[1]
    doubtful = matching[np.bincount(slot_of[distinct_rows], minlength=len(counts))[slot_of] > 1]
    if len(distinct) < len(row_filter.slots) or not len(matching):
        return places[:0]
    excess = (int(hashes[matching].sum()) - total) % 2**64
    if not excess:
        return matching
    strangers = doubtful[_subset_with_sum(hashes[doubtful], excess)]
    return np.setdiff1d(matching, strangers) if len(strangers) else places[:0]


def _subset_with_sum(values: Hashes, total: int) -> list[int]:
    """Return the places of some values that have this sum, by meeting in the middle, or else none."""
    if len(values) > MAX_DOUBTFUL_ROWS:
        return []
    half = len(values) // 2
    wanted = np.uint64(total) - _subset_sums(values[half:])
    _, of_first, of_second = np.intersect1d(_subset_sums(values[:half]), wanted, return_indices=True)
    chosen = int(of_first[0]) | int(of_second[0]) << half if len(of_first) else 0
    return [place for place in range(len(values)) if chosen >> place & 1]


def _subset_sums(values: Hashes) -> Hashes:
    """Return the sum of each subset, at the index whose bits name its members."""
    sums = np.zeros(1, np.uint64)
    for value in values:
        sums = np.concatenate([sums, sums + value])
    return sums


def _is_sparse(data: Labelled, rows: Indices, domain: DomainInfo) -> bool:
    """Tell whether the middle half of the `rows` are far fewer than the domain had in so many days."""
    assert data.dates is not None
    if not len(rows):
        return False
    days = np.sort(data.dates[rows].astype("datetime64[D]"))
    days_between = int((days[3 * len(days) // 4] - days[len(days) // 4]).astype(int)) - 1
    span = int((np.datetime64(domain.last_day) - np.datetime64(domain.first_day)).astype(int)) + 1
    return len(rows) / 2 < MIN_DENSITY * (domain.train + domain.test) * days_between / span
