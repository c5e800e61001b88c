"""CSV and its kin. Arrow parses a block of plain lines, and Python's csv module any block that is not."""

import csv
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import StringIO
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv as arrow

from cltool.data import limits
from cltool.data.names import some
from cltool.data.settings import Dialect
from cltool.data.tables.cells import Cells, blank_rows, is_blank
from cltool.data.tables.header import HEAD_ROWS, TableFile, header_row
from cltool.data.tables.packing import open_text
from cltool.errors import InputError

SEPARATORS = ",;\t|"
BLOCK_CHARACTERS = 2**23


class Delimited(TableFile):
    path: Path

    def __init__(self, path: Path, wanted: Sequence[str], dialect: Dialect) -> None:
        self.path, self.encoding = path, dialect.encoding
        with self._opened() as file:
            head, size = [], 0
            for line in islice(self._lines(file), HEAD_ROWS):
                head.append(line)
                if (size := size + len(line)) > BLOCK_CHARACTERS:
                    break
            is_whole = not file.read(1)
            rows = {mark: list(_reader(head, mark)) for mark in SEPARATORS}
            self.separator = max(SEPARATORS, key=lambda mark: header_row(rows[mark], wanted)[0])
            first_row = self.read_header(rows[self.separator], wanted, dialect)
            list(islice(reader := _reader(head, self.separator), first_row))
        self.first_line = reader.line_num
        below = rows[self.separator][first_row : None if is_whole else -1]  # the last may be cut short
        if self._has_row_names([row for row in below if any(map(str.strip, row))], head[self.first_line :]):
            self.fields.insert(0, "")

    def _has_row_names(self, rows: list[list[str]], lines: list[str]) -> bool:
        """R writes a name before each row, quoted or counting up, and none for that column."""
        if {len(row) for row in rows} != {self.header_width + 1} or not any(row[-1].strip() for row in rows):
            return False
        names = [row[0] for row in rows]
        counts = (
            len(names) > 2
            and all(map(str.isdecimal, names))
            and all(a < b for a, b in pairwise(map(int, names)))
        )
        return counts or (len(set(names)) == len(names) and "".join(lines).lstrip().startswith('"'))

    def columns(self, places: Sequence[int], plain: Container[str]) -> Iterator[list[Cells]]:
        with self._opened() as file:
            lines, done = self._lines(file), self.first_line
            list(islice(lines, done))
            while text := file.read(BLOCK_CHARACTERS):
                text += next(lines, "")
                count = text.count("\n") + (not text.endswith("\n"))
                numbers = {place for place in places if self.fields[place] in plain}
                block = self._by_arrow(text, count, places, numbers) if numbers else None
                if not (block := block or self._by_arrow(text, count, places, numbers=())):
                    block, count = self._by_python(chain(StringIO(text), lines), count, places, done)
                done += count
                yield block

    def _by_arrow(
        self, text: str, lines: int, places: Sequence[int], numbers: Container[int]
    ) -> list[Cells] | None:
        """None unless every line is one whole row, none is empty, and `numbers` hold only numbers."""
        if '"' in text and (f'{self.separator} "' in text or text[text.rfind("\n", 0, -1) :].count('"') % 2):
            return None
        width = len(next(_reader([text[: text.find("\n") + 1] or text], self.separator)))
        names, spare = list(map(str, range(width))), range(len(self.fields), width)
        kinds = {str(place): pa.float64() if place in numbers else pa.string() for place in [*places, *spare]}
        with suppress(pa.ArrowInvalid, pa.ArrowKeyError):
            table = arrow.read_csv(
                pa.BufferReader(text.encode()),
                arrow.ReadOptions(column_names=names, block_size=max(2**20, 1024 * width)),
                arrow.ParseOptions(delimiter=self.separator),
                arrow.ConvertOptions(
                    include_columns=list(kinds),
                    column_types=kinds,
                    strings_can_be_null=True,
                    null_values=[""],
                ),
            )
            columns = [column.combine_chunks() for column in table.columns]
            has_more = not all(is_blank(cells).all() for cells in columns[len(places) :])
            is_whole = width >= len(self.fields) and len(table) == lines and not has_more
            if is_whole and not blank_rows(columns).any():
                return columns[: len(places)]
        return None

    def _by_python(
        self, lines: Iterator[str], count: int, places: Sequence[int], done: int
    ) -> tuple[list[Cells], int]:
        """The rows that start in the next `count` lines, and the number of lines that they take."""
        taken: list[str] = []

        def note(line: str) -> str:
            taken.append(line)
            return line

        reader, rows, width = _reader(map(note, lines), self.separator), [], len(self.fields)
        while (start := reader.line_num) < count:
            taken.clear()
            row = None
            with suppress(csv.Error):  # a field past the limit
                row = next(reader)
            if row is None or (len(taken) > 1 and self._is_stray_quote(taken)):
                raise InputError(
                    f"Line {done + start + 1:,} of {self.path} opens a quote that swallows the rows below.\n"
                    "Remove that quote, or put the whole value in quotes and double the one within."
                )
            if not any(map(str.strip, row)):
                is_kept = self.keeps_empty_rows and "".join(taken).strip(" \r\n")
                rows += [[""] * width] if is_kept else []
                self.empty_rows += not is_kept
            elif len(row) < width or any(map(str.strip, row[width:])):
                raise InputError(
                    f"Line {done + start + 1:,} of {self.path} has {len(row)} field(s), "
                    f"and the header {width}: {some(row, 4)}.\n"
                    f"Look for a note, a stray quote, or a '{self.separator}' within a value."
                )
            else:
                rows.append(row)
        columns = [pa.array([row[place] or None for row in rows], pa.string()) for place in places]
        return columns, reader.line_num

    def _is_stray_quote(self, lines: list[str]) -> bool:
        """Whether a row of several lines is badly quoted, or its lines look like rows of their own."""
        try:
            list(csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True))
        except csv.Error:
            return True
        counts, width = [line.count(self.separator) + 1 for line in lines if line.strip()], len(self.fields)
        if self.separator == "," and width < 4:  # a few lines of prose may have that many commas by chance
            return counts.count(width) > 0.8 * len(counts) and len(counts) * (width - 1) > 3
        return sum(count >= width for count in counts) > 0.8 * len(counts) > 1

    @contextmanager
    def _opened(self) -> Iterator[IO[str]]:
        field_limit = csv.field_size_limit(limits.LINE_CHARACTERS)
        try:
            with open_text(self.path, self.encoding) as file:
                yield file
        finally:
            csv.field_size_limit(field_limit)

    def _lines(self, file: IO[str]) -> Iterator[str]:
        while line := file.readline(limits.LINE_CHARACTERS + 1):
            what = f"or more characters in a line of {self.path}"
            limits.require_at_most(limits.LINE_CHARACTERS, len(line), what, "Is it a table?")
            yield line


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)
