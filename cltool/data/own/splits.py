"""Split each domain of a user's data into training and test rows, wherever the user has not done so."""

import logging
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.arrangement import indices_of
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
from cltool.data.stream_data import CHUNK_BYTES, ChunkedRows, DomainRows
from cltool.errors import InputError
from cltool.seeds import derive_seed

log = logging.getLogger(__name__)

Indices = NDArray[np.intp]
Cut = list[tuple[str, Indices]]
"""A cut lists the domains in order, each as its name and the indices of its rows."""
Dates = NDArray[np.datetime64]

MIN_GROUPS = 5
"""With this many groups in a domain, the default test share of one fifth is at least one group."""


@dataclass(frozen=True)
class Labelled:
    """Hold a user's labelled samples, with the dates, groups and given sides that decide their split."""

    x: NDArray[Any]
    y: NDArray[Any]
    """These are numeric targets, or indices into `classes`."""
    inputs: Inputs
    classes: list[str]
    sides: Split
    """This is each row's side of the split as the user gave it, or FREE where the user gave none."""
    dates: Dates | None = None
    groups: Hashes | None = None
    weights: NDArray[np.float32] | None = None
    keys: Mapping[str, Hashes] = field(default_factory=dict)
    key_columns: KeyColumns = field(default_factory=KeyColumns)
    other_cells: Callable[[], Hashes] | None = None
    """This function hashes each row's cells that are not inputs, such as its label, date or dropped columns.
    """

    def rows(self, which: Indices) -> ChunkedRows:
        weights = None if self.weights is None else self.weights[which]
        keys = np.stack([own[which] for own in self.keys.values()], axis=1) if self.keys else None
        return ChunkedRows(self.y[which], _chunks(self.x, which), weights, keys)

    def hold_out(self, cut: Cut, names: Sequence[str]) -> None:
        """Assign all rows of the domains with these names to the test set."""
        for index in indices_of(names, [name for name, _ in cut]):
            self.sides[cut[index][1]] = TEST

    def dated_within(self, rows: Indices, first_day: str, last_day: str) -> Indices:
        """Return those of the `rows` whose dates lie from `first_day` to `last_day`, both included."""
        assert self.dates is not None
        days = self.dates[rows].astype("datetime64[D]")
        return rows[(days >= np.datetime64(first_day)) & (days <= np.datetime64(last_day))]

    def days(self, name: str, rows: Indices) -> tuple[str, str]:
        """Return a domain's first and last day, from its rows' dates or else from its name."""
        if self.dates is not None and len(dates := self.dates[rows][~np.isnat(self.dates[rows])]):
            return str(dates.min().astype("datetime64[D]")), str(dates.max().astype("datetime64[D]"))
        return days_named(name)


def split_domains(
    data: Labelled, cut: Cut, origin: Origin, untested: Container[int] = ()
) -> list[DomainRows]:
    """Split each domain of `cut` into training and test rows, and compute its fingerprint.

    The test rows depend only on the domain's own rows and the seed. Training rows that copy a test row or
    share its group are left out. The domains at the indices `untested` keep their order and get no test rows.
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
    for index, (name, rows) in enumerate(cut):
        own = HashedRows(hashes, labels, data.dates).take(rows)
        x = data.x[_as_slice(rows)] if hasher.is_table else data.x[:0]
        chance = hasher.chance_of_repeat(x, own.hashes) if hasher.is_table else 0
        fingerprints.append(fingerprint_of(own, hasher.filled(x) if hasher.is_table else [], chance))
        if index in untested:
            sides[rows[sides[rows] == FREE]] = TRAIN
            orders.append(rows)
            continue
        is_unique[rows] = is_identifying(own.hashes, chance)
        # Copies of a row share a key, whereas rows that are equal by chance each get their own.
        cases = own.hashes + own.labels
        copies = _copy_keys(own.hashes, identities[rows])
        if not is_unique[rows].all():
            copies = np.where(is_unique[rows], copies, cases + mixed(occurrences(cases)))
        keys = mixed(copies + seed)
        if data.groups is not None:
            groups = mixed(data.groups[rows] + seed)
            order = np.lexsort((keys, ~groups))
            keys = groups
        else:
            order = _order(data, rows, keys, origin)
        rows = rows[order]
        orders.append(rows)
        _draw_sides(name, data, rows, keys[order], sides, origin)
    is_copy = np.zeros(len(sides), bool)
    if has_repeats:
        is_copy = is_unique & np.isin(identities, identities[is_unique & (sides == TEST)])
    if data.groups is not None:
        is_copy |= np.isin(data.groups, data.groups[sides == TEST])
    for index, (_, rows) in enumerate(cut):
        is_copy[rows] &= index not in untested
    is_leak = is_copy & (sides <= VALIDATION)
    if count := np.count_nonzero(is_leak):
        log.info(
            "Left out of training: %s sample(s) that repeat a test sample or share its group, and so would "
            "inflate the score.",
            f"{count:,}",
        )
        sides[is_leak] = LEFT_OUT
    domains = [
        replace(
            _domain(name, data, orders[index], sides, index not in untested), fingerprint=fingerprints[index]
        )
        for index, (name, _) in enumerate(cut)
    ]
    if all(domain.is_test_only for domain in domains):
        raise InputError(
            "All of this data is marked as test data, by its names or its split column, and test data is "
            "never trained on.\nGive training data with it, or rename it."
        )
    return domains


def fingerprint_of(rows: HashedRows, columns: Iterable[int], chance_of_repeat: float) -> Fingerprint:
    """Return the fingerprint of rows that were hashed over these `columns`, mixing in their dates if any."""
    cells = HashedCells(tuple(map(int, columns)), rows.dates is not None)
    if rows.dates is not None:
        rows = replace(rows, hashes=with_dates(rows.hashes, rows.dates))
        # Each month of a panel has the same inputs, but with its date a store's row occurs only once.
        chance_of_repeat = min(chance_of_repeat, 1 - len(distinct(rows.hashes)) / len(rows.hashes))
    return Fingerprint.of(rows, cells, chance_of_repeat)


def _as_slice(rows: Indices) -> Indices | slice:
    """Return consecutive rows as a slice, which selects them without a copy."""
    return slice(rows[0], rows[-1] + 1) if len(rows) and (np.diff(rows) == 1).all() else rows


def _identities(data: Labelled, hashes: Hashes) -> Hashes:
    """Return hashes that are equal only for rows that agree in every cell, whether it is an input or not."""
    return hashes if data.other_cells is None else mixed(hashes + data.other_cells())


def _copy_keys(hashes: Hashes, identities: Hashes) -> Hashes:
    """Return a key that only copies of a row share.

    It is the hash of the row's inputs or, where different rows have the same inputs, the hash of all its
    cells from `identities`.
    """
    if np.array_equal(hashes, identities):
        return hashes
    shared, counts = np.unique(hashes[np.unique(identities, return_index=True)[1]], return_counts=True)
    return np.where(np.isin(hashes, shared[counts > 1]), identities, hashes)


def _order(data: Labelled, rows: Indices, keys: Hashes, origin: Origin) -> Indices:
    """Return an order of a domain's rows in which the last rows make a fair test set.

    It is by time if the stream is split by time, and otherwise a shuffle stratified by class.
    """
    has_classes = data.y.dtype.kind != "f"
    y = data.y[rows]
    if origin.by_time and data.dates is not None and np.ptp(times := data.dates[rows].view(np.int64)):
        return times.argsort(kind="stable")  # a row without a date comes first
    is_by_class = has_classes and 0 < np.count_nonzero(np.diff(y)) < len(np.unique(y))
    if origin.by_time and (origin.cut == "chunks" or not is_by_class):
        return np.arange(len(rows))
    # Rows that are sorted by class are split by time within each class.
    keys = np.arange(len(rows), dtype=np.uint64) if origin.by_time else keys
    # Every range of this order keeps the class proportions, and a class's only sample is trained on.
    quantiles = np.empty(len(rows))
    for members in filter(len, rows_by_code(y if has_classes else np.zeros_like(rows), 0)):
        ordered, ranks = np.unique(keys[members], return_inverse=True)
        # A shift between 0.25 and 0.75, taken from a hash, breaks ties between classes of equal size.
        shift = int(ordered[0]) % 2**20 / 2**21
        quantiles[members] = (ranks + 0.25 + shift) / len(ordered)
    return np.lexsort((keys, quantiles))


def _draw_sides(name: str, data: Labelled, rows: Indices, keys: Hashes, sides: Split, origin: Origin) -> None:
    """Assign a domain's unassigned rows to training or testing, by writing into `sides`.

    Rows with equal `keys` stay on one side, and the last rows become the test set.
    """
    given = set(np.unique(sides[rows]).tolist())
    if given == {TRAIN}:
        sides[rows] = FREE
    elif VALIDATION in given and TEST not in given:
        log.info("The domain '%s' has no test rows, so it is tested on its validation rows.", name)
        sides[rows[sides[rows] == VALIDATION]] = TEST
    is_free = sides[rows] == FREE
    if (sides[rows] == TEST).any():
        sides[rows[is_free]] = TRAIN
        return
    rows = rows[is_free]
    ordered, first, unit = np.unique(keys[is_free], return_index=True, return_inverse=True)
    # A group's side depends on its key alone, so that it is the same in all domains.
    if data.groups is not None:
        tested = int(np.count_nonzero(ordered / 2.0**64 < origin.test_share))
    else:
        tested = round(origin.test_share * len(first))
    trained = max(1, len(first) - max(1, tested))
    if origin.by_time and data.dates is not None and data.groups is None:
        trained = _nearest_date_boundary(data.dates[rows[np.sort(first)]], trained)
    sides[rows] = np.where(first.argsort().argsort() < trained, TRAIN, TEST)[unit]


def _nearest_date_boundary(dates: Dates, index: int) -> int:
    """Move a split point to the nearest change of date, if one is close, so that no date is on both sides."""
    changes = np.flatnonzero(dates[1:] > dates[:-1]) + 1
    near = changes[np.abs(changes - index) <= (len(dates) - index) / 2]
    return int(near[np.abs(near - index).argmin()]) if len(near) else index


def _domain(name: str, data: Labelled, rows: Indices, sides: Split, needs_test: bool) -> DomainRows:
    """Collect one domain's rows by their sides. Raise an InputError if a side that it needs is empty."""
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
            f"and {len(test):,} tested on. Give it more data, or cut the data into fewer domains."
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
    """Tell whether every domain has enough groups for whole groups to be held out for testing."""
    return all(len(distinct(groups[rows])) >= MIN_GROUPS for _, rows in cut)


def rows_by_code(codes: NDArray[np.integer], count: int) -> list[Indices]:
    """Return the indices of the rows that have each code, for at least the codes from 0 to `count` - 1."""
    return np.split(codes.argsort(kind="stable"), np.bincount(codes, minlength=count).cumsum()[:-1])


def all_rows(cut: Sequence[tuple[str, Indices]]) -> Indices:
    """Return the indices of the rows of all domains in a cut, domain by domain."""
    return np.concatenate([rows for _, rows in cut])


def _chunks(x: NDArray[Any], rows: Indices) -> Iterator[NDArray[Any]]:
    size = max(1, CHUNK_BYTES // x[0].nbytes)
    for start in range(0, len(rows), size):
        yield x[rows[start : start + size]]
