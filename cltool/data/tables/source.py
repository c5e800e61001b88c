"""From users' tables to a stream, and from a new table to what that stream's model takes."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import ColumnSchema, Manifest, Origin, TableSchema
from cltool.data.names import Vocabulary, some
from cltool.data.own.frame import DataSource, Frame
from cltool.data.own.known_rows import KnownRows
from cltool.data.own.new_data import Batches, LabelledBatches, UserData
from cltool.data.settings import Dialect, TableSettings
from cltool.data.tables import cuts, schema
from cltool.data.tables.cells import marks_that_fit
from cltool.data.tables.dates import read_dates
from cltool.data.tables.files import Table, partitions, table_files
from cltool.data.tables.header import header_hint
from cltool.data.tables.labelled import LabelledRows
from cltool.data.tables.new_tables import new_tables, tell_of_new_categories, warn_of_new_columns
from cltool.data.tables.rows import RowReader, codes
from cltool.data.writer import StreamData
from cltool.errors import InputError

log = logging.getLogger(__name__)

MANY_CLASSES = 100
NOT_LEARNED = "The run has not learned %s in '%s', and takes that as missing."


class Tables(UserData[TableSettings]):
    takes_frames = True

    def locate(self, paths: Sequence[DataSource]) -> list[Any]:
        return table_files(paths, self.resources)

    def context_of(self, file: Path) -> str:
        return "".join(f"/{name}={value}" for name, value in partitions(file).items())

    def build(self, files: Sequence[DataSource]) -> StreamData:
        settings = self.settings
        if settings.label is None and settings.target is None:
            raise InputError(
                "Name the column to predict: --label COLUMN, or --target COLUMN for a number.\n"
                "Without prepare, that is --set stream.label=COLUMN or stream.target."
            )
        tables = [Table(path, [name for name, _ in settings.roles], settings) for path in files]
        columns = schema.settle(tables, settings)
        schema.tell_left_out(columns)
        for table in tables[1:]:
            warn_of_new_columns(
                table, [*columns, *(ColumnSchema(name=name, kind="unused") for name in settings.drop)]
            )
        rows = LabelledRows(tables, RowReader(columns, {}, settings))
        cut, date_format = _cut(settings, rows)
        schema.warn_of_row_ids(rows.values, rows.reader.features)
        decimals = rows.reader.decimals
        marks = decimals.values() or [settings.decimal or tables[0].file.usual_decimal]
        origin = Origin(
            seed=settings.seed,
            test_share=settings.test_share,
            by_time=bool(settings.time or settings.chunks),
            label=settings.label,
            time=settings.time,
            dialect=Dialect(
                decimal="," if "," in marks else ".",
                **settings.model_dump(
                    include={"missing", "date_format", "merge_spellings", "no_header", "skip_unlabelled"}
                ),
            ),
        )
        kept, classes = cut[: settings.domains], Vocabulary(merge_spellings=settings.merge_spellings)
        has_missing = np.isnan(rows.values[cut[0][1]]).any(0).tolist()
        data = rows.as_stream(kept, classes, origin, has_missing)
        if settings.label is not None:
            _check_classes(data.classes, rows.reader.rows, settings.label, tables[0])
        if settings.target is not None:
            _check_targets(np.concatenate(rows.cells("target")), settings.target)
        rows.reader.skipped["past stream.domains"] = sum(len(each) for _, each in cut[len(kept) :])
        used, shares = sum(len(each) for _, each in kept), rows.reader.missing_shares
        settled = [
            column.model_copy(
                update={
                    "decimal": decimals.get(column.name),
                    "date_format": date_format if column.is_key and column.kind == "date" else None,
                    "missing_share": shares.get(column.name),
                }
            )
            for column in columns
        ]
        return replace(data, table=TableSchema(columns=settled, used=used, skipped=+rows.reader.skipped))

    @staticmethod
    @contextmanager
    def read_domain(
        path: DataSource, manifest: Manifest, name: str, dialect: Dialect, known: KnownRows | None
    ) -> Iterator[StreamData]:
        origin = manifest.origin
        assert origin and origin.dialect
        with new_tables(path, manifest, dialect, keys=["label", "target", "date", "split"]) as (
            tables,
            reader,
        ):
            rows = LabelledRows(tables, reader)
        order = np.arange(reader.rows)
        if time := rows.key("date"):
            order = read_dates(rows.cells("date"), str(path), dialect.date_format, time.date_format)[
                0
            ].argsort(kind="stable")
        classes = Vocabulary(manifest.classes, origin.dialect.merge_spellings)
        has_missing = [column.gaps for column in manifest.inputs.columns or ()]
        tell_of_new_categories(reader, "The update learns the new %s in '%s'.")
        data = rows.as_stream([(name, order)], classes, origin, has_missing, len(manifest.domains), known)
        yield replace(data, table=manifest.table)

    @staticmethod
    def read_inputs(path: DataSource, manifest: Manifest, dialect: Dialect) -> Batches:
        with new_tables(path, manifest, dialect, keys=()) as (tables, reader):
            tables[0].skips_empty_rows = not isinstance(path, Frame)  # whose answers go by position
            for chunk in (chunk for table in tables for chunk in reader.read(table)):
                yield range(reader.rows - len(chunk.x) + 1, reader.rows + 1), chunk.x
        tell_of_new_categories(reader, NOT_LEARNED)

    @staticmethod
    def read_labelled(
        path: DataSource, manifest: Manifest, dialect: Dialect, classes: Vocabulary
    ) -> LabelledBatches:
        with new_tables(path, manifest, dialect, keys=["label", "target"]) as (tables, reader):
            if not reader.keys:
                raise InputError("This run's stream does not name its label, so no table can supply one.")
            for chunk in (chunk for table in tables for chunk in reader.read(table)):
                if manifest.target:
                    yield chunk.x, np.array(chunk.keys["target"], np.float32)
                else:
                    yield chunk.x, codes(chunk.keys["label"], classes, reader.keys[0]).astype(np.int64)
        tell_of_new_categories(reader, NOT_LEARNED)


def _cut(settings: TableSettings, rows: LabelledRows) -> tuple[cuts.Cut, str | None]:
    """The domains, and the format of the dates that they were cut by."""
    paths = [table.path for table in rows.tables]
    if column := rows.key("domain"):
        return cuts.by_column(rows.cells("domain"), column, settings), None
    if settings.every:  # all files together, since one's dates can show how to read another's
        where = str(paths[0]) if len(paths) == 1 else "the sources together"
        dates, form = read_dates(rows.cells("date"), where, settings.date_format)
        return cuts.by_time(dates, settings.every), form
    if settings.chunks:
        return cuts.by_order(len(rows.x), settings.chunks), None
    if len(paths) == 1:
        log.info("One file makes one domain. To cut it into more, use --domain, --time or --chunks.")
    return cuts.by_file(paths, rows.lengths), None


def _check_targets(values: NDArray[np.float64], target: str) -> None:
    if 0 < (reach := np.ptp(values)) < 1000 * np.abs(values.astype(np.float32) - values).max():
        raise InputError(
            f"The target '{target}' varies by only {reach:g} around {values[0]:g}, which is too little for "
            "the seven digits that a stream keeps.\nSubtract a constant from it."
        )


def _check_classes(classes: Sequence[str], rows: int, label: str, table: Table) -> None:
    if label in classes and (hint := header_hint(table.names)):
        raise InputError(
            f"'{label}' is both the name of the label in {table.path} and one of its values.{hint}"
        )
    if len(classes) < 2:
        log.warning(
            "The label '%s' has the one class %s, which leaves nothing to learn yet.", label, some(classes)
        )
    counted = f"The label '{label}' has {len(classes):,} different values in {rows:,} rows."
    remedy = "If it is a quantity, name it with --target in place of --label."
    if len(classes) > max(50, rows / 2):
        raise InputError(f"{counted} Those are no classes.\n{remedy} If it is an ID, choose another.")
    if len(classes) > MANY_CLASSES and all(map(marks_that_fit, classes)):
        log.warning("%s Each is a number, and is taken as a class. %s", counted, remedy)
