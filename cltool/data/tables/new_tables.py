"""Reading new tables under a stream's schema, and telling how they differ from it."""

import logging
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from cltool.data.manifest import ColumnSchema, Manifest
from cltool.data.names import some
from cltool.data.own.frame import DataSource
from cltool.data.settings import Dialect
from cltool.data.tables import schema
from cltool.data.tables.files import Table, table_files
from cltool.data.tables.header import find_columns
from cltool.data.tables.rows import RowReader
from cltool.errors import InputError

log = logging.getLogger(__name__)


@contextmanager
def new_tables(
    path: DataSource, manifest: Manifest, given: Dialect, keys: Container[str]
) -> Iterator[tuple[list[Table], RowReader]]:
    """Tables to read under the stream's schema, with the columns of the kinds in `keys` beside the features.

    How they differ from that schema is told once they have been read.
    """
    usual, columns = (manifest.origin and manifest.origin.dialect) or Dialect(), manifest.column_schemas()
    remembered = ("merge_spellings", "no_header", "skip_unlabelled")
    dialect = given.model_copy(
        update={name: getattr(given, name) or getattr(usual, name) for name in remembered}
    )
    names = [column.name for column in columns]
    label = next((column.name for column in columns if column.is_predicted), None)
    marks = schema.marks_by_column(names, given.missing, None if manifest.target else label)
    with ExitStack() as resources:
        wanted = [each.name for each in columns if each.is_input or each.name == label]
        tables = [Table(file, wanted, dialect) for file in table_files([path], resources)]
        for table in tables:
            if dialect.no_header:
                _name_by_position(table, names, label)
            warn_of_new_columns(table, columns)
        optional = find_columns(
            tables[0].names, [each.name for each in columns if each.kind in ("date", "split")]
        )
        columns = [
            each.model_copy(
                update={
                    "missing": each.missing + marks[each.name] * (each.name in wanted),
                    "decimal": each.decimal or usual.decimal,
                }
            )
            for each in columns
            if each.is_input or (each.kind in keys and each.name in (label, *optional))
        ]
        known = {each.name: each.categories or [] for each in manifest.inputs.columns or ()}
        yield tables, (reader := RowReader(columns, known, dialect))
    _warn_of_emptier_columns([each for each in columns if each.is_input], reader.missing_shares)
    for reason, count in reader.skipped.items():
        log.info("Used %s row(s) of %s, and left out %s %s.", f"{reader.rows:,}", path, f"{count:,}", reason)


def _name_by_position(table: Table, names: list[str], label: str | None) -> None:
    """A file without a header has the stream's columns, with or without the label."""
    for choice in (names, [name for name in names if name != label]):
        if len(choice) == len(table.file.fields):
            table.file.fields = choice
            return
    raise InputError(
        f"{table.path} has {len(table.file.fields)} columns and no header, and the stream had {len(names)}."
    )


def tell_of_new_categories(reader: RowReader, message: str) -> None:
    for name, categories in reader.categories.items():
        if new := categories.names[categories.known :]:
            log.warning(message, some(new), name)


def warn_of_new_columns(table: Table, columns: Sequence[ColumnSchema]) -> None:
    known = set(find_columns(table.names, [column.name for column in columns]).values())
    if new := [name for name in table.names if name not in known]:
        log.warning("%s has the new column(s) %s, which the model does not use.", table.path, some(new))


def _warn_of_emptier_columns(features: Sequence[ColumnSchema], now: Mapping[str, float]) -> None:
    emptier = [
        f"'{column.name}' ({column.missing_share:.0%} before, {now[column.name]:.0%} now)"
        for column in features
        if column.missing_share is not None and now[column.name] >= min(column.missing_share + 0.2, 1)
    ]
    if emptier:
        more = f" and {len(emptier) - 8:,} more" if len(emptier) > 8 else ""
        log.warning("Far more values are missing than before in %s%s.", ", ".join(emptier[:8]), more)
