"""Find which rows of a table belong to one person, so that the privacy limits can count people."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import Inputs
from cltool.data.own.hashing import Hashes, distinct, hash_of_columns
from cltool.data.personal_columns import is_attribute_of_people
from cltool.data.repeated_records import SAMPLED_ROWS, Codes, Columns, RecordSearch, codes_of, is_record_alone

MAX_SHARE_OF_ROWS = 0.05
MAX_TIMES_AVERAGE = 10
MAX_SMALL_NUMBER = 9
"""A repeated record is a default, such as no visits and no spending, rather than one person's data if all its
numbers are whole and at most MAX_SMALL_NUMBER, and it is on over MAX_SHARE_OF_ROWS of the rows and on
MAX_TIMES_AVERAGE times as many as the average record. None of the three was tuned."""


@dataclass(frozen=True)
class RepeatedRecord:
    """Hold a set of columns, such as birth year and salary, whose values repeat on each person's rows."""

    columns: Codes
    owners: Codes
    """Each row has a number here, which is equal for all rows of one person."""

    def has_attribute_of_people(self, inputs: Inputs) -> bool:
        """Tell whether a header such as `age` shows that the record describes people, and not stores."""
        own = (column for index, column in enumerate(inputs.columns or ()) if index in self.columns)
        return any(is_attribute_of_people(each.calendar.of if each.calendar else each.name) for each in own)


@dataclass(frozen=True)
class People:
    """Hold which of a table's rows belong to the same person. If that is unknown, each row is one person."""

    records: Sequence[RepeatedRecord] = field(default_factory=list)
    named: Codes | None = None
    """If a column identifies people, this is each row's person as a code. It applies to every column."""

    @classmethod
    def find(
        cls, x: NDArray[Any], inputs: Inputs, names: Hashes | None = None, time: str | None = None
    ) -> Self:
        """Find which rows of `x` belong to one person, from columns whose values repeat together.

        `names` holds a hash of each row's person if a column identifies them, and `time` names the column of
        the rows' dates.
        """
        sample = np.random.default_rng(0).permutation(len(x))[:SAMPLED_ROWS]
        found = record_columns(x[sample], inputs, time)
        if names is None and inputs.kind == "table":
            searched = RecordSearch.of(x[sample], inputs, time).columns
            found += _records_of_one_column(x, searched, found)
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
        """Build an instance from known records. `hashes` maps each one's columns to its `record_hashes`."""
        records = [
            RepeatedRecord(_with_related(own, inputs), _owners(hashes[own]))
            for own in hashes
            if len(distinct(hashes[own])) < len(hashes[own])
        ]
        repeating = [record for record in records if count_of(record.owners) < len(record.owners)]
        return cls(repeating, None if names is None else codes_of(names))

    def take(self, which: NDArray[Any] | slice) -> Self:
        """Return the people of the selected rows."""
        records = [replace(record, owners=record.owners[which]) for record in self.records]
        return type(self)(records, None if self.named is None else self.named[which])

    def under(self, new_indices: Codes) -> Self:
        """Return the same people after the columns are reordered.

        The argument holds each column's new index, or -1 if the column is removed.
        """
        moved = [replace(record, columns=new_indices[record.columns]) for record in self.records]
        return replace(self, records=[replace(own, columns=own.columns[own.columns >= 0]) for own in moved])

    def with_new_people(self, count: int) -> Self:
        """Return the people after `count` rows are appended, each of which belongs to a new person."""

        def longer(owners: Codes) -> Codes:
            return np.append(owners, owners.max() + 1 + np.arange(count))

        records = [replace(record, owners=longer(record.owners)) for record in self.records]
        return type(self)(records, None if self.named is None else longer(self.named))

    def owners(self, column: int | None = None) -> list[Codes]:
        """Return the known assignments of rows to people that apply to a column, or all if it is None."""
        found = [own.owners for own in self.records if column is None or column in own.columns]
        return found if self.named is None else [self.named, *found]

    def are_too_few(self, values: NDArray[Any], column: int | None, limit: int) -> NDArray[np.bool_]:
        """Tell for each row whether fewer than `limit` people share its value in a column.

        The limit is lower in a table of few people; see `people_needed`.
        """
        is_rare = np.zeros(len(values), bool)
        for owners in self.owners(column):
            is_rare |= people_with(codes_of(values), owners) < people_needed(limit, owners)
        return is_rare

    def once_each(self, values: NDArray[Any], column: int | None) -> NDArray[Any]:
        """Return a column's values with each value counted only once for each person."""
        candidates = (values[first_rows(codes_of(values), owners)] for owners in self.owners(column))
        return min(candidates, key=len, default=values)


def record_columns(sample: NDArray[Any], inputs: Inputs, time: str | None) -> list[Columns]:
    """Return the column indices of each repeated record that is found in a sample of rows.

    All columns together also count as a record, unless rows are often equal by chance.
    """
    if inputs.kind not in ("table", "features"):
        return []
    search = RecordSearch.of(sample, inputs, time)
    whole_rows = [tuple(range(sample.shape[1]))] if search.are_rows_unique else []
    return list(dict.fromkeys([*search.records(), *whole_rows]))


def _records_of_one_column(x: NDArray[Any], candidates: Codes, found: list[Columns]) -> list[Columns]:
    """Return a record for each candidate column that is one by itself, unless a `found` record has it."""
    in_records = {column for record in found if len(record) < x.shape[1] for column in record}
    others = sorted(set(candidates.tolist()) - in_records)
    return [(column,) for column in others if is_record_alone(x[:, column])]


def record_hashes(x: NDArray[Any], inputs: Inputs, columns: Columns) -> Hashes:
    """Hash each row's values in these columns.

    The lowest bit is set if all its numbers are small integers.
    """
    is_category = inputs.is_category or [False] * x.shape[1]
    small_rows = np.arange(len(x))
    for column in columns:
        if not is_category[column]:
            values = x[small_rows, column]
            small_rows = small_rows[~((np.abs(values) > MAX_SMALL_NUMBER) | (np.floor(values) < values))]
    hashes = hash_of_columns(x, columns) << np.uint64(1)
    hashes[small_rows] += np.uint64(1)
    return hashes


def count_of(owners: Codes) -> int:
    """Return how many distinct values an array of non-negative codes has."""
    return int(np.count_nonzero(np.bincount(owners)))


def people_needed(limit: int, owners: Codes) -> int:
    """Return how many people must share a value for it to be stored: `limit`, or fewer in a small group.

    A quarter of all people is enough, so that a table of six machines keeps what two of them share. One
    person is never enough.
    """
    return min(limit, max(2, count_of(owners) // 4))


def people_with(codes: Codes, owners: Codes) -> Codes:
    """Return, for each row, the number of distinct people who have that row's code."""
    return np.bincount(codes[first_rows(codes, owners)])[codes]


def first_rows(codes: Codes, owners: Codes) -> Codes:
    """Return the index of the first row of each distinct pair of a code and a person."""
    return np.unique(codes * (owners.max(initial=0) + 1) + owners, return_index=True)[1]


def _owners(hashes: Hashes) -> Codes:
    """Give rows with the same record hash the same person code.

    Rows with a very common default record, such as all zeros, each count as a separate person.
    """
    owners = codes_of(hashes)
    counts = np.bincount(owners)
    is_default = counts[owners] > max(MAX_SHARE_OF_ROWS * len(owners), MAX_TIMES_AVERAGE * counts.mean())
    is_default &= hashes % 2 == 1
    owners[is_default] = len(counts) + np.arange(np.count_nonzero(is_default))
    return owners


def _with_related(found: Columns, inputs: Inputs) -> Codes:
    """Extend a record's column indices by the columns that reveal the same data.

    Those are the other inputs computed from the same date, and the other features of an encoder.
    """
    calendars = {n: column.calendar for n, column in enumerate(inputs.columns or ()) if column.calendar}
    dates = {calendars[index].of for index in found if index in calendars}
    parts = [index for index, calendar in calendars.items() if dates.issuperset(calendar.sources)]
    first_feature = len(inputs.columns or ())
    features = range(first_feature, inputs.shape[0]) if first_feature in found else ()
    return np.unique([*found, *parts, *features]).astype(np.intp)
