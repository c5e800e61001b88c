"""Which rows of a table belong to one person, so that the limits on rare values count people and not rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import Inputs
from cltool.data.own.hashing import Hashes, distinct, hash_of_columns
from cltool.data.repeated_records import SAMPLED_ROWS, Codes, Columns, RecordSearch, codes_of

MAX_SHARE_OF_ROWS = 0.05
MAX_TIMES_AVERAGE = 10
MAX_PLAIN_NUMBER = 9
"""A record of small whole numbers is no person's if it is on over a twentieth of all rows, and on ten times
as many as the average one. It is a default, such as no visit and no spending. None of this was tuned."""


@dataclass(frozen=True)
class RepeatedRecord:
    """Some columns whose values repeat together on each person's rows."""

    columns: Codes
    owners: Codes
    """For each row, a number that is equal for the rows of one person."""


@dataclass(frozen=True)
class People:
    """The people behind some rows. Where nothing is known of them, each row counts as one."""

    records: Sequence[RepeatedRecord] = field(default_factory=list)
    named: Codes | None = None
    """Each row's person, if a column names them. They are then counted in every column."""

    @classmethod
    def find(
        cls, x: NDArray[Any], inputs: Inputs, names: Hashes | None = None, time: str | None = None
    ) -> Self:
        """Find the people in the rows `x`. Any `names` tell each row's person, and `time` is their date."""
        sample = np.random.default_rng(0).permutation(len(x))[:SAMPLED_ROWS]
        found = record_columns(x[sample], inputs, time)
        people = cls.with_records(
            inputs, {columns: record_hashes(x, inputs, columns) for columns in found}, names
        )
        if people.named is None or inputs.kind != "table":
            return people
        own = RecordSearch.of(x[sample], inputs).same_within(people.named[sample])
        named = [RepeatedRecord(_with_related(own, inputs), people.named)] if own else []
        return replace(people, records=[*named, *people.records])

    @classmethod
    def with_records(cls, inputs: Inputs, hashes: dict[Columns, Hashes], names: Hashes | None) -> Self:
        """Take each record as its columns and its `record_hashes`."""
        records = [
            RepeatedRecord(_with_related(own, inputs), _owners(hashes[own]))
            for own in hashes
            if len(distinct(hashes[own])) < len(hashes[own])
        ]
        repeating = [record for record in records if count_of(record.owners) < len(record.owners)]
        return cls(repeating, None if names is None else codes_of(names))

    def take(self, which: NDArray[Any] | slice) -> Self:
        records = [replace(record, owners=record.owners[which]) for record in self.records]
        return type(self)(records, None if self.named is None else self.named[which])

    def under(self, places: Codes) -> Self:
        """Return the people of the same rows, with each column at its new place. At -1 it is gone."""
        moved = [replace(record, columns=places[record.columns]) for record in self.records]
        return replace(self, records=[replace(own, columns=own.columns[own.columns >= 0]) for own in moved])

    def followed_by_strangers(self, count: int) -> Self:
        """Add so many rows, each of a person of its own."""

        def longer(owners: Codes) -> Codes:
            return np.append(owners, owners.max() + 1 + np.arange(count))

        records = [replace(record, owners=longer(record.owners)) for record in self.records]
        return type(self)(records, None if self.named is None else longer(self.named))

    def owners(self, column: int | None = None) -> list[Codes]:
        """Return each way to tell whose a row's value is, in one column or in any."""
        found = [own.owners for own in self.records if column is None or column in own.columns]
        return found if self.named is None else [self.named, *found]

    def are_too_few(self, values: NDArray[Any], column: int | None, limit: int) -> NDArray[np.bool_]:
        """Tell for each row whether too few people have its value, where a rule asks for `limit` of them."""
        is_rare = np.zeros(len(values), bool)
        for owners in self.owners(column):
            is_rare |= people_with(codes_of(values), owners) < people_needed(limit, owners)
        return is_rare

    def once_each(self, values: NDArray[Any], column: int | None) -> NDArray[Any]:
        """Return the values without those that repeat an earlier one of the same person."""
        candidates = (values[first_rows(codes_of(values), owners)] for owners in self.owners(column))
        return min(candidates, key=len, default=values)


def record_columns(sample: NDArray[Any], inputs: Inputs, time: str | None) -> list[Columns]:
    """Return the columns of each record. Whole rows are one too, unless rows are often equal by chance."""
    if inputs.kind not in ("table", "features"):
        return []
    search = RecordSearch.of(sample, inputs, time)
    whole_rows = [tuple(range(sample.shape[1]))] if search.are_rows_unique else []
    return list(dict.fromkeys([*search.records(), *whole_rows]))


def record_hashes(x: NDArray[Any], inputs: Inputs, columns: Columns) -> Hashes:
    """Hash each row's values in these columns. A hash is odd if all its numbers are small and whole."""
    is_category = inputs.is_category or [False] * x.shape[1]
    plain = np.arange(len(x))
    for column in columns:
        if not is_category[column]:
            values = x[plain, column]
            plain = plain[~((np.abs(values) > MAX_PLAIN_NUMBER) | (np.floor(values) < values))]
    hashes = hash_of_columns(x, columns) << np.uint64(1)
    hashes[plain] += np.uint64(1)
    return hashes


def count_of(owners: Codes) -> int:
    return int(np.count_nonzero(np.bincount(owners)))


def people_needed(limit: int, owners: Codes) -> int:
    """Return how many people must share a value.

    A quarter of them is enough, so that a table of six machines keeps what two of them have. One never is.
    """
    return min(limit, max(2, count_of(owners) // 4))


def people_with(codes: Codes, owners: Codes) -> Codes:
    """Count, for each row, the people who have its code."""
    return np.bincount(codes[first_rows(codes, owners)])[codes]


def first_rows(codes: Codes, owners: Codes) -> Codes:
    """Return one row for each pair of a code and a person."""
    return np.unique(codes * (owners.max(initial=0) + 1) + owners, return_index=True)[1]


def _owners(hashes: Hashes) -> Codes:
    """Number the records. Each row of a default record gets a number of its own."""
    owners = codes_of(hashes)
    counts = np.bincount(owners)
    is_default = counts[owners] > max(MAX_SHARE_OF_ROWS * len(owners), MAX_TIMES_AVERAGE * counts.mean())
    is_default &= hashes % 2 == 1
    owners[is_default] = len(counts) + np.arange(np.count_nonzero(is_default))
    return owners


def _with_related(found: Columns, inputs: Inputs) -> Codes:
    """Add the other parts of each date among the `found` columns, and the other features of an encoder."""
    calendars = {n: column.calendar for n, column in enumerate(inputs.columns or ()) if column.calendar}
    dates = {calendars[index].of for index in found if index in calendars}
    parts = [index for index, calendar in calendars.items() if dates.issuperset(calendar.sources)]
    first_feature = len(inputs.columns or ())
    features = range(first_feature, inputs.shape[0]) if first_feature in found else ()
    return np.unique([*found, *parts, *features]).astype(np.intp)
