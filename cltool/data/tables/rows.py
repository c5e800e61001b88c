"""Applying a schema: from a table's blocks to the numbers and codes that a stream stores."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cltool.data import limits
from cltool.data.manifest import ColumnKind, ColumnSchema
from cltool.data.names import Vocabulary, tidy
from cltool.data.settings import Dialect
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
from cltool.data.tables.files import Block, Table
from cltool.data.tables.header import find_columns
from cltool.data.texts import with_texts
from cltool.errors import InputError

ABSENT = "\nIf a column is gone for good, --absent COLUMN takes all its values as missing."


@dataclass(frozen=True)
class Chunk:
    x: NDArray[Any]
    keys: Mapping[ColumnKind, Cells]
    """The cells of the label or target, and of the columns that cut or split the rows, by their kind."""


class RowReader:
    """Reads tables under one schema, and counts what it finds. Categories follow the `known` ones."""

    def __init__(
        self,
        columns: Sequence[ColumnSchema],
        known: Mapping[str, list[str]],
        dialect: Dialect,
    ) -> None:
        self.dialect, self.features = dialect, [column for column in columns if column.is_feature]
        self.texts = [column.name for column in columns if column.kind == "text"]
        if not self.features and not self.texts:
            raise InputError(
                "There is no column left to learn from. Name free text with --text.\n"
                "For a table of image files, use `prepare images`."
            )
        self.keys = sorted((each for each in columns if each.is_key), key=lambda each: not each.is_predicted)
        self.numbers = [column for column in columns if column.kind in ("number", "target")]
        self.categories = {
            each.name: Vocabulary(known.get(each.name, ()), dialect.merge_spellings)
            for each in self.features
            if each.kind == "category"
        }
        self.rows, self.skipped = 0, Counter[str]()
        self.missing = np.zeros(len(self.features) + len(self.texts), np.int64)
        self.decimals: dict[str, str] = {}
        """Each column's decimal mark, as the first file that has any shows it."""

    @property
    def input_names(self) -> list[str]:
        return [*(column.name for column in self.features), *self.texts]

    @property
    def missing_shares(self) -> dict[str, float]:
        return dict(zip(self.input_names, (self.missing / self.rows).tolist(), strict=True))

    def read(self, table: Table) -> Iterator[Chunk]:
        names = self.input_names
        gone = set(names) - find_columns(table.names, names).keys()
        absent = gone & set(find_columns(names, self.dialect.absent).values())
        own = dict(table.require([column.name for column in self.keys]))
        own |= table.require([name for name in names if name not in absent], ABSENT)
        done, marks, plain = 0, dict[str, str](), set[str]()
        for stored in _one_ahead(table.blocks(own.values(), plain)):
            size = len(next(iter(stored.values())))
            rows, done = np.arange(done, done + size) + 1, done + size
            block = {name: pa.nulls(size, pa.float64()) for name in absent}
            block |= {name: stored[own[name]] for name in own}
            for column in self.keys:  # parsed first, since a mark may say that a target is missing
                if column.kind == "target":
                    self._settle_decimals(table, block, marks)
                    cells, mark = block[column.name], marks.get(column.name, ".")
                    block[column.name] = pa.array(_numbers(cells, column, mark, rows, table))
            block, rows = self._labelled(table, block, rows)
            self._settle_decimals(table, block, marks)
            plain.update(
                own[each.name] for each in self.features if marks.get(each.name) == "." and not each.unit
            )
            x = np.empty((len(self.features), len(rows)), np.float32)
            for values, column in zip(x, self.features, strict=True):
                cells = block[column.name]
                if column.kind == "number":
                    values[:] = _numbers(cells, column, marks.get(column.name, "."), rows, table)
                else:
                    values[:] = codes(cells, self.categories[column.name], column)
            texts = np.empty((len(self.texts), len(rows)), object)
            for place, name in enumerate(self.texts):
                texts[place] = [tidy(text or "") for text in as_text(block[name]).to_pylist()]
            self.rows += len(rows)
            self.missing += np.concatenate([np.isnan(x).sum(1), (texts == "").sum(1)])
            keys = {column.kind: block[column.name] for column in self.keys}
            yield Chunk(with_texts(np.ascontiguousarray(x.T), texts.T), keys)
        self.skipped += Counter(empty=table.file.empty_rows)
        self.decimals = marks | self.decimals

    def _labelled(self, table: Table, block: Block, rows: NDArray[np.intp]) -> tuple[Block, NDArray[np.intp]]:
        for column in self.keys:
            cells = block[column.name]
            has_marks = column.kind == "label" and column.missing
            empty = np.isnan(codes(cells, Vocabulary(), column)) if has_marks else is_blank(cells)
            if empty.any() and column.is_predicted and self.dialect.skip_unlabelled:
                self.skipped["without a label"] += int(empty.sum())
                block, rows = {name: cells.filter(~empty) for name, cells in block.items()}, rows[~empty]
            elif empty.any():
                remedy = (
                    "leave such rows out with --skip-unlabelled" if column.is_predicted else "delete the row"
                )
                raise InputError(
                    f"Row {rows[empty.argmax()]:,} of {table.path} has no '{column.name}' "
                    f"({empty.sum():,} such row(s) so far).\nFill it in, or {remedy}."
                )
        return block, rows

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


def _numbers(
    cells: Cells, column: ColumnSchema, decimal: str, rows: NDArray[np.intp], table: Table
) -> NDArray[np.float64]:
    typed, text = typed_and_text(cells, is_number_type)
    values, faulty = np.array(np.nan), np.array(False)
    if typed is not None:
        values = np.asarray(typed.cast(pa.float64(), safe=False))
    if text is not None:
        parsed, faulty = parse_numbers(text, decimal, column.unit, column.missing)
        values = np.where(np.isnan(values), parsed, values)
    if marks := numeric_marks(column.missing):
        with np.errstate(over="ignore"):  # compared as float32, in which a typed file may hold them
            is_mark = np.isin(values.astype(np.float32), np.array(marks, np.float32))
        values = np.where(is_mark, np.nan, values)
    if (faulty := faulty | (np.abs(values) > np.finfo(np.float32).max)).any():
        place, unit = int(faulty.argmax()), f" and the unit '{column.unit}'" if column.unit else ""
        other = "--label" if column.kind == "target" else "--categorical or --drop"
        raise InputError(
            f"Row {rows[place]:,} of {table.path} has '{as_text(cells)[place].as_py()[:60]}' "
            f"in '{column.name}', a column of numbers with the decimal mark '{decimal}'{unit}.\n"
            f"Mend it, name it with --missing, or use {other} in prepare."
        )
    if column.unit == "%":
        bare = np.abs(values[~np.asarray(pc.match_substring(as_text(cells), "%").fill_null(True))])
        if not (bare > 1).any() and (bare > 0).any():
            raise InputError(
                f"'{column.name}' is in percent, and {table.path} has values such as {np.nanmax(bare):g} "
                "without the sign, which may be fractions.\nWrite them as percentages, with the sign."
            )
    return values


def codes(cells: Cells, vocabulary: Vocabulary, column: ColumnSchema) -> NDArray[np.float64]:
    """NaN for a missing value."""
    encoded, marks = as_text(cells).dictionary_encode(), set(numeric_marks(column.missing))

    def code(name: str) -> float:
        is_missing = (
            not name or name in column.missing or (marks and marks.intersection(numeric_marks([name])))
        )
        return np.nan if is_missing else vocabulary.code(name)

    known = [code(tidy(name)) for name in encoded.dictionary.to_pylist()]
    what = f"or more values of '{column.name}'"
    limits.require_at_most(limits.CATEGORIES, len(vocabulary.names), what, "Is that the right column?")
    return np.array([*known, np.nan])[np.asarray(encoded.indices.fill_null(-1))]
