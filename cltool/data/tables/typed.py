"""The formats that declare their cells' types: Parquet, Feather, JSON, ARFF and a DataFrame."""

import json
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pandas.io.common import get_handle
from pyarrow.parquet import ParquetFile

from cltool.data.own.frame import Frame
from cltool.data.tables.cells import Cells, from_values
from cltool.data.tables.header import TableFile

BLOCK_CELLS, JSON_ROWS = 2_000_000, 20_000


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
        for batch in self._batches(names, max(100, BLOCK_CELLS // len(places))):
            columns = map(batch.column, names)
            yield [
                from_values(each.to_pylist()) if pa.types.is_nested(each.type) else each for each in columns
            ]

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


class Json(TableFile):
    """One record a line, or a whole table as pandas writes it."""

    path: Path
    declares_types = True

    def __init__(self, path: Path, has_lines: bool, encoding: str | None) -> None:
        self.path, self.has_lines, self.encoding = path, has_lines, encoding or "utf-8-sig"
        self.stored = list(dict.fromkeys(name for frame in self._frames() for name in frame))
        self.name_fields(list(map(str, self.stored)))

    def columns(self, places: Sequence[int], plain: Container[str]) -> Iterator[list[Cells]]:
        for frame in self._frames():
            frame = frame.reindex(columns=self.stored)
            yield [from_values(frame.iloc[:, place].tolist()) for place in places]

    def _frames(self) -> Iterator[pd.DataFrame]:
        """Of Python's own values: `pandas.read_json` would guess at dates, and round large IDs."""
        with get_handle(self.path.absolute(), "r", encoding=self.encoding, compression="infer") as handles:
            if not self.has_lines:
                yield pd.DataFrame(json.load(handles.handle), dtype=object)
            records = map(json.loads, filter(str.strip, handles.handle))
            while block := list(islice(records, JSON_ROWS)):
                yield pd.DataFrame(block, dtype=object)


class Arff(TableFile):
    declares_types = True

    def __init__(self, path: Path, encoding: str | None) -> None:
        from scipy.io.arff import loadarff  # slow to import

        self.path = path
        with get_handle(
            path.absolute(), "r", encoding=encoding or "utf-8-sig", compression="infer"
        ) as handles:
            self.records, meta = loadarff(handles.handle)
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
    """A DataFrame. An index that has a name is a column, as it is in a Parquet file."""

    declares_types = True

    def __init__(self, frame: Frame) -> None:
        self.path, table = frame, frame.table
        levels = [name for name in table.index.names if name is not None and name not in table.columns]
        self.table = table.reset_index(levels) if levels else table
        self.name_fields(list(map(str, self.table.columns)))

    def columns(self, places: Sequence[int], plain: Container[str]) -> Iterator[list[Cells]]:
        size = max(100, BLOCK_CELLS // len(places))
        for start in range(0, len(self.table), size):
            yield [_cells(self.table.iloc[start : start + size, place]) for place in places]


def _cells(column: pd.Series) -> Cells:
    with suppress(pa.ArrowException, OverflowError, TypeError):
        cells = pa.table({"": column})[0].combine_chunks()
        if not pa.types.is_nested(cells.type) and not isinstance(cells.type, pa.BaseExtensionType):
            return cells
    return from_values(column.astype(object).where(column.notna(), None).tolist())
