"""Parse a table's blocks under a schema into the numbers and category codes that a stream stores."""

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
    numeric_missing_tokens,
    parse_numbers,
    typed_and_text,
)
from cltool.data.tables.dates import read_dates
from cltool.data.tables.files import Block, InputTable
from cltool.data.tables.header import find_columns
from cltool.data.texts import values_of, with_texts
from cltool.errors import InputError

ABSENT = "\nIf the column no longer exists, pass --absent COLUMN to take all its values as missing."
NO_WEIGHTS = (
    "\nThe stream's rows have sample weights. Pass --absent COLUMN to give each of these rows the weight 1."
)
ZERO_WEIGHT = "of weight 0"
READ_AS_MISSING = {"NA", "N/A", "n/a", "None", "NULL", "null", "NaN", "nan", "<NA>", "#N/A"}
"""These are the category names that pandas reads as a missing value, or that programs write for one."""
OFFSET_SAMPLE_ROWS = 10_000
MIN_FLOAT32_STEPS = 1000
"""A column is stored with an offset if float32 has fewer than MIN_FLOAT32_STEPS values within the
interquartile range of its first OFFSET_SAMPLE_ROWS numbers. Both were chosen by judgement."""
FIRST_DECIMAL_CELLS = 20
MAX_DECIMAL_CELLS = 2000
"""The decimal mark is looked for in a block's first cells, and then in up to MAX_DECIMAL_CELLS distinct cells
that have a point or a comma. Both numbers only bound the cost, and were chosen by judgement."""


@dataclass(frozen=True)
class Chunk:
    """Hold consecutive rows of a table, with their inputs parsed and their other columns as cells."""

    x: NDArray[Any]
    keys: Mapping[ColumnKind, Cells]
    """This maps each role (label, target, domain, split, group or weight) to the cells of its column."""
    dates: Mapping[str, Cells]
    copied: Block
    """These are the unparsed cells of the columns that `RowReader.read` was asked to copy."""
    is_empty: NDArray[np.bool_]
    """This is true for each row with no value in any column, which occurs only under `keeps_empty_rows`."""
    parsed_dates: Mapping[str, Dates] = field(default_factory=dict)
    """Only `RowReader.read_with_calendars` fills in these parsed dates, by the name of their column."""


class RowReader:
    """Parse tables under one schema, and collect their categories, missing-value counts and number formats.

    In the output, new columns follow the `known` ones.
    """

    def __init__(
        self,
        schemas: Sequence[ColumnSchema],
        dialect: Dialect,
        known: Sequence[Column] = (),
        offsets: Mapping[str, float] | None = None,
    ) -> None:
        """Prepare to read the columns in `schemas`.

        A numeric column without an entry in `offsets` gets its offset from its first values.
        """
        self.dialect = dialect
        self.features = [column for column in schemas if column.is_feature]
        self.texts = [column.name for column in schemas if column.kind == "text"]
        self.keys = sorted((key for key in schemas if key.is_key), key=lambda key: not key.is_predicted)
        self.dates = [column for column in schemas if column.is_date]
        self.numbers = [column for column in schemas if column.kind in ("number", "target", "weight")]
        self.weight = next((column for column in schemas if column.kind == "weight"), None)
        self.site = next((column for column in known if column.is_domain), None)
        self.optional = {
            column.name for column in schemas if column.is_retired or column.is_empty or column.is_date
        }
        self.columns = {column.name: column for column in known}
        self.known_columns = len(known)
        for column in self.features:
            categories: list[str] | None = [] if column.kind == "category" else None
            self.columns.setdefault(column.name, Column(name=column.name, categories=categories))
        self.categories = {
            column.name: Vocabulary(self.columns[column.name].categories or (), dialect.merge_spellings)
            for column in self.features
            if column.kind == "category"
        }
        self.offsets = dict(offsets or {})
        self.rows = 0
        self.skipped = Counter[str]()
        self.missing = np.zeros(len(self.features) + len(self.texts), np.int64)
        self.decimals: dict[str, str] = {}
        """This maps each column to its decimal mark, as shown by the first file that has one."""
        self.formatted: set[str] = set()
        """These are the columns in which a number had a unit, a thousands separator or similar formatting."""

    @property
    def input_names(self) -> list[str]:
        return [*(column.name for column in self.features), *self.texts]

    @property
    def missing_shares(self) -> dict[str, float]:
        return dict(zip(self.input_names, (self.missing / self.rows).tolist(), strict=True))

    def inputs(self) -> Inputs:
        """Return the description of the inputs, with the categories that have been read so far."""
        columns = []
        for name, column in self.columns.items():
            if name in self.categories:
                column = column.model_copy(update={"categories": list(self.categories[name].names)})
            columns.append(
                column.model_copy(update={"offset": self.offsets[name]}) if self.offsets.get(name) else column
            )
        return Inputs(kind="table", shape=(len(columns),), dtype="float32", columns=columns, texts=self.texts)

    def fill_calendars(self, values: NDArray[np.float32], dates: Mapping[str, Dates]) -> None:
        """Write the inputs computed from dates, such as the weekday, into their columns of `values`."""
        for index, column in enumerate(self.columns.values()):
            if column.calendar and all(name in dates for name in column.calendar.sources):
                values[:, index] = calendar_values(column.calendar, dates)

    def read_with_calendars(self, table: InputTable, copied: Collection[str] = ()) -> Iterator[Chunk]:
        """Yield a table's rows in parsed chunks, including the inputs that are computed from dates."""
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

    def read(self, table: InputTable, copied: Collection[str] = ()) -> Iterator[Chunk]:
        """Yield a table's rows in parsed chunks, leaving the inputs that are computed from dates as NaN.

        Those of the `copied` columns that the table has are also passed on unparsed.
        """
        own, absent = self._columns_in(table)
        sources = find_columns(table.names, copied)
        wanted = dict.fromkeys([*own.values(), *sources.values()])
        indices = {name: index for index, name in enumerate(self.columns)}
        read = [indices[column.name] for column in self.features]
        rows_read = 0
        decimal_marks = dict[str, str]()
        plain = set[str]()
        for stored in _prefetched(table.blocks(wanted, plain)):
            size = len(next(iter(stored.values())))
            first_row = rows_read + 1
            rows = np.arange(size) + first_row
            rows_read += size
            block = {name: pa.nulls(size, pa.float64()) for name in absent}
            block |= {name: stored[own[name]] for name in own}
            if self.weight and self.weight.name in absent:
                block[self.weight.name] = pa.array(np.ones(size))
            # The target is parsed first, since a missing-value token in it makes the row unlabelled.
            for column in self.keys:
                if column.kind == "target":
                    self._infer_decimal_marks(table, block, decimal_marks)
                    cells = block[column.name]
                    decimal = decimal_marks.get(column.name, ".")
                    block[column.name] = pa.array(
                        self._centred(column, self._numbers(cells, column, decimal, rows, table))
                    )
            block, rows = self._labelled(table, block, rows)
            self._infer_decimal_marks(table, block, decimal_marks)
            block, rows = self._weighted(table, block, rows, decimal_marks)
            plain.update(
                own[column.name]
                for column in self.features
                if decimal_marks.get(column.name) == "."
                and not column.unit
                and own[column.name] not in sources.values()
            )
            x = np.full((len(indices), len(rows)), np.nan, np.float32)
            for index, column in zip(read, self.features, strict=True):
                cells = block[column.name]
                decimal = decimal_marks.get(column.name, ".")
                if column.kind == "number":
                    x[index] = self._centred(column, self._numbers(cells, column, decimal, rows, table))
                elif column.name not in absent:
                    x[index] = _category_codes(cells, self.categories[column.name], column, first_row > 1)
            if self.site and self.site.name in own:
                x[indices[self.site.name]] = _site_codes(block[self.site.name], self.site)
            is_empty = table.are_empty(stored, rows)
            self._require_values(x, block, rows, table, is_empty)
            texts = np.empty((len(self.texts), len(rows)), object)
            for index, name in enumerate(self.texts):
                texts[index] = [tidy(text or "") for text in as_text(block[name]).to_pylist()]
            self.rows += len(rows)
            counts = [(np.isnan(x) & ~is_empty).sum(1)[read], ((texts == "") & ~is_empty).sum(1)]
            self.missing += np.concatenate(counts)
            keys = {column.kind: block[column.name] for column in self.keys}
            dates = {column.name: block[column.name] for column in self.dates}
            copies = {name: stored[source].take(rows - first_row) for name, source in sources.items()}
            yield Chunk(with_texts(np.ascontiguousarray(x.T), texts.T), keys, dates, copies, is_empty)
        self.skipped += Counter(empty=table.file.empty_rows)
        self.decimals = decimal_marks | self.decimals

    def _columns_in(self, table: InputTable) -> tuple[dict[str, str], set[str]]:
        """Return the table's spelling of each column to read, and the optional columns that it lacks."""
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
        table: InputTable,
        is_empty: NDArray[np.bool_],
    ) -> None:
        """Refuse any row with a missing value or a new category that an adopted model cannot take."""
        for values, (name, column) in zip(x, self.columns.items(), strict=True):
            if not column.is_required:
                continue
            if column.calendar:  # a date input is not filled in yet, so its dates are checked
                name = column.calendar.of
                is_lacking = is_blank(block[name]) if name in block else np.ones(len(rows), bool)
            else:
                is_lacking = ~(values < (np.inf if column.categories is None else len(column.categories)))
            if (is_lacking := is_lacking & ~is_empty).any():
                row = is_lacking.argmax()
                found = "no value" if np.isnan(values[row]) else "a new category"
                raise InputError(
                    f"Row {rows[row]:,} of {table.path} has {found} in '{name}', which the adopted model "
                    "cannot take.\nCorrect the row or leave it out, or make the model impute missing values "
                    "and adopt it again."
                )

    def _numbers(
        self, cells: Cells, column: ColumnSchema, decimal: str, rows: NDArray[np.intp], table: InputTable
    ) -> NDArray[np.float64]:
        """Parse a numeric column's cells, with NaN for missing values.

        Raise an InputError at an invalid one.
        """
        typed, text = typed_and_text(cells, is_number_type)
        values = np.array(np.nan)
        faulty = np.array(False)
        if typed is not None:
            values = np.asarray(typed.cast(pa.float64(), safe=False))
        if text is not None:
            parsed, faulty, is_formatted = parse_numbers(text, decimal, column.unit, column.missing)
            if is_formatted:
                self.formatted.add(column.name)
            values = np.where(np.isnan(values), parsed, values)
        if tokens := numeric_missing_tokens(column.missing):
            # The comparison is in float32, because a typed file may hold the token at that precision.
            with np.errstate(over="ignore"):
                is_missing = np.isin(values.astype(np.float32), np.array(tokens, np.float32))
            values = np.where(is_missing, np.nan, values)
        faulty = faulty | (np.abs(values) > np.finfo(np.float32).max)
        if faulty.any():
            index = int(faulty.argmax())
            unit = f" and the unit '{column.unit}'" if column.unit else ""
            other = "--label" if column.kind == "target" else "--categorical or --drop"
            remedy = (
                "Correct the value, declare it a missing-value token with --missing, "
                f"or name the column with {other} in prepare."
            )
            raise InputError(
                f"Row {rows[index]:,} of {table.path} has '{as_text(cells)[index].as_py()[:60]}' "
                f"in '{column.name}', a column of numbers with the decimal mark '{decimal}'{unit}.\n"
                + ("A weight must be a finite number." if column.kind == "weight" else remedy)
            )
        if column.unit == "%":
            bare = np.abs(values[~np.asarray(pc.match_substring(as_text(cells), "%").fill_null(True))])
            if not (bare > 1).any() and (bare > 0).any():
                raise InputError(
                    f"'{column.name}' is in percent, and {table.path} has values such as {np.nanmax(bare):g} "
                    "without the % sign, which may be fractions.\nWrite them as percentages, with the % sign."
                )
        return values

    def _centred(self, column: ColumnSchema, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Subtract the column's offset from its values, choosing the offset first if it has none yet."""
        if column.name not in self.offsets and not np.isnan(values).all():
            self.offsets[column.name] = _round_offset(values[~np.isnan(values)])
        return values - self.offsets.get(column.name, 0)

    def _labelled(
        self, table: InputTable, block: Block, rows: NDArray[np.intp]
    ) -> tuple[Block, NDArray[np.intp]]:
        """Drop unlabelled rows under --skip-unlabelled.

        Raise an InputError at any other row that lacks its label, domain, split or group.
        """
        for column in self.keys:
            if column is self.weight:
                continue
            cells = block[column.name]
            has_tokens = column.kind == "label" and column.missing
            empty = np.isnan(codes(cells, Vocabulary(), column)) if has_tokens else is_blank(cells)
            if empty.any() and column.is_predicted and self.dialect.skip_unlabelled:
                self.skipped["without a label"] += int(empty.sum())
                block, rows = _filtered(~empty, block, rows)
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
        self, table: InputTable, block: Block, rows: NDArray[np.intp], decimal_marks: Mapping[str, str]
    ) -> tuple[Block, NDArray[np.intp]]:
        """Parse and check the weights, and leave out the rows of weight 0."""
        if not (column := self.weight):
            return block, rows
        cells = block[column.name]
        weights = self._numbers(cells, column, decimal_marks.get(column.name, "."), rows, table).astype(
            np.float32
        )
        if (is_faulty := ~(weights >= 0)).any():
            index = is_faulty.argmax()
            found = "no weight" if np.isnan(weights[index]) else f"the negative weight {weights[index]:g}"
            raise InputError(
                f"Row {rows[index]:,} of {table.path} has {found} in '{column.name}'.\n"
                "Give it a positive weight, or 0 to leave the row out."
            )
        self.skipped += Counter({ZERO_WEIGHT: int((weights == 0).sum())})
        return _filtered(weights > 0, {**block, column.name: pa.array(weights)}, rows)

    def require_rows(self, where: object) -> None:
        """Raise an InputError if no row was left to learn from or to score."""
        if not self.rows and self.skipped[ZERO_WEIGHT]:
            raise InputError(
                f"The weight of every labelled row of {where} is zero. Give some rows a positive weight."
            )
        if not self.rows:
            raise InputError(
                f"No row of {where} has a label. Check the label column, and any --missing tokens."
            )

    def _infer_decimal_marks(self, table: InputTable, block: Block, decimal_marks: dict[str, str]) -> None:
        """Infer each numeric column's decimal mark in this file from a block, and add it to `decimal_marks`.

        Raise an InputError if a cell such as 1,234 stays ambiguous.
        """
        ambiguous = {}
        for column in self.numbers:
            if column.name not in decimal_marks:
                shown, cell = _decimal_shown(block[column.name])
                decimal = self.dialect.decimal or shown
                if decimal and (shown or cell):
                    decimal_marks[column.name] = decimal
                elif cell:
                    ambiguous[column] = cell
        for column, cell in ambiguous.items():
            # The field separator, earlier files and the cell's own punctuation each suggest a decimal mark,
            # and two of them must agree.
            usual = table.file.usual_decimal
            before = column.decimal
            if len(others := set(decimal_marks.values())) == 1:
                decimal_marks[column.name] = others.pop()
            elif not others and (before == usual or (before or usual) in cell):
                decimal_marks[column.name] = before or usual
            else:
                raise InputError(
                    f"'{cell}' in {table.path} is ambiguous: it may have a decimal mark or a thousands "
                    "separator.\n"
                    "Name the decimal mark: --decimal . or --decimal ,"
                )


def _filtered(
    is_kept: NDArray[np.bool_], block: Block, rows: NDArray[np.intp]
) -> tuple[Block, NDArray[np.intp]]:
    return {name: cells.filter(is_kept) for name, cells in block.items()}, rows[is_kept]


def _site_codes(cells: Cells, column: Column) -> NDArray[np.float64]:
    """Return each row's index among the run's sites, in any spelling, or NaN for a blank or unknown site."""
    encoded = as_text(cells).dictionary_encode()
    found = positions(map(tidy, encoded.dictionary.to_pylist()), column.categories or ())
    indices = np.append(found, -1)[np.asarray(encoded.indices.fill_null(-1))]
    return np.where(indices < 0, np.nan, indices)


def _round_offset(values: NDArray[np.float64]) -> float:
    """Return a round number near the median to subtract from a column, or 0 if float32 is precise enough."""
    ordered = np.sort(values[:OFFSET_SAMPLE_ROWS])
    low, middle, high = (float(ordered[len(ordered) * quarter // 4]) for quarter in (1, 2, 3))
    spread = high - low or float(np.ptp(ordered)) or MIN_FLOAT32_STEPS
    is_precise_enough = np.spacing(np.float32(abs(middle))) < spread / MIN_FLOAT32_STEPS
    is_rounding_noise = spread < 1e-13 * abs(middle)  # float64 has about 16 digits
    if is_precise_enough or is_rounding_noise:
        return 0
    return round(middle, -int(np.ceil(np.log10(spread))) - 1)


def _prefetched(blocks: Iterator[Block]) -> Iterator[Block]:
    """Yield the blocks, reading the next one in a background thread while the caller works on the last."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while block := coming.result():
            coming = pool.submit(next, blocks, None)
            yield block


def _decimal_shown(cells: Cells) -> tuple[str | None, str | None]:
    """Return the decimal mark that a column's cells show, if any, and otherwise an ambiguous cell, if any."""
    if (text := typed_and_text(cells, is_number_type)[1]) is None:
        return None, None
    if (evidence := decimal_evidence(text[:FIRST_DECIMAL_CELLS].to_pylist()))[0]:
        return evidence
    marked = text.filter(pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ",")))
    return decimal_evidence(marked.unique()[:MAX_DECIMAL_CELLS].to_pylist())


def _category_codes(
    cells: Cells, vocabulary: Vocabulary, column: ColumnSchema, continues_file: bool
) -> NDArray[np.float64]:
    """Return the code of each cell's category, allowing for programs that confuse NA with a missing value.

    Saving a table with pandas turns the category NA into a blank, and saving it with R does the reverse.
    """
    alike = READ_AS_MISSING.intersection(vocabulary.names[: vocabulary.known])
    if column.missing_share and not alike:
        column = column.model_copy(update={"missing": (*column.missing, *READ_AS_MISSING)})
    values = codes(cells, vocabulary, column, continues_file)
    if column.missing_share == 0 and len(alike) == 1 and (code := vocabulary.code(*alike)) not in values:
        values[is_blank(cells)] = code
    return values


def codes(
    cells: Cells, vocabulary: Vocabulary, column: ColumnSchema, continues_file: bool = False
) -> NDArray[np.float64]:
    """Return each cell's code in the vocabulary, which gains any new names, or NaN for a missing value."""
    encoded = as_text(cells).dictionary_encode()
    tokens = set(numeric_missing_tokens(column.missing))
    names = list(map(tidy, encoded.dictionary.to_pylist()))
    filled = [
        index
        for index, name in enumerate(names)
        if name
        and name not in column.missing
        and not (tokens and tokens.intersection(numeric_missing_tokens([name])))
    ]
    known = np.full(len(names) + 1, np.nan)
    known[filled] = vocabulary.codes([names[index] for index in filled], continues_file)
    if column.kind != "group":
        what = f"or more values of '{column.name}'"
        limits.require_at_most(
            limits.CATEGORIES,
            len(vocabulary.names),
            what,
            "If it holds IDs or free text, name it with --drop or --text.",
        )
    return known[np.asarray(encoded.indices.fill_null(-1))]
