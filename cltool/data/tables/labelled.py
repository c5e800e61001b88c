"""From labelled rows in memory to a stream's domains."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cltool.data.manifest import Column, ColumnKind, ColumnSchema, Inputs, Origin
from cltool.data.names import Vocabulary
from cltool.data.own.known_rows import KnownRows
from cltool.data.own.splits import FREE, Split, side_named, split_domain
from cltool.data.tables import cuts
from cltool.data.tables.cells import Cells
from cltool.data.tables.files import Table
from cltool.data.tables.rows import RowReader, codes
from cltool.data.tables.twins import Duplicates
from cltool.data.texts import hashable, values_of
from cltool.data.writer import StreamData
from cltool.errors import InputError


class LabelledRows:
    """All rows of some tables, in memory."""

    def __init__(self, tables: Sequence[Table], reader: RowReader) -> None:
        self.tables, self.reader = tables, reader
        parts = [list(reader.read(table)) for table in tables]
        if not reader.rows:
            raise InputError(f"No row of {tables[0].path} has a label.")
        self.lengths = [sum(len(chunk.x) for chunk in part) for part in parts]
        self.keys = [chunk.keys for part in parts for chunk in part]
        self.x = np.concatenate([chunk.x for part in parts for chunk in part])
        self.values = values_of(self.x)

    def key(self, kind: ColumnKind) -> ColumnSchema | None:
        return next((column for column in self.reader.keys if column.kind == kind), None)

    def cells(self, kind: ColumnKind) -> list[Cells]:
        return [keys[kind] for keys in self.keys]

    def coded(self, column: ColumnSchema) -> tuple[NDArray[np.intp], list[str]]:
        names = Vocabulary()
        parts = [codes(cells, names, column) for cells in self.cells(column.kind)]
        return np.concatenate(parts).astype(np.intp), names.names

    def as_stream(
        self,
        cut: cuts.Cut,
        classes: Vocabulary,
        origin: Origin,
        has_missing: Sequence[bool],
        first_number: int = 0,
        known: KnownRows | None = None,
    ) -> StreamData:
        """Classes and categories come only from the rows of `cut`, after those that are known."""
        used, split = np.concatenate([rows for _, rows in cut]), self.key("split")
        target = self.key("target")
        y = np.concatenate(self.cells("target")).astype(np.float32) if target else self._labels(classes, used)
        columns = [
            Column(name=each.name, gaps=gaps)
            if each.kind == "number"
            else self._categorical(each.name, values, used)
            for each, values, gaps in zip(self.reader.features, self.values.T, has_missing, strict=True)
        ]
        sides: Split = np.full(len(y), FREE, np.int8)
        if split:
            given, words = self.coded(split)
            sides[:] = np.take([side_named(word, f"the column '{split.name}'") for word in words], given)
        sides = known.constrain(self.x, sides) if known else sides
        twins, domains = Duplicates.among(hashable(self.x), None if known else cut[0][1]), []
        for number, (name, rows) in enumerate(cut, first_number):
            hashes = twins.place(rows, sides) if twins else None
            domains.append(split_domain(name, number, rows, self.x, y, origin, sides, hashes))
        inputs = Inputs(
            kind="table", shape=(len(columns),), dtype="float32", columns=columns, texts=self.reader.texts
        )
        return StreamData(classes.names, inputs, domains, origin, target=target.name if target else None)

    def _labels(self, classes: Vocabulary, used: NDArray[np.intp]) -> NDArray[np.intp]:
        label = self.reader.keys[0]
        y, names = self.coded(label)
        class_of = np.zeros(len(names), np.intp)
        for code in np.unique(y[used]):
            class_of[code] = classes.code(names[code])
        classes.warn_of_variants(f"the column '{label.name}'", cuts.MERGE)
        return np.take(classes.sort(), class_of)[y]

    def _categorical(self, name: str, cells: NDArray[np.float32], used: NDArray[np.intp]) -> Column:
        """Renumber `cells` in the order of the domains, so that no code depends on a later domain."""
        categories = self.reader.categories[name]
        categories.warn_of_variants(f"the column '{name}'", cuts.MERGE)
        order = pd.Index(pd.unique(np.concatenate([np.arange(categories.known), cells[used]]))).dropna()
        places = order.get_indexer(pd.Index(cells))
        cells[:] = np.where(places < 0, np.nan, places)
        return Column(name=name, categories=[categories.names[int(code)] for code in order])
