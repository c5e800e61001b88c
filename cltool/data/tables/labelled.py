"""Read all labelled rows of some tables into memory."""

import logging
import re
from collections.abc import Container, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cltool.data.manifest import Column, ColumnKind, ColumnSchema
from cltool.data.names import Vocabulary
from cltool.data.own.hashing import Hashes, as_people, distinct, label_hashes, mixed, name_hashes
from cltool.data.own.paths import lineage
from cltool.data.own.sides import Split, named_parts, side_named
from cltool.data.own.splits import Dates, Indices, Labelled
from cltool.data.personal_columns import EMAILS, PERSONAL, has_personal_header
from cltool.data.provenance import KeyColumns
from cltool.data.tables.calendars import calendar_columns
from cltool.data.tables.cell_hashes import cell_hashes
from cltool.data.tables.cells import Cells
from cltool.data.tables.dates import read_dates
from cltool.data.tables.files import InputTable
from cltool.data.tables.rows import RowReader, codes
from cltool.data.tables.schema import NEVER_REPEATS, ROW_ID
from cltool.data.texts import values_of, with_texts
from cltool.errors import InputError

log = logging.getLogger(__name__)

UNREADABLE_DATES = "holds dates whose form is unclear"
IDENTIFYING = (EMAILS, PERSONAL, ROW_ID, NEVER_REPEATS)
BIRTH = re.compile(r"(?i)birth|born|\bdob\b|geburt|naissance")
MAX_MISSING_DATES = 0.1
"""A date column can order the rows only if under this share of its dates is missing. This was not tuned."""
MAX_COARSENESS = 10
"""A date column cannot order the rows if another has over this many times its distinct dates. This was not
tuned."""


class LabelledRows:
    """Hold all rows of some tables in memory, parsed into inputs, labels, dates and identifying columns."""

    def __init__(
        self,
        tables: Sequence[InputTable],
        reader: RowReader,
        required_dates: str | None,
        new_dates: Container[str],
        only_parts: Container[str] | None = None,
        unused: Sequence[ColumnSchema] = (),
    ) -> None:
        """Read the tables with `reader`, and compute date inputs from the columns named in `new_dates`.

        If `only_parts` is given, only the date inputs with those names are added. Every row must have a date
        in the column `required_dates`. The `unused` columns are read only to tell rows apart.
        """
        self.tables = tables
        self.reader = reader
        self.unused = unused
        group = [column for column in reader.keys if column.kind == "group"]
        self.identifying = [*group, *(column for column in unused if column.note in IDENTIFYING)]
        parts = [list(reader.read(table, [column.name for column in [*group, *unused]])) for table in tables]
        reader.require_rows(tables[0].path)
        self.lengths = [sum(len(chunk.x) for chunk in part) for part in parts]
        chunks = [chunk for part in parts for chunk in part]
        self._keys_by_file = [[chunk.keys for chunk in part] for part in parts]
        self._copied = [(len(chunk.x), chunk.copied) for chunk in chunks]
        self.dates: dict[str, Dates] = {}
        self.date_formats: dict[str, str | None] = {}
        for column in reader.dates:
            cells = [chunk.dates[column.name] for chunk in chunks]
            self._read_dates(column, cells, column.name == required_dates, column.name in new_dates)
        time_first = sorted(self.dates, key=lambda name: name != required_dates)
        for part in calendar_columns(time_first, new_dates):
            if only_parts is None or part.name in only_parts:
                reader.columns.setdefault(part.name, part)
        width = values_of(chunks[0].x).shape[1]
        self.values = np.full((reader.rows, len(reader.columns)), np.nan, np.float32)
        np.concatenate([values_of(chunk.x) for chunk in chunks], out=self.values[:, :width])
        reader.fill_calendars(self.values, self.dates)
        self.x = self.values
        if reader.texts:
            self.x = with_texts(self.values, np.concatenate([chunk.x["texts"] for chunk in chunks]))
            self.values = values_of(self.x)

    def _read_dates(self, column: ColumnSchema, cells: list[Cells], is_required: bool, is_new: bool) -> None:
        """Parse a date column of all files together, since one file can reveal another's format."""
        where = str(self.tables[0].path) if len(self.tables) == 1 else "the sources together"
        try:
            self.dates[column.name], self.date_formats[column.name] = read_dates(
                cells, where, self.reader.dialect.date_format, column.date_format, is_required
            )
        except InputError as error:
            if is_required or not is_new:
                raise
            log.warning(
                "The column '%s' is left out, because its dates cannot be read. %s", column.name, error
            )

    def key(self, kind: ColumnKind) -> ColumnSchema | None:
        """Return the schema of the column that has this role, such as "label" or "domain", or None."""
        return next((column for column in self.reader.keys if column.kind == kind), None)

    def cells(self, kind: ColumnKind) -> list[Cells]:
        """Return the cells of the column that has this role, as one array for each chunk of rows."""
        return [keys[kind] for file in self._keys_by_file for keys in file]

    def codes_in(self, column: ColumnSchema, names: Vocabulary) -> Indices:
        """Return each row's code in a column such as the domain, and add its new values to `names`."""
        parts = [
            codes(keys[column.kind], names, column, continues_file=number > 0)
            for file in self._keys_by_file
            for number, keys in enumerate(file)
        ]
        return np.concatenate(parts).astype(np.intp)

    def coded(self, column: ColumnSchema, merge_spellings: bool = True) -> tuple[Indices, list[str]]:
        """Return each row's code in a column such as the label or the group, and the name of each code."""
        names = Vocabulary(merge_spellings=merge_spellings)
        return self.codes_in(column, names), names.names

    def hashes_of(self, name: str) -> Hashes:
        """Return the cell hashes of the group column or an unused column, with 0 where a file lacks it."""
        return np.concatenate(
            [
                cell_hashes(block[name]) if name in block else np.zeros(rows, np.uint64)
                for rows, block in self._copied
            ]
        )

    def column_of_time(self) -> str | None:
        """Return the name of the date column that most likely says when each row was recorded, or None.

        That is the column in which the rows are best sorted, and among equals the one with the latest dates.
        """

        def score(name: str) -> tuple[float, int]:
            times = self.dates[name].view(np.int64)
            rising = np.mean(times[1:] >= times[:-1])
            return round(abs(2 * float(rising) - 1), 1), int(np.median(times))

        filled = [name for name, dates in self.dates.items() if np.isnat(dates).mean() < MAX_MISSING_DATES]
        varied = [
            name for name in filled if not BIRTH.search(name) and np.ptp(self.dates[name].view(np.int64))
        ]
        finest = max((len(np.unique(self.dates[name])) for name in varied), default=0)
        fine = [name for name in varied if len(np.unique(self.dates[name])) >= finest / MAX_COARSENESS]
        return max(fine, key=score, default=None)

    def settled(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        """Complete the schemas with what reading has shown, such as decimal marks and date formats."""
        reader = self.reader
        shares = self.reader.missing_shares
        unreadable = {column.name for column in reader.dates} - self.dates.keys()
        return [
            column.model_copy(
                update={
                    "decimal": reader.decimals.get(column.name),
                    "is_formatted": column.name in reader.formatted,
                    "date_format": self.date_formats.get(column.name),
                    "missing_share": shares.get(column.name),
                    "is_empty": column.is_empty and shares.get(column.name, 1) == 1,
                    "note": UNREADABLE_DATES if column.name in unreadable else column.note,
                }
            )
            for column in columns
        ]

    def labelled(self, classes: Vocabulary, used: Indices, first: Indices, time: str | None) -> Labelled:
        """Return the rows as labelled samples that are ready to be split.

        Classes and categories are collected from the `used` rows. The `first` rows, which are the first
        domain's, decide whether a new numeric column is marked as having missing values.
        """
        reader = self.reader
        if self.key("target"):
            y: NDArray[np.generic] = np.concatenate(self.cells("target")).astype(np.float32)
        else:
            y = self._labels(classes, used)
        inputs = reader.inputs()
        missing_counts = np.count_nonzero(np.isnan(self.values[first]), axis=0)
        columns = []
        for column, values, gaps in zip(inputs.columns or (), self.values.T, missing_counts, strict=True):
            if column.categories is not None:
                columns.append(self._renumbered(column, values, used))
            else:
                is_new = len(columns) >= reader.known_columns
                columns.append(column.model_copy(update={"gaps": bool(gaps)}) if is_new else column)
        inputs = inputs.model_copy(update={"columns": columns})
        dates = self.dates.get(time or "")
        weights = np.concatenate(self.cells("weight")) if reader.weight else None
        keys = {column.name: self.hashes_of(column.name) for column in self.identifying}
        keys = {name: hashes for name, hashes in keys.items() if hashes.any()}
        key_columns = self._key_columns(keys, None if dates is None else time)
        if time and dates is not None:
            keys[time] = dates.astype("datetime64[s]").view(np.uint64)
        return Labelled(
            self.x,
            y,
            inputs,
            classes.names,
            self._sides(),
            dates,
            self._groups(keys),
            weights,
            keys,
            key_columns,
            lambda: self._other_cells(label_hashes(y, classes.names), weights),
        )

    def _key_columns(self, keys: Mapping[str, Hashes], time: str | None) -> KeyColumns:
        """Decide which identifying columns name each row's person, and which are row IDs."""
        columns = [column for column in self.identifying if column.name in keys]
        people = (
            column.name
            for column in sorted(columns, key=lambda column: len(distinct(keys[column.name])), reverse=True)
            if column.note in (EMAILS, PERSONAL) or has_personal_header(column.name)
        )
        group = next((column.name for column in columns if column.kind == "group"), None)
        return KeyColumns(
            names=[*keys, *filter(None, [time])],
            people=group or next(people, None),
            ids=[column.name for column in columns if column.note in (ROW_ID, NEVER_REPEATS)],
            time=time,
        )

    def _groups(self, keys: Mapping[str, Hashes]) -> Hashes | None:
        """Return a hash of each row's group, from --group or a column of e-mail addresses, or None."""
        if group := self.key("group"):
            members, names = self.coded(group)
            return name_hashes(names)[members]
        found = (keys[each.name] for each in self.unused if each.kind == "group" and each.name in keys)
        return next(map(as_people, found), None)

    def _other_cells(self, labels: Hashes, weights: NDArray[np.float32] | None) -> Hashes:
        """Return a hash of each row's cells that are not inputs, apart from the split column."""
        columns = [self.hashes_of(column.name) for column in {*self.identifying, *self.unused}]
        columns += [dates.astype("datetime64[s]").view(np.uint64) for dates in self.dates.values()]
        columns += [] if weights is None else [weights.view(np.uint32).astype(np.uint64)]
        if domain := self.key("domain"):
            sites, names = self.coded(domain)
            columns.append(name_hashes(names)[sites])
        return np.asarray(sum((mixed(column) for column in columns), labels))

    def _sides(self) -> Split:
        """Return each row's side of the split as the user gave it, in a column or in the files' names."""
        if split := self.key("split"):
            given, words = self.coded(split)
            sides = [side_named(word, f"the column '{split.name}'") for word in words]
            return np.array(sides, np.int8)[given]
        parts = named_parts([lineage(table.path) for table in self.tables])
        return np.array([side for _, side in parts], np.int8).repeat(self.lengths)

    def _labels(self, classes: Vocabulary, used: Indices) -> Indices:
        """Return each row's class index, and add the new classes of the `used` rows to `classes`."""
        label = self.reader.keys[0]
        y, names = self.coded(label, merge_spellings=False)
        class_of = np.zeros(len(names), np.intp)
        present = np.unique(y[used])
        for start, stop in zip(np.cumsum([0, *self.lengths]), np.cumsum(self.lengths), strict=False):
            in_file = np.intersect1d(y[start:stop], present)
            class_of[in_file] = classes.codes([names[code] for code in in_file])
        classes.tell_of_spellings(f"the column '{label.name}'")
        return np.take(classes.sort(), class_of)[y]

    def _renumbered(self, column: Column, cells: NDArray[np.float32], used: Indices) -> Column:
        """Renumber a column's category codes in place by first occurrence, and return the updated column.

        This way no code depends on the content of a later domain.
        """
        if not (categories := self.reader.categories.get(column.name)):
            return column
        categories.tell_of_spellings(f"the column '{column.name}'")
        order = pd.Index(pd.unique(np.concatenate([np.arange(categories.known), cells[used]]))).dropna()
        new_codes = order.get_indexer(pd.Index(cells))
        cells[:] = np.where(new_codes < 0, np.nan, new_codes)
        return column.model_copy(update={"categories": [categories.names[int(code)] for code in order]})
