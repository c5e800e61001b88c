"""Reading new tables under a stream's schema, and telling how they differ from it."""

import logging
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from cltool.data.manifest import Column, ColumnSchema, Manifest
from cltool.data.names import some
from cltool.data.own.frame import DataSource, Frame
from cltool.data.settings import Dialect
from cltool.data.tables.files import Table, table_files
from cltool.data.tables.header import find_columns
from cltool.data.tables.rows import RowReader
from cltool.data.tables.schema import marks_by_column
from cltool.errors import InputError

log = logging.getLogger(__name__)

NOT_LEARNED = "The run has not learned %s in '%s', and takes that as missing."


class NewTables:
    def __init__(
        self, path: DataSource, files: Sequence[DataSource], manifest: Manifest, given: Dialect
    ) -> None:
        self.path, self.manifest, self.columns = path, manifest, manifest.column_schemas()
        if isinstance(path, Frame):
            extra = [ColumnSchema(name=name, kind=kind) for kind, name in path.extra_keys.items()]
            self.columns = [*self.columns, *extra]
        self.usual = (manifest.origin and manifest.origin.dialect) or Dialect()
        remembered = {
            name: getattr(given, name) or getattr(self.usual, name)
            for name in ("no_header", "skip_unlabelled")
        }
        merges = given.merge_spellings and self.usual.merge_spellings
        self.dialect = given.model_copy(update=remembered | {"merge_spellings": merges})
        self.label = next((column.name for column in self.columns if column.is_predicted), None)
        wanted = [column.name for column in self.columns if column.is_input or column.is_predicted]
        self.tables = [Table(file, wanted, self.dialect) for file in files]
        self.retired: list[str] = []
        """The input columns that `reader` found to be gone."""
        for table in self.tables if self.dialect.no_header else ():
            _name_by_position(table, self.columns)

    def unknown_names(self) -> list[str]:
        names = [column.name for column in self.columns]
        unknown = [name for table in self.tables for name in _unknown_names(table, names)]
        return list({name.casefold(): name for name in unknown}.values())

    def reader(
        self,
        keys: Container[str],
        learned: Sequence[ColumnSchema] = (),
        changes_columns: bool = False,
        ids: Collection[str] = (),
    ) -> RowReader:
        """Of the inputs, the columns of the kinds in `keys`, and those that are newly `learned`.

        The user has named the `ids`, so no warning calls them new.
        """
        fresh, manifest = {column.name: column for column in learned}, self.manifest
        names = [column.name for column in self.columns]
        for table in self.tables:
            warn_of_new_columns(table, [*names, *fresh, *ids])
        present = set.intersection(*(set(find_columns(table.names, names)) for table in self.tables))
        inputs = [c.name for c in self.columns if c.is_input and not c.is_empty and not c.is_retired]
        gone = [name for name in inputs if not any(find_columns(t.names, [name]) for t in self.tables)]
        if changes_columns and 0 < len(gone) <= len(inputs) / 2:
            log.warning(
                "%s lacks the column(s) %s, whose values are missing from now on.", self.path, some(gone)
            )
            self.retired = gone
        added = {column.name for column in self.columns if column.is_added}
        if lacked := [name for name in inputs if name in added - present and name not in self.retired]:
            log.warning(
                "%s lacks the column(s) %s, which an update added. Their values are taken as missing.",
                self.path,
                some(lacked),
            )
        # An update cuts its rows by the --domain column, so its stream does not have that as an input.
        is_update = "domain" in keys
        known = [column for column in manifest.inputs.columns or () if not (is_update and column.is_domain)]
        calendars = {name for column in known if column.calendar for name in column.calendar.sources}
        if undated := sorted(calendars - present):
            log.warning(
                "%s lacks %s, so the inputs made of those dates are missing.", self.path, some(undated)
            )

        def is_read(column: ColumnSchema) -> bool:
            if column.is_input:
                return not column.is_empty and column.name not in fresh
            if column.is_date:
                return column.name in present and (column.name in calendars or is_update)
            if column.kind == "weight" and column.kind in keys and not is_update:
                return any(find_columns(table.names, [column.name]) for table in self.tables)
            return column.kind in keys and (column.name in present or column.kind not in ("domain", "split"))

        marks = marks_by_column(names, self.dialect.missing, None if manifest.target else self.label)
        columns = [
            column.model_copy(
                update={
                    "missing": column.missing
                    + (marks[column.name] if column.is_input or column.is_predicted else ()),
                    "decimal": column.decimal or self.usual.decimal,
                    "is_retired": column.is_retired or column.name in (*self.retired, *lacked),
                }
            )
            for column in filter(is_read, self.columns)
        ]
        known = [_filled(column, fresh.get(column.name), changes_columns) for column in known]
        offsets = {column.name: column.offset for column in known if column.name not in fresh}
        offsets |= {manifest.target: manifest.target_offset} if manifest.target else {}
        columns += [
            column.model_copy(update={"is_retired": True}) for column in learned
        ]  # a file may lack one
        return RowReader(columns, self.dialect, known, offsets)

    def tell_differences(self, reader: RowReader, of_new_categories: str) -> None:
        shares = reader.missing_shares
        expected = shares.keys() - reader.optional
        _warn_of_emptier_columns([column for column in self.columns if column.name in expected], shares)
        for reason, count in reader.skipped.items():
            log.info(
                "Used %s row(s) of %s, and left out %s %s.",
                f"{reader.rows:,}",
                self.path,
                f"{count:,}",
                reason,
            )
        for name, categories in reader.categories.items():
            if new := categories.names[categories.known :]:
                log.warning(of_new_categories, some(new), name)


@contextmanager
def new_tables(path: DataSource, manifest: Manifest, given: Dialect) -> Iterator[NewTables]:
    with ExitStack() as resources:
        yield NewTables(path, table_files([path], resources), manifest, given)


def _filled(column: Column, schema: ColumnSchema | None, changes_columns: bool) -> Column:
    """An empty column's place is that of a number, and its first values may be names."""
    if schema is None or schema.kind != "category":
        return column
    return column.model_copy(update={"categories": [], "as_number": not changes_columns})


def _name_by_position(table: Table, columns: Sequence[ColumnSchema]) -> None:
    """A file without a header has the stream's columns, perhaps less the label, or all but the inputs."""
    names = [column.name for column in columns]
    unlabelled = [column.name for column in columns if not column.is_predicted]
    for choice in (names, unlabelled, [column.name for column in columns if not column.is_key]):
        if len(choice) == len(table.file.fields):
            table.file.fields = choice
            return
    raise InputError(
        f"{table.path} has {len(table.file.fields)} columns and no header, and the stream had {len(names)}."
    )


def _unknown_names(table: Table, names: Collection[str]) -> list[str]:
    known = set(find_columns(table.names, names).values())
    return [name for name in table.names if name not in known]


def warn_of_new_columns(table: Table, names: Collection[str]) -> None:
    if new := _unknown_names(table, names):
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
