"""Dividing the domains of a user's data into training and test rows, as far as the user has not."""

import logging
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.arrangement import places_of
from cltool.data.manifest import Inputs, Origin
from cltool.data.own.fingerprints import Fingerprint, HashedCells, HashedRows, with_dates
from cltool.data.own.hashing import (
    Hashes,
    RowHasher,
    distinct,
    is_identifying,
    label_hashes,
    mixed,
    occurrences,
)
from cltool.data.own.periods import days_named
from cltool.data.own.sides import FREE, LEFT_OUT, TEST, TRAIN, VALIDATION, Split
from cltool.data.provenance import KeyColumns
from cltool.data.stream_data import SLAB_BYTES, DomainRows, Rows
from cltool.errors import InputError
from cltool.seeds import derive_seed

log = logging.getLogger(__name__)

Indices = NDArray[np.intp]
Cut = list[tuple[str, Indices]]
"""The names and rows of the domains, in order."""
Dates = NDArray[np.datetime64]

MIN_GROUPS = 5


@dataclass(frozen=True)
class Labelled:
    """A user's samples, with all that decides their split."""

    x: NDArray[Any]
    y: NDArray[Any]
    """Targets, or codes of `classes`."""
    inputs: Inputs
    classes: list[str]
    sides: Split
    """As the user gave them."""
    dates: Dates | None = None
    groups: Hashes | None = None
    weights: NDArray[np.float32] | None = None
    keys: Mapping[str, Hashes] = field(default_factory=dict)
    key_columns: KeyColumns = field(default_factory=KeyColumns)
    other_cells: Callable[[], Hashes] | None = None
    """It hashes each row's cells that are no inputs, such as its label, its date or a dropped column."""

    def rows(self, which: Indices) -> Rows:
        weights = None if self.weights is None else self.weights[which]
        keys = np.stack([own[which] for own in self.keys.values()], axis=1) if self.keys else None
        return Rows(self.y[which], _slabs(self.x, which), weights, keys)

    def hold_out(self, cut: Cut, names: Sequence[str]) -> None:
        """Make all rows of those domains test rows."""
        for place in places_of(names, [name for name, _ in cut]):
            self.sides[cut[place][1]] = TEST

    def dated_within(self, rows: Indices, first_day: str, last_day: str) -> Indices:
        """Return those of the `rows` whose dates lie on these two days or between them."""
        assert self.dates is not None
        days = self.dates[rows].astype("datetime64[D]")
        return rows[(days >= np.datetime64(first_day)) & (days <= np.datetime64(last_day))]

    def days(self, name: str, rows: Indices) -> tuple[str, str]:
        """A domain's first and last day, as its dates or else its name show them."""
        if self.dates is not None and len(dates := self.dates[rows][~np.isnat(self.dates[rows])]):
            return str(dates.min().astype("datetime64[D]")), str(dates.max().astype("datetime64[D]"))
        return days_named(name)


def split_domains(
    data: Labelled, cut: Cut, origin: Origin, untested: Container[int] = ()
) -> list[DomainRows]:
    """A domain's test rows depend on its own rows and the seed alone. No copy of one is trained on.

    The parts of the cut at the places `untested` keep the order of their rows, and have no test rows.
    """
    hasher = RowHasher(data.inputs)
    hashes = hasher(data.x)
    labels = label_hashes(data.y, data.classes)
    has_repeats = len(distinct(hashes)) < len(hashes)
    identities = _identities(data, hashes) if has_repeats else hashes
    seed = np.uint64(derive_seed(origin.seed, "split"))
    sides = data.sides.copy()
    is_unique = np.zeros(len(sides), bool)
    orders = []
    fingerprints = []
    for place, (name, rows) in enumerate(cut):
        own = HashedRows(hashes, labels, data.dates).take(rows)
        x = data.x[_as_slice(rows)] if hasher.is_table else data.x[:0]
        chance = hasher.chance_of_repeat(x, own.hashes) if hasher.is_table else 0
        fingerprints.append(fingerprint_of(own, hasher.filled(x) if hasher.is_table else [], chance))
        if place in untested:
            sides[rows[sides[rows] != TEST]] = TRAIN
            orders.append(rows)
            continue
        is_unique[rows] = is_identifying(own.hashes, chance)
        # Copies of a row share a key, and rows that are equal by nature each have their own.
        cases = own.hashes + own.labels
        copies = _told_apart(own.hashes, identities[rows])
        if not is_unique[rows].all():
            copies = np.where(is_unique[rows], copies, cases + mixed(occurrences(cases)))
        keys = mixed(copies + seed)
        if data.groups is not None:
            order = np.lexsort((keys, ~(groups := mixed(data.groups[rows] + seed))))
            keys = groups
        else:
            order = _order(data, rows, keys, origin)
        orders.append(rows := rows[order])
        _draw_sides(name, data, rows, keys[order], sides, origin)
    is_copy = np.zeros(len(sides), bool)
    if has_repeats:
        is_copy = is_unique & np.isin(identities, identities[is_unique & (sides == TEST)])
    if data.groups is not None:
        is_copy |= np.isin(data.groups, data.groups[sides == TEST])
    for place, (_, rows) in enumerate(cut):
        is_copy[rows] &= place not in untested
    if count := np.count_nonzero(is_leak := is_copy & (sides <= VALIDATION)):
        log.info("Left out of training: %s sample(s) that repeat a test sample or its group.", f"{count:,}")
        sides[is_leak] = LEFT_OUT
    domains = [
        replace(
            _domain(name, data, orders[place], sides, place not in untested), fingerprint=fingerprints[place]
        )
        for place, (name, _) in enumerate(cut)
    ]
    if all(domain.is_test_only for domain in domains):
        raise InputError(
            "All this data is named as test data, which is never trained on.\n"
            "Give the training part with it, or rename it."
        )
    return domains


def fingerprint_of(rows: HashedRows, columns: Iterable[int], chance_of_repeat: float) -> Fingerprint:
    """Take hashes of the inputs in these `columns`, and add any dates to them."""
    cells = HashedCells(tuple(map(int, columns)), rows.dates is not None)
    if rows.dates is not None:
        rows = replace(rows, hashes=with_dates(rows.hashes, rows.dates))
        # Each month of a panel has the same inputs, and yet a row of one store and day comes only once.
        chance_of_repeat = min(chance_of_repeat, 1 - len(distinct(rows.hashes)) / len(rows.hashes))
    return Fingerprint.of(rows, cells, chance_of_repeat)


def _as_slice(rows: Indices) -> Indices | slice:
    """Return consecutive rows as a slice, which selects them without a copy."""
    return slice(rows[0], rows[-1] + 1) if len(rows) and (np.diff(rows) == 1).all() else rows


def _identities(data: Labelled, hashes: Hashes) -> Hashes:
    """Return hashes that are equal only for rows that agree in every cell of their file."""
    return hashes if data.other_cells is None else mixed(hashes + data.other_cells())


def _told_apart(hashes: Hashes, identities: Hashes) -> Hashes:
    """Return each row's hash, or its identity if a different row has the same hash."""
    if np.array_equal(hashes, identities):
        return hashes
    shared, counts = np.unique(hashes[np.unique(identities, return_index=True)[1]], return_counts=True)
    return np.where(np.isin(hashes, shared[counts > 1]), identities, hashes)


def _order(data: Labelled, rows: Indices, keys: Hashes, origin: Origin) -> Indices:
    """One whose end is a fair test."""
    has_classes, y = data.y.dtype.kind != "f", data.y[rows]
    if origin.by_time and data.dates is not None and np.ptp(moments := data.dates[rows].view(np.int64)):
        return moments.argsort(kind="stable")  # a row without a date comes first
    is_by_class = has_classes and 0 < np.count_nonzero(np.diff(y)) < len(np.unique(y))
    if origin.by_time and (origin.cut == "chunks" or not is_by_class):
        return np.arange(len(rows))
    keys = np.arange(len(rows), dtype=np.uint64) if origin.by_time else keys  # the end of each class
    # Every stretch of this order has the classes' shares, and a lone sample is trained on.
    places = np.empty(len(rows))
    for members in filter(len, rows_by_code(y if has_classes else np.zeros_like(rows), 0)):
        ordered, ranks = np.unique(keys[members], return_inverse=True)
        places[members] = (ranks + 0.25 + int(ordered[0]) % 2**20 / 2**21) / len(ordered)
    return np.lexsort((keys, places))


def _draw_sides(name: str, data: Labelled, rows: Indices, keys: Hashes, sides: Split, origin: Origin) -> None:
    """Give the FREE `rows` a side. Those with equal `keys` stay together, and the last are for testing."""
    given = set(np.unique(sides[rows]).tolist())
    if given == {TRAIN}:
        sides[rows] = FREE
    elif VALIDATION in given and TEST not in given:
        log.info("The domain '%s' has no test part, so it is tested on its val part.", name)
        sides[rows[sides[rows] == VALIDATION]] = TEST
    is_free = sides[rows] == FREE
    if (sides[rows] == TEST).any():
        sides[rows[is_free]] = TRAIN
        return
    rows = rows[is_free]
    ordered, first, unit = np.unique(keys[is_free], return_index=True, return_inverse=True)
    if data.groups is not None:  # by its key alone, so that a group has one side in all domains
        tested = int(np.count_nonzero(ordered / 2.0**64 < origin.test_share))
    else:
        tested = round(origin.test_share * len(first))
    trained = max(1, len(first) - max(1, tested))
    if origin.by_time and data.dates is not None and data.groups is None:
        trained = _between_moments(data.dates[rows[np.sort(first)]], trained)
    sides[rows] = np.where(first.argsort().argsort() < trained, TRAIN, TEST)[unit]


def _between_moments(dates: Dates, place: int) -> int:
    """Near `place`, one that does not part rows of the same date, if there is any."""
    changes = np.flatnonzero(dates[1:] > dates[:-1]) + 1
    near = changes[np.abs(changes - place) <= (len(dates) - place) / 2]
    return int(near[np.abs(near - place).argmin()]) if len(near) else place


def _domain(name: str, data: Labelled, rows: Indices, sides: Split, needs_test: bool) -> DomainRows:
    train, validation, test, left_out = (
        rows[sides[rows] == side] for side in (TRAIN, VALIDATION, TEST, LEFT_OUT)
    )
    is_test_only = bool(np.isin(data.sides[rows], (VALIDATION, TEST)).all())
    if is_test_only:
        validation = validation[:0]
    elif not len(train) or (needs_test and not len(test)):
        unit = "sample" if data.groups is None else "group"
        raise InputError(
            f"The domain '{name}' needs a {unit} to train on and a different one to test on. "
            f"Of its {len(rows):,} new sample(s), {len(train):,} can be trained on "
            f"and {len(test):,} tested on."
        )
    return DomainRows(
        name,
        data.rows(np.concatenate([train, validation])),
        data.rows(test),
        len(validation),
        (data.x[left_out], data.y[left_out]),
        is_split_given=bool(
            len(test) and (data.sides[test] != FREE).all() and (data.sides[test] != TRAIN).all()
        ),
        days=data.days(name, rows),
    )


def has_groups_to_split(groups: Hashes, cut: Cut) -> bool:
    """Tell whether each domain has enough groups for a fifth of them to be tested on."""
    return all(len(distinct(groups[rows])) >= MIN_GROUPS for _, rows in cut)


def rows_by_code(codes: NDArray[np.integer], count: int) -> list[Indices]:
    """For each code below `count`, the rows that have it, in order."""
    return np.split(codes.argsort(kind="stable"), np.bincount(codes, minlength=count).cumsum()[:-1])


def all_rows(cut: Sequence[tuple[str, Indices]]) -> Indices:
    return np.concatenate([rows for _, rows in cut])


def _slabs(x: NDArray[Any], rows: Indices) -> Iterator[NDArray[Any]]:
    size = max(1, SLAB_BYTES // x[0].nbytes)
    for start in range(0, len(rows), size):
        yield x[rows[start : start + size]]
