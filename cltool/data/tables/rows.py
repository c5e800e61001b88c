"""Applying a schema: from a table's blocks to the numbers and codes that a stream stores."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cltool.data import limits
from cltool.data.alignment import positions
from cltool.data.manifest import Column, ColumnKind, ColumnSchema, Inputs
from cltool.data.names import Vocabulary, tidy
from cltool.data.own.splits import Dates
from cltool.data.settings import Dialect
from cltool.data.tables.calendars import calendar_values
from cltool.data.tables.cells import (
    Cells,
    as_text,
    decimal_evidence,
    is_blank,
    is_number_type,
    numeric_marks,
    parse_numbers,
    typed_and_text,
)
from cltool.data.tables.dates import read_dates
from cltool.data.tables.files import Block, Table
from cltool.data.tables.header import find_columns
from cltool.data.texts import values_of, with_texts
from cltool.errors import InputError

ABSENT = "\nIf a column is gone for good, --absent COLUMN takes all its values as missing."
NO_WEIGHTS = "\nThe stream's rows have weights. --absent COLUMN gives each of these rows the weight 1."
ZERO_WEIGHT = "of weight 0"
READ_AS_MISSING = {"NA", "N/A", "n/a", "None", "NULL", "null", "NaN", "nan", "<NA>", "#N/A"}
"""The names that pandas reads as a missing value, or that some program writes for one."""


@dataclass(frozen=True)
class Chunk:
    x: NDArray[Any]
    keys: Mapping[ColumnKind, Cells]
    """The cells of the columns that are predicted, or that cut, split or weigh the rows, by their kind."""
    dates: Mapping[str, Cells]
    copied: Block
    """The cells of the columns that `read` was asked to copy."""
    is_empty: NDArray[np.bool_]
    """Whether a row has no value in any column. Only a file that `keeps_empty_rows` has such rows."""
    parsed_dates: Mapping[str, Dates] = field(default_factory=dict)
    """Only `read_with_calendars` has them."""


class RowReader:
    """Reads tables under one schema, and counts what it finds. New columns follow the `known` ones."""

    def __init__(
        self,
        schemas: Sequence[ColumnSchema],
        dialect: Dialect,
        known: Sequence[Column] = (),
        offsets: Mapping[str, float] | None = None,
    ) -> None:
        """A column of numbers that `offsets` lacks gets its offset from its first values."""
        self.dialect, self.features = dialect, [column for column in schemas if column.is_feature]
        self.texts = [column.name for column in schemas if column.kind == "text"]
        self.keys = sorted((key for key in schemas if key.is_key), key=lambda key: not key.is_predicted)
        self.dates = [column for column in schemas if column.is_date]
        self.numbers = [column for column in schemas if column.kind in ("number", "target", "weight")]
        self.weight = next((column for column in schemas if column.kind == "weight"), None)
        self.site = next((column for column in known if column.is_domain), None)
        self.optional = {
            column.name for column in schemas if column.is_retired or column.is_empty or column.is_date
        }
        self.columns, self.known_columns = {column.name: column for column in known}, len(known)
        for column in self.features:
            categories: list[str] | None = [] if column.kind == "category" else None
            self.columns.setdefault(column.name, Column(name=column.name, categories=categories))
        self.categories = {
            column.name: Vocabulary(self.columns[column.name].categories or (), dialect.merge_spellings)
            for column in self.features
            if column.kind == "category"
        }
        self.offsets = dict(offsets or {})
        self.rows, self.skipped = 0, Counter[str]()
        self.missing = np.zeros(len(self.features) + len(self.texts), np.int64)
        self.decimals: dict[str, str] = {}
        """Each column's decimal mark, as the first file that has any shows it."""
        self.formatted: set[str] = set()
        """The columns in which a number had a unit, a thousands separator or the like."""

    @property
    def input_names(self) -> list[str]:
        return [*(column.name for column in self.features), *self.texts]

    @property
    def missing_shares(self) -> dict[str, float]:
        return dict(zip(self.input_names, (self.missing / self.rows).tolist(), strict=True))

    def inputs(self) -> Inputs:
        """With the categories that were met so far."""
        columns = []
        for name, column in self.columns.items():
            if name in self.categories:
                column = column.model_copy(update={"categories": list(self.categories[name].names)})
            columns.append(
                column.model_copy(update={"offset": self.offsets[name]}) if self.offsets.get(name) else column
            )
        return Inputs(kind="table", shape=(len(columns),), dtype="float32", columns=columns, texts=self.texts)

    def fill_calendars(self, values: NDArray[np.float32], dates: Mapping[str, Dates]) -> None:
        for place, column in enumerate(self.columns.values()):
            if column.calendar and all(name in dates for name in column.calendar.sources):
                values[:, place] = calendar_values(column.calendar, dates)

    def read_with_calendars(self, table: Table, copied: Collection[str] = ()) -> Iterator[Chunk]:
        formats = {column.name: column.date_format for column in self.dates}
        first_row = 1
        for chunk in self.read(table, copied):
            dates = {}
            for name, cells in chunk.dates.items():
                dates[name], formats[name] = read_dates(
                    [cells],
                    str(table.path),
                    self.dialect.date_format,
                    formats[name],
                    required=False,
                    first_row=first_row,
                )
            first_row += len(chunk.x)
            self.fill_calendars(values_of(chunk.x), dates)
            yield replace(chunk, parsed_dates=dates)

    def read(self, table: Table, copied: Collection[str] = ()) -> Iterator[Chunk]:
        """The parts of dates are left missing. The `copied` columns that the table has also come unparsed."""
        own, absent = self._columns_in(table)
        sources = find_columns(table.names, copied)
        wanted = dict.fromkeys([*own.values(), *sources.values()])
        places = {name: place for place, name in enumerate(self.columns)}
        read = [places[column.name] for column in self.features]
        done, marks, plain = 0, dict[str, str](), set[str]()
        for stored in _one_ahead(table.blocks(wanted, plain)):
            size = len(next(iter(stored.values())))
            rows, done = np.arange(done, done + size) + 1, done + size
            block = {name: pa.nulls(size, pa.float64()) for name in absent}
            block |= {name: stored[own[name]] for name in own}
            if self.weight and self.weight.name in absent:
                block[self.weight.name] = pa.array(np.ones(size))
            for column in self.keys:  # parsed first, since a mark may say that a target is missing
                if column.kind == "target":
                    self._settle_decimals(table, block, marks)
                    cells, mark = block[column.name], marks.get(column.name, ".")
                    block[column.name] = pa.array(
                        self._centred(column, self._numbers(cells, column, mark, rows, table))
                    )
            block, rows = self._labelled(table, block, rows)
            self._settle_decimals(table, block, marks)
            block, rows = self._weighted(table, block, rows, marks)
            plain.update(
                own[column.name]
                for column in self.features
                if marks.get(column.name) == "."
                and not column.unit
                and own[column.name] not in sources.values()
            )
            x = np.full((len(places), len(rows)), np.nan, np.float32)
            for place, column in zip(read, self.features, strict=True):
                cells, mark = block[column.name], marks.get(column.name, ".")
                if column.kind == "number":
                    x[place] = self._centred(column, self._numbers(cells, column, mark, rows, table))
                elif column.name not in absent:
                    x[place] = _category_codes(cells, self.categories[column.name], column)
            if self.site and self.site.name in own:
                x[places[self.site.name]] = _site_codes(block[self.site.name], self.site)
            is_empty = table.are_empty(stored, rows)
            self._require_values(x, block, rows, table, is_empty)
            texts = np.empty((len(self.texts), len(rows)), object)
            for place, name in enumerate(self.texts):
                texts[place] = [tidy(text or "") for text in as_text(block[name]).to_pylist()]
            self.rows += len(rows)
            counts = [(np.isnan(x) & ~is_empty).sum(1)[read], ((texts == "") & ~is_empty).sum(1)]
            self.missing += np.concatenate(counts)
            keys = {column.kind: block[column.name] for column in self.keys}
            dates = {column.name: block[column.name] for column in self.dates}
            copies = {name: stored[source].take(rows - 1 - (done - size)) for name, source in sources.items()}
            yield Chunk(with_texts(np.ascontiguousarray(x.T), texts.T), keys, dates, copies, is_empty)
        self.skipped += Counter(empty=table.file.empty_rows)
        self.decimals = marks | self.decimals

    def _columns_in(self, table: Table) -> tuple[dict[str, str], set[str]]:
        """Return the table's own spelling of each column to read, and the columns that it rightly lacks."""
        inputs = [*self.input_names, *(column.name for column in self.dates)]
        weights = [self.weight.name] if self.weight else []
        names = inputs + weights
        gone = set(names) - find_columns(table.names, names).keys()
        absent = gone & {*find_columns(names, self.dialect.absent).values(), *self.optional}
        own = dict(table.require([column.name for column in self.keys if column is not self.weight]))
        own |= table.require([name for name in weights if name not in absent], NO_WEIGHTS)
        own |= table.require([name for name in inputs if name not in absent], ABSENT)
        own |= find_columns(table.names, [self.site.name] if self.site else [])
        return own, absent

    def _require_values(
        self,
        x: NDArray[np.float32],
        block: Block,
        rows: NDArray[np.intp],
        table: Table,
        is_empty: NDArray[np.bool_],
    ) -> None:
        for values, (name, column) in zip(x, self.columns.items(), strict=True):
            if not column.is_required:
                continue
            if column.calendar:  # its values are computed later, from the dates
                name = column.calendar.of
                is_lacking = is_blank(block[name]) if name in block else np.ones(len(rows), bool)
            else:
                is_lacking = ~(values < (np.inf if column.categories is None else len(column.categories)))
            if (is_lacking := is_lacking & ~is_empty).any():
                row = is_lacking.argmax()
                found = "no value" if np.isnan(values[row]) else "a new category"
                raise InputError(
                    f"Row {rows[row]:,} of {table.path} has {found} in '{name}', which the adopted model "
                    "cannot take.\nMend the row or leave it out, or let the model fill in NaN "
                    "and adopt it again."
                )

    def _numbers(
        self, cells: Cells, column: ColumnSchema, decimal: str, rows: NDArray[np.intp], table: Table
    ) -> NDArray[np.float64]:
        typed, text = typed_and_text(cells, is_number_type)
        values, faulty = np.array(np.nan), np.array(False)
        if typed is not None:
            values = np.asarray(typed.cast(pa.float64(), safe=False))
        if text is not None:
            parsed, faulty, is_formatted = parse_numbers(text, decimal, column.unit, column.missing)
            if is_formatted:
                self.formatted.add(column.name)
            values = np.where(np.isnan(values), parsed, values)
        if marks := numeric_marks(column.missing):
            with np.errstate(over="ignore"):  # compared as float32, in which a typed file may hold them
                is_mark = np.isin(values.astype(np.float32), np.array(marks, np.float32))
            values = np.where(is_mark, np.nan, values)
        if (faulty := faulty | (np.abs(values) > np.finfo(np.float32).max)).any():
            place, unit = int(faulty.argmax()), f" and the unit '{column.unit}'" if column.unit else ""
            other = "--label" if column.kind == "target" else "--categorical or --drop"
            remedy = f"Mend it, name it with --missing, or use {other} in prepare."
            raise InputError(
                f"Row {rows[place]:,} of {table.path} has '{as_text(cells)[place].as_py()[:60]}' "
                f"in '{column.name}', a column of numbers with the decimal mark '{decimal}'{unit}.\n"
                + ("A weight must be a finite number." if column.kind == "weight" else remedy)
            )
        if column.unit == "%":
            bare = np.abs(values[~np.asarray(pc.match_substring(as_text(cells), "%").fill_null(True))])
            if not (bare > 1).any() and (bare > 0).any():
                raise InputError(
                    f"'{column.name}' is in percent, and {table.path} has values such as {np.nanmax(bare):g} "
                    "without the sign, which may be fractions.\nWrite them as percentages, with the sign."
                )
        return values

    def _centred(self, column: ColumnSchema, values: NDArray[np.float64]) -> NDArray[np.float64]:
        if column.name not in self.offsets and not np.isnan(values).all():
            self.offsets[column.name] = _round_offset(values[~np.isnan(values)])
        return values - self.offsets.get(column.name, 0)

    def _labelled(self, table: Table, block: Block, rows: NDArray[np.intp]) -> tuple[Block, NDArray[np.intp]]:
        for column in self.keys:
            if column is self.weight:
                continue
            cells = block[column.name]
            has_marks = column.kind == "label" and column.missing
            empty = np.isnan(codes(cells, Vocabulary(), column)) if has_marks else is_blank(cells)
            if empty.any() and column.is_predicted and self.dialect.skip_unlabelled:
                self.skipped["without a label"] += int(empty.sum())
                block, rows = _only(~empty, block, rows)
            elif empty.any():
                remedy = (
                    "leave such rows out with --skip-unlabelled" if column.is_predicted else "delete the row"
                )
                raise InputError(
                    f"Row {rows[empty.argmax()]:,} of {table.path} has no '{column.name}' "
                    f"({empty.sum():,} such row(s) so far).\nFill it in, or {remedy}."
                )
        return block, rows

    def _weighted(
        self, table: Table, block: Block, rows: NDArray[np.intp], marks: Mapping[str, str]
    ) -> tuple[Block, NDArray[np.intp]]:
        """Parse and check the weights, and leave out the rows of weight 0."""
        if not (column := self.weight):
            return block, rows
        cells = block[column.name]
        weights = self._numbers(cells, column, marks.get(column.name, "."), rows, table).astype(np.float32)
        if (is_faulty := ~(weights >= 0)).any():
            place = is_faulty.argmax()
            found = "no weight" if np.isnan(weights[place]) else f"the negative weight {weights[place]:g}"
            raise InputError(
                f"Row {rows[place]:,} of {table.path} has {found} in '{column.name}'.\n"
                "Give it a positive weight, or 0 to leave the row out."
            )
        self.skipped += Counter({ZERO_WEIGHT: int((weights == 0).sum())})
        return _only(weights > 0, {**block, column.name: pa.array(weights)}, rows)

    def require_rows(self, where: object) -> None:
        """Refuse data in which no row was left to learn from or to score."""
        if not self.rows and self.skipped[ZERO_WEIGHT]:
            raise InputError(f"The weight of every labelled row of {where} is zero.")
        if not self.rows:
            raise InputError(f"No row of {where} has a label.")

    def _settle_decimals(self, table: Table, block: Block, marks: dict[str, str]) -> None:
        """Add each column's mark in this file to `marks`, as soon as its text has a point or a comma."""
        ambiguous = {}
        for column in self.numbers:
            if column.name not in marks:
                shown, cell = _decimal_shown(block[column.name])
                if mark := (self.dialect.decimal or shown) if shown or cell else None:
                    marks[column.name] = mark
                elif cell:
                    ambiguous[column] = cell
        for column, cell in ambiguous.items():
            # The separator, earlier files and the cell's own mark each suggest a reading, and two must agree.
            usual, before = table.file.usual_decimal, column.decimal
            if len(others := set(marks.values())) == 1:
                marks[column.name] = others.pop()
            elif not others and (before == usual or (before or usual) in cell):
                marks[column.name] = before or usual
            else:
                raise InputError(
                    f"'{cell}' in {table.path} may have a decimal mark or a thousands separator.\n"
                    "Name the decimal mark: --decimal . or --decimal ,"
                )


def _only(is_kept: NDArray[np.bool_], block: Block, rows: NDArray[np.intp]) -> tuple[Block, NDArray[np.intp]]:
    return {name: cells.filter(is_kept) for name, cells in block.items()}, rows[is_kept]


def _site_codes(cells: Cells, column: Column) -> NDArray[np.float64]:
    """Return each row's position among the run's sites, in any spelling, or NaN for an empty or new one."""
    encoded = as_text(cells).dictionary_encode()
    found = positions(map(tidy, encoded.dictionary.to_pylist()), column.categories or ())
    places = np.append(found, -1)[np.asarray(encoded.indices.fill_null(-1))]
    return np.where(places < 0, np.nan, places)


def _round_offset(values: NDArray[np.float64]) -> float:
    """0, unless float32 has fewer than a thousand steps for the range in which most `values` lie."""
    ordered = np.sort(values[:10_000])
    low, middle, high = (float(ordered[len(ordered) * quarter // 4]) for quarter in (1, 2, 3))
    spread = high - low or float(np.ptp(ordered)) or 1000
    if np.spacing(np.float32(abs(middle))) < spread / 1000 or spread < 1e-13 * abs(middle):
        return 0
    return round(middle, -int(np.ceil(np.log10(spread))) - 1)


def _one_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Parse the next block while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while block := coming.result():
            coming = pool.submit(next, blocks, None)
            yield block


def _decimal_shown(cells: Cells) -> tuple[str | None, str | None]:
    if (text := typed_and_text(cells, is_number_type)[1]) is None:
        return None, None
    if (evidence := decimal_evidence(text[:20].to_pylist()))[0]:
        return evidence
    marked = text.filter(pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ",")))
    return decimal_evidence(marked.unique()[:2000].to_pylist())


def _category_codes(cells: Cells, vocabulary: Vocabulary, column: ColumnSchema) -> NDArray[np.float64]:
    """A round trip through pandas turns the category NA into a gap, and one through R does the reverse."""
    alike = READ_AS_MISSING.intersection(vocabulary.names[: vocabulary.known])
    if column.missing_share and not alike:
        column = column.model_copy(update={"missing": (*column.missing, *READ_AS_MISSING)})
    values = codes(cells, vocabulary, column)
    if column.missing_share == 0 and len(alike) == 1 and (code := vocabulary.code(*alike)) not in values:
        values[is_blank(cells)] = code
    return values


def codes(cells: Cells, vocabulary: Vocabulary, column: ColumnSchema) -> NDArray[np.float64]:
    """NaN for a missing value."""
    encoded, marks = as_text(cells).dictionary_encode(), set(numeric_marks(column.missing))
    names = list(map(tidy, encoded.dictionary.to_pylist()))
    filled = [
        place
        for place, name in enumerate(names)
        if name and name not in column.missing and not (marks and marks.intersection(numeric_marks([name])))
    ]
    known = np.full(len(names) + 1, np.nan)
    known[filled] = vocabulary.codes([names[place] for place in filled])
    if column.kind != "group":
        what = f"or more values of '{column.name}'"
        limits.require_at_most(limits.CATEGORIES, len(vocabulary.names), what, "Is that the right column?")
    return known[np.asarray(encoded.indices.fill_null(-1))]
