"""A table's rows, as the numbers and codes that a stream stores."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cltool.errors import InputError
from cltool.streams import limits
from cltool.streams.names import Vocabulary, tidy
from cltool.streams.settings import Dialect
from cltool.streams.user.tables.files import blaming, open_file
from cltool.streams.user.tables.header import find_columns
from cltool.streams.user.tables.numbers import decimal_evidence, is_number, to_numbers

CHUNK_CELLS, SAMPLE_CELLS = 2_000_000, 200_000

Features = Mapping[str, Vocabulary | None]
"""The columns that a model takes, in order: each with its categories, or None for numbers."""


@dataclass(frozen=True)
class Chunk:
    x: NDArray[np.float32]
    keys: pd.DataFrame
    """The text of the other columns that were asked for, indexed by row from 1."""


class Table:
    """A file with the `wanted` columns. Its rows count from 1 below the header, without the empty ones."""

    def __init__(
        self, path: Path, wanted: Sequence[str], dialect: Dialect, usual_decimal: str | None = None
    ) -> None:
        self.path, self.dialect, self.usual_decimal = path, dialect, usual_decimal
        self.file = open_file(path, wanted, dialect)
        self.names = [name for name in self.file.names if name]
        limits.require_at_most(limits.COLUMNS, len(self.names), f"columns in {path}", "Is it transposed?")
        self.find(wanted)
        self.decimal = "."

    def find(self, wanted: Collection[str]) -> Mapping[str, str]:
        return find_columns(self.path, self.names, wanted)

    @cached_property
    def sample(self) -> pd.DataFrame:
        """The first rows, as text."""
        for frame in self.frames(self.names, SAMPLE_CELLS):
            return frame
        raise InputError(f"{self.path} has no rows below its header.")

    def frames(self, text: Collection[str], cells: int = CHUNK_CELLS) -> Iterator[pd.DataFrame]:
        """All named columns. Those in `text` are tidy text, and an empty cell is missing."""
        places = {name: place for place, name in enumerate(self.file.names) if name}
        rows, done = max(100, cells // len(self.file.names)), 0
        with blaming(self.path):
            for raw in self.file.frames(rows, {places[name] for name in text}, self.decimal):
                frame = pd.DataFrame({name: _tidy(raw[place]) for name, place in places.items()})
                frame = frame[frame.notna().any(axis=1)]
                if len(frame):
                    yield frame.set_axis(pd.RangeIndex(done + 1, done + 1 + len(frame)))
                    done += len(frame)

    def chunks(self, features: Features, keys: Collection[str] = ()) -> Iterator[Chunk]:
        """`keys` are columns that every row must fill, such as the label."""
        own = self.find([*features, *keys])
        numeric = {own[name] for name, categories in features.items() if categories is None}
        self.decimal = self._decimal_mark(numeric)
        for frame in self.frames(set(own.values()) - numeric):
            for key in keys:
                if (empty := frame[own[key]].isna()).any():
                    raise InputError(
                        f"Row {empty.idxmax():,} of {self.path} has no '{key}' "
                        f"({empty.sum():,} such row(s) so far).\n"
                        "Fill it in, or delete the row if it holds units, a total or a note."
                    )
            x = np.empty((len(frame), len(features)), np.float32)
            for place, (name, categories) in enumerate(features.items()):
                cells = frame[own[name]]
                cells = cells.mask(cells.isin(self.dialect.missing)) if self.dialect.missing else cells
                x[:, place] = self._numbers(cells) if categories is None else codes(cells, categories)
            yield Chunk(x, pd.DataFrame({key: frame[own[key]] for key in keys}, index=frame.index))

    def _decimal_mark(self, numeric: Collection[str]) -> str:
        cells = (cell for name in numeric for cell in self.sample[name].dropna().unique())
        if not self.file.separator:  # Parquet's numbers are typed
            return self.dialect.decimal or "."
        shown, ambiguous = decimal_evidence(cells)
        if known := self.dialect.decimal or shown:
            return known
        # The separator, earlier files and the cell's own mark each suggest a reading, and two must agree.
        usual = "," if self.file.separator == ";" else "."
        if ambiguous and self.usual_decimal and (self.usual_decimal in (usual, *ambiguous)):
            return self.usual_decimal
        if ambiguous and (self.usual_decimal or usual not in ambiguous):
            raise InputError(
                f"'{ambiguous}' in {self.path} may have a decimal mark or a thousands separator.\n"
                "Name the decimal mark: --decimal . or --decimal ,"
            )
        return usual

    def _numbers(self, cells: "pd.Series[Any]") -> NDArray[np.float64]:
        typed = cells.dtype.kind in "iuf"
        values = cells.to_numpy(np.float64) if typed else to_numbers(cells.astype("str"), self.decimal)
        if marks := [mark for mark in self.dialect.missing if is_number(mark) or "inf" in mark.lower()]:
            values = np.where(
                np.isin(values, [float(mark.replace(",", ".")) for mark in marks]), np.nan, values
            )
        if (bad := np.abs(values) > np.finfo(np.float32).max).any():
            row = cells.index[int(bad.argmax())]
            raise InputError(
                f"Row {row:,} of {self.path} has '{str(cells[row])[:60]}' in '{cells.name}', "
                f"a column of numbers with the decimal mark '{self.decimal}'.\n"
                "Mend it, name it as a gap with --missing, or use --categorical or --drop in prepare."
            )
        return values


def codes(cells: "pd.Series[str]", vocabulary: Vocabulary) -> NDArray[np.float64]:
    """NaN for a gap."""
    places, names = cells.factorize()
    known = np.array([*map(vocabulary.code, names), np.nan])
    limits.require_at_most(
        limits.CATEGORIES,
        len(vocabulary.names),
        f"or more values of '{cells.name}'",
        "Is that the right column?",
    )
    return known[places]


def _tidy(cells: "pd.Series[Any]") -> "pd.Series[Any]":
    if cells.dtype.kind in "iuf":
        return cells
    places, names = cells.astype("str").factorize()
    return pd.Series(
        np.array([*(tidy(name) or None for name in names), None], object)[places], cells.index, "str"
    )
