"""The formats of a table's file, each read as frames of a bounded number of rows."""

import csv
import gzip
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from cltool.errors import InputError, describe
from cltool.streams import limits
from cltool.streams.names import some
from cltool.streams.settings import Dialect
from cltool.streams.user.tables.header import column_names, header_row
from cltool.streams.user.tables.workbook import sheets_as_csv

SEPARATORS = ",;\t|"
HEAD_LINES = 100
PARQUET, WORKBOOK, TEXT = (".parquet", ".pq"), (".xlsx", ".xlsm"), (".csv", ".tsv", ".tab", ".txt", ".gz")
OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")


class TableFile(ABC):
    path: Path
    names: list[str]
    separator = ""
    """Of a text file."""

    @abstractmethod
    def frames(self, rows: int, text: Collection[int], decimal: str) -> Iterator[pd.DataFrame]:
        """Columns are labelled by position. Those in `text` stay text; others are numbers if they can be."""


def open_file(path: Path, wanted: Sequence[str], dialect: Dialect) -> TableFile:
    """The table in `path` whose header has the most of the `wanted` names."""
    if not path.is_file():
        raise InputError(f"There is no table file at {path}.")
    if (suffix := path.suffix.lower()) in OTHER_SPREADSHEETS:
        raise InputError(f"{path} is a kind of spreadsheet that cltool cannot read. Save it as xlsx or CSV.")
    with blaming(path):
        if suffix in PARQUET:
            return Parquet(path)
        if suffix in WORKBOOK:
            return _sheet(path, wanted, dialect.sheet)
        opener: Callable[..., Any] = gzip.open if suffix == ".gz" else open
        return Delimited(
            path, partial(opener, path, "rt", encoding=dialect.encoding or "utf-8-sig", newline=""), wanted
        )


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{path} is not in the expected encoding ({getattr(error, 'encoding', error)}).\n"
            "Save it as UTF-8, or name its encoding: --encoding cp1252 for Windows, "
            "--encoding utf-16 for Excel's Unicode text."
        ) from error
    except (
        OSError,
        EOFError,
        LookupError,
        SyntaxError,  # of a workbook's XML
        ValueError,
        csv.Error,
        zlib.error,
        BadZipFile,
        pa.ArrowException,
    ) as error:
        raise InputError(f"{path} cannot be read as a table. {describe(error)}") from error


class Delimited(TableFile):
    def __init__(self, path: Path, opener: Callable[[], IO[str]], wanted: Sequence[str]) -> None:
        self.path, self.opener = path, opener
        csv.field_size_limit(limits.LINE_CHARACTERS)  # under a wrong separator, a whole line is one field
        with opener() as text:
            head, letters = [], 0
            for line in _lines(path, text):
                head.append(line)
                if len(head) == HEAD_LINES or (letters := letters + len(line)) > 2 * limits.LINE_CHARACTERS:
                    break
            is_whole = not text.read(1)
        cells = {mark: list(csv.reader(head, delimiter=mark, skipinitialspace=True)) for mark in SEPARATORS}
        self.separator = max(SEPARATORS, key=lambda mark: header_row(cells[mark], wanted)[0])
        lines = cells[self.separator] or [[]]
        (self.hits, _), self.header = header_row(lines, wanted)
        below = lines[self.header + 1 : None if is_whole else -1]  # the last may be cut short
        self.names = column_names(path, lines[self.header], below)
        self.checked = False

    def frames(self, rows: int, text: Collection[int], decimal: str) -> Iterator[pd.DataFrame]:
        self._check_rows()
        with self.opener() as file:
            list(islice(csv.reader(file, delimiter=self.separator, skipinitialspace=True), self.header + 1))
            yield from pd.read_csv(
                file,
                sep=self.separator,
                decimal=decimal,
                names=range(len(self.names)),
                index_col=False,
                usecols=range(len(self.names)),
                dtype=dict.fromkeys(text, str),
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
                chunksize=rows,
            )

    def _check_rows(self) -> None:
        """pandas pads a short row and can cut a long one, in silence, which shifts values between columns."""
        if self.checked:
            return
        with self.opener() as file:
            reader = csv.reader(_lines(self.path, file), delimiter=self.separator, skipinitialspace=True)
            width = len(self.names)
            for row in islice(reader, self.header + 1, None):
                if len(row) != width and any(map(str.strip, row[width:] if len(row) > width else row)):
                    raise InputError(
                        f"Line {reader.line_num:,} of {self.path} has {len(row)} field(s), "
                        f"and the header {width}: {some(row, 4)}.\n"
                        f"Look for a note, a stray quote, or a '{self.separator}' within a value."
                    )
        self.checked = True


def _lines(path: Path, text: IO[str]) -> Iterator[str]:
    while line := text.readline(limits.LINE_CHARACTERS + 1):
        limits.require_at_most(
            limits.LINE_CHARACTERS, len(line), f"or more characters in a line of {path}", "Is it a table?"
        )
        yield line


class Parquet(TableFile):
    def __init__(self, path: Path) -> None:
        self.path = path
        with ParquetFile(path) as file:
            header = ["" if name.startswith("__index_level_") else name for name in file.schema_arrow.names]
        self.names = column_names(path, header, [])

    def frames(self, rows: int, text: Collection[int], decimal: str) -> Iterator[pd.DataFrame]:
        def convert(position: int, column: pa.Array) -> "pd.Series[str]":
            is_number = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
            if pa.types.is_nested(column.type):
                column = pa.array(map(str, column.to_pylist()))
            return (column if is_number and position not in text else column.cast(pa.string())).to_pandas()

        with ParquetFile(self.path, pre_buffer=False, buffer_size=2**16) as file:
            for batch in file.iter_batches(rows):
                yield pd.DataFrame({n: convert(n, column) for n, column in enumerate(batch.columns)})


def _sheet(path: Path, wanted: Sequence[str], name: str | None) -> Delimited:
    """As text, so that a title, an empty row or a number stored as text is treated as in a CSV file."""
    texts = sheets_as_csv(path, name)
    sheets = {title: Delimited(path, partial(StringIO, text), wanted) for title, text in texts.items()}
    most = max(sheet.hits for sheet in sheets.values())
    titles = [title for title, sheet in sheets.items() if sheet.hits == most]
    if most and len(titles) > 1:
        raise InputError(f"{path} has the columns on the sheets {some(titles)}. Choose one with --sheet.")
    return sheets[titles[0]]
