"""The formats that declare their cells' types: Parquet, Feather, JSON, ARFF and a DataFrame."""

import json
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from cltool.data.own.frame import Frame
from cltool.data.tables.arrow_types import class_names, from_arrow, from_pandas, named
from cltool.data.tables.cells import Cells, from_values
from cltool.data.tables.header import TableFile
from cltool.data.tables.packing import open_text
from cltool.errors import InputError

BLOCK_CELLS, JSON_ROWS, FILE_ROWS = 2_000_000, 20_000, 256


class Arrow(TableFile):
    """Parquet or Feather."""

    declares_types = True

    def __init__(self, path: Path, is_parquet: bool) -> None:
        from pyarrow.dataset import dataset  # slow to import

        self.path, self.is_parquet = path, is_parquet
        self.dataset = dataset(path.absolute(), format="parquet" if is_parquet else "feather")
        self.stored = self.dataset.schema.names
        self.name_fields(["" if name.startswith("__index_level_") else name for name in self.stored])

    def columns(self, places: Sequence[int], plain: Container[str]) -> Iterator[list[Cells]]:
        names = [self.stored[place] for place in places]
        schema = self.dataset.schema
        has_files = any("binary" in str(schema.field(name).type) for name in names)
        for batch in self._batches(names, FILE_ROWS if has_files else max(100, BLOCK_CELLS // len(places))):
            yield _columns(batch.select(names), schema, class_names(schema))

    def _batches(self, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        if not self.is_parquet:
            yield from self.dataset.to_batches(
                columns=names, batch_size=rows, batch_readahead=0, use_threads=False
            )
            return
        with ParquetFile(
            self.path, pre_buffer=False, buffer_size=2**16
        ) as file:  # less than a row group in memory
            yield from file.iter_batches(rows, columns=names)


def _columns(batch: Any, schema: Any, classes: Mapping[str, Cells]) -> list[Cells]:
    return [
        named(cells, classes[name]) if name in classes else from_arrow(cells, schema.field(name))
        for name, cells in zip(batch.schema.names, batch.columns, strict=True)
    ]


class Json(TableFile):
    """One record a line, or a whole table as pandas writes it."""

    path: Path

    def __init__(self, path: Path, has_lines: bool, encoding: str | None) -> None:
        self.path, self.has_lines, self.encoding = path, has_lines, encoding
        names: dict[Any, None] = {}
        for frame in self._frames():
            names |= dict.fromkeys(frame)
            # Some programs put every number in quotes, which then say nothing.
            self.declares_types |= bool(
                frame[:100].map(lambda value: type(value) in (int, float) and value == value).any(axis=None)
            )
        self.stored = list(names)
        self.name_fields(list(map(str, self.stored)))

    def columns(self, places: Sequence[int], plain: Container[str]) -> Iterator[list[Cells]]:
        for frame in self._frames():
            frame = frame.reindex(columns=self.stored)
            yield [from_values(frame.iloc[:, place].tolist()) for place in places]

    def _frames(self) -> Iterator[pd.DataFrame]:
        """Of Python's own values: `pandas.read_json` would guess at dates, and round large IDs."""
        with open_text(self.path, self.encoding) as file:
            if not self.has_lines:
                yield pd.DataFrame(json.load(file), dtype=object)
            records = (self._record(number, line) for number, line in enumerate(file, 1) if line.strip())
            while block := list(islice(records, JSON_ROWS)):
                yield pd.DataFrame(block, dtype=object)

    def _record(self, number: int, line: str) -> Any:
        try:
            return json.loads(line)
        except json.JSONDecodeError as error:
            raise InputError(
                f"Line {number:,} of {self.path} is no whole JSON record: {error.msg}.\n"
                "Mend it or, if the file is one JSON array, name it .json."
            ) from error


class Arff(TableFile):
    declares_types = True

    def __init__(self, path: Path, encoding: str | None) -> None:
        from scipy.io.arff import loadarff  # slow to import

        self.path = path
        with open_text(path, encoding) as file:
            self.records, meta = loadarff(file)
        self.stored = meta.names()
        self.name_fields(self.stored)

    def columns(self, places: Sequence[int], plain: Container[str]) -> Iterator[list[Cells]]:
        yield [
            pa.array(values, mask=values == b"?").cast(pa.string()).dictionary_encode()
            if values.dtype.kind == "S"
            else pa.array(
                values.astype("datetime64[us]") if values.dtype.kind == "M" else values, from_pandas=True
            )
            for values in (self.records[self.stored[place]] for place in places)
        ]


class InMemory(TableFile):
    """A frame. An index that has a name is a column, as it is in a Parquet file."""

    declares_types = True

    def __init__(self, frame: Frame) -> None:
        self.path, self.arrow, table = frame, frame.arrow, frame.table
        levels = [name for name in table.index.names if name is not None and name not in table.columns]
        self.table = table.reset_index(levels) if levels else table
        self.name_fields(
            list(map(str, self.table.columns if self.arrow is None else self.arrow.column_names))
        )

    def columns(self, places: Sequence[int], plain: Container[str]) -> Iterator[list[Cells]]:
        size = max(100, BLOCK_CELLS // max(1, len(places)))
        if self.arrow is not None:
            table, names = self.arrow.select(places), class_names(self.arrow.schema)
            for batch in table.combine_chunks().to_batches(size):
                yield _columns(batch, table.schema, names)
            return
        for start in range(0, len(self.table), size):
            yield [from_pandas(self.table.iloc[start : start + size, place]) for place in places]
