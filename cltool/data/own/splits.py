"""Dividing the domains of a user's data into training and test rows, as far as the user has not."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.arrangement import places_of
from cltool.data.manifest import Inputs, Origin
from cltool.data.own.hashing import Hashes, RowHasher, is_identifying, label_hashes, mixed
from cltool.data.own.periods import days_named
from cltool.data.own.sides import FREE, LEFT_OUT, TEST, TRAIN, VALIDATION, Split
from cltool.data.stream_data import SLAB_BYTES, DomainRows, Rows
from cltool.errors import InputError
from cltool.seeds import derive_seed

log = logging.getLogger(__name__)

Indices = NDArray[np.intp]
Cut = list[tuple[str, Indices]]
"""The names and rows of the domains, in order."""
Dates = NDArray[np.datetime64]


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

    def rows(self, which: Indices) -> Rows:
        weights = None if self.weights is None else self.weights[which]
        return Rows(self.y[which], _slabs(self.x, which), weights)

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


def split_domains(data: Labelled, cut: Cut, origin: Origin) -> list[DomainRows]:
    """A domain's test rows depend on its own rows and the seed alone. No copy of one is trained on."""
    hasher, sides, seed = (
        RowHasher(data.inputs),
        data.sides.copy(),
        np.uint64(derive_seed(origin.seed, "split")),
    )
    hashes, labels = hasher(data.x), label_hashes(data.y, data.classes)
    is_unique, orders = np.zeros(len(sides), bool), []
    for name, rows in cut:
        chance = hasher.chance_of_repeat(data.x[rows], hashes[rows]) if hasher.is_table else 0
        is_unique[rows] = is_identifying(hashes[rows], chance)
        # Copies of a row share a key, and rows that are equal by nature each have their own.
        cases = hashes[rows] + labels[rows]
        keys = mixed(np.where(is_unique[rows], hashes[rows], cases + mixed(_occurrences(cases))) + seed)
        if data.groups is not None:
            order = np.lexsort((keys, ~(groups := mixed(data.groups[rows] + seed))))
            keys = groups
        else:
            order = _order(data, rows, keys, origin)
        orders.append(rows := rows[order])
        _draw_sides(name, data, rows, keys[order], sides, origin)
    is_copy = is_unique & np.isin(hashes, hashes[is_unique & (sides == TEST)])
    if data.groups is not None:
        is_copy |= np.isin(data.groups, data.groups[sides == TEST])
    if count := np.count_nonzero(is_leak := is_copy & (sides <= VALIDATION)):
        log.info("Left out of training: %s sample(s) that repeat a test sample or its group.", f"{count:,}")
        sides[is_leak] = LEFT_OUT
    domains = [_domain(name, data, rows, sides) for (name, _), rows in zip(cut, orders, strict=True)]
    if all(domain.is_test_only for domain in domains):
        raise InputError(
            "All this data is named as test data, which is never trained on.\n"
            "Give the training part with it, or rename it."
        )
    return sorted(domains, key=lambda domain: domain.is_test_only)


def _occurrences(values: Hashes) -> Hashes:
    """How many equal values stand before each."""
    order, counts = values.argsort(kind="stable"), np.empty(len(values), np.uint64)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts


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
        distinct, ranks = np.unique(keys[members], return_inverse=True)
        places[members] = (ranks + 0.25 + int(distinct[0]) % 2**20 / 2**21) / len(distinct)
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
    distinct, first, unit = np.unique(keys[is_free], return_index=True, return_inverse=True)
    if data.groups is not None:  # by its key alone, so that a group has one side in all domains
        tested = int(np.count_nonzero(distinct / 2.0**64 < origin.test_share))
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


def _domain(name: str, data: Labelled, rows: Indices, sides: Split) -> DomainRows:
    train, validation, test, left_out = (
        rows[sides[rows] == side] for side in (TRAIN, VALIDATION, TEST, LEFT_OUT)
    )
    is_test_only = bool(np.isin(data.sides[rows], (VALIDATION, TEST)).all())
    if is_test_only:
        validation = validation[:0]
    elif not len(train) or not len(test):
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
        is_split_given=bool((data.sides[test] != FREE).all() and (data.sides[test] != TRAIN).all()),
        days=data.days(name, rows),
    )


def rows_by_code(codes: NDArray[np.integer], count: int) -> list[Indices]:
    """For each code below `count`, the rows that have it, in order."""
    return np.split(codes.argsort(kind="stable"), np.bincount(codes, minlength=count).cumsum()[:-1])


def all_rows(cut: Sequence[tuple[str, Indices]]) -> Indices:
    return np.concatenate([rows for _, rows in cut])


def _slabs(x: NDArray[Any], rows: Indices) -> Iterator[NDArray[Any]]:
    size = max(1, SLAB_BYTES // x[0].nbytes)
    for start in range(0, len(rows), size):
        yield x[rows[start : start + size]]
