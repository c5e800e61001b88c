"""Turn tables into the domains of a new stream, or into the domains that an update adds to a run."""

import logging
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

import numpy as np

from cltool.data.alignment import positions
from cltool.data.manifest import ColumnSchema, Manifest, Origin, TableSchema
from cltool.data.names import Vocabulary, some
from cltool.data.own.frame import DataSource, Frame
from cltool.data.own.hashing import as_people
from cltool.data.own.splits import Cut, Labelled, all_rows, has_groups_to_split, split_domains
from cltool.data.own.updates import Arrival
from cltool.data.personal_columns import EMAILS, PERSONAL
from cltool.data.settings import Dialect, TableSettings
from cltool.data.sites import cut_of, names_a_period
from cltool.data.stream_data import StreamData
from cltool.data.tables import cuts, schema
from cltool.data.tables.cells import marks_that_fit
from cltool.data.tables.files import InputTable
from cltool.data.tables.header import find_columns, header_hint
from cltool.data.tables.labelled import LabelledRows
from cltool.data.tables.new_tables import NewTables, new_tables, warn_of_new_columns
from cltool.data.tables.panels import names_a_panel, panel_keys
from cltool.data.tables.rows import RowReader
from cltool.errors import InputError

log = logging.getLogger(__name__)

MANY_CLASSES = 100
"""A numeric label with more classes than this gets a warning that it may be a regression target."""
MIN_CLASSES_OF_AN_ID = 50
"""A label with more classes than this, and with fewer than two rows a class, is refused as an ID or a
quantity. Both numbers of classes were chosen by judgement."""
STORED_DIALECT_FIELDS = {"missing", "date_format", "merge_spellings", "no_header", "skip_unlabelled"}
"""These reading options are stored with a stream, and apply to later data too."""


def first_domains(
    files: Sequence[DataSource], settings: TableSettings, earlier: Manifest | None = None
) -> StreamData:
    """Read tables into the content of a new stream.

    If the manifest of an `earlier` reading is given, its numeric columns and its date inputs are kept.
    """
    if settings.label is None and settings.target is None:
        raise InputError(
            "Name the column to predict: --label COLUMN, or --target COLUMN for a number.\n"
            "Outside prepare, use --set stream.label=COLUMN or --set stream.target=COLUMN."
        )
    tables = [InputTable(path, [name for name, _ in settings.roles], settings) for path in files]
    columns = _with_earlier_inputs(schema.infer_schema(tables, settings), earlier)
    names = [column.name for column in columns]
    for table in tables[1:]:
        warn_of_new_columns(table, [*names, *settings.drop])
    time = find_columns(names, [settings.time])[settings.time] if settings.time else None
    required_dates = time
    parts = {column.name for column in earlier.inputs.columns or ()} if earlier else None

    def read() -> LabelledRows:
        return LabelledRows(
            tables, RowReader(columns, settings), required_dates, names, parts, _unused(columns)
        )

    rows = read()
    _require_inputs(columns, has_sites_and_dates=bool(settings.domain and rows.dates))
    time = time or rows.column_of_time()
    rule, cut = _first_cut(settings, rows, time)
    kept = cut[: settings.domains]
    data = rows.labelled(Vocabulary((), settings.merge_spellings), all_rows(kept), cut[0][1], time)
    numbers = {column.name for column in columns if column.kind == "number" and not column.unit}
    numbers -= schema.named_columns(tables[0], settings.numeric)
    numbers -= {c.name for c in earlier.column_schemas() if c.kind == "number"} if earlier else set()
    # A column of customers stays an input if it is a panel's key, as when each one's orders are forecast.
    personal = (column.name for column in columns if column.note == PERSONAL and column.name in data.keys)
    members = [name for name in personal if names_a_panel(data.keys[name], data, kept)][:1]
    keys = panel_keys(data, kept, numbers)
    columns = [
        c.model_copy(update={"note": "", "is_forced": True}) if c.name in members else c for c in columns
    ]
    columns = _with_panel_keys(columns, keys + members)
    schema.tell_left_out(columns)
    if numbered := [name for name in keys if name in numbers]:
        log.info(
            "The numbers in %s recur in every period, as the IDs of stores do, so they are taken as "
            "categories. Name a column with --numeric to keep it numeric.",
            some(numbered),
        )
    if numbered or members:
        rows = read()
        data = rows.labelled(Vocabulary((), settings.merge_spellings), all_rows(kept), cut[0][1], time)
    emails = None if settings.group else _emails_to_group_by(columns, data, kept)
    if emails:
        columns = [c.model_copy(update={"kind": "group"}) if c.name == emails else c for c in columns]
        data = replace(data, groups=as_people(data.keys[emails]))
    reader = rows.reader
    decimal_marks = reader.decimals.values() or [settings.decimal or tables[0].file.usual_decimal]
    are_periods = all(names_a_period(name, settings.domain or "") for name, _ in cut)
    columns = [
        c.model_copy(update={"holds_periods": are_periods}) if c.kind == "domain" else c for c in columns
    ]
    has_unread_dates = len(rows.dates) < len(reader.dates)
    origin = Origin(
        seed=settings.seed,
        test_share=settings.test_share,
        by_time=bool(time or settings.chunks or are_periods or has_unread_dates),
        label=settings.label,
        time=time,
        cut=rule,
        group=settings.group or emails,
        weight=reader.weight.name if reader.weight else None,
        dialect=Dialect(
            decimal="," if "," in decimal_marks else ".", **settings.model_dump(include=STORED_DIALECT_FIELDS)
        ),
    )
    if settings.label is not None:
        _check_classes(data.classes, reader.rows, settings.label, tables[0])
    data.hold_out(kept, settings.test_only)
    domains = split_domains(data, kept, origin)
    used = sum(len(domain.train.y) + len(domain.test.y) for domain in domains)
    reader.skipped["that repeat a test row or its group"] = len(all_rows(kept)) - used
    reader.skipped["past stream.domains"] = reader.rows - len(all_rows(kept))
    table_schema = TableSchema(columns=rows.settled(columns), used=used, skipped=+reader.skipped)
    target = rows.key("target")
    return StreamData(
        data.classes,
        data.inputs,
        domains,
        origin,
        table=table_schema,
        target=target.name if target else None,
        target_offset=reader.offsets.get(target.name, 0) if target else 0,
        keys=data.key_columns,
    )


def _unused(columns: Iterable[ColumnSchema]) -> list[ColumnSchema]:
    return [column for column in columns if column.note]


def _with_earlier_inputs(columns: Sequence[ColumnSchema], earlier: Manifest | None) -> list[ColumnSchema]:
    """Keep each column that identifies people as an input if the `earlier` manifest had it as one."""
    inputs = {c.name: c for c in earlier.column_schemas() if c.is_feature} if earlier else {}
    return [inputs.get(c.name, c) if c.note in (EMAILS, PERSONAL) else c for c in columns]


def _emails_to_group_by(columns: Sequence[ColumnSchema], data: Labelled, cut: Cut) -> str | None:
    """Return the name of a column of e-mail addresses by which to group the split, or None.

    The addresses must repeat, and every domain must have enough of them to hold some out.
    """
    name = next((each.name for each in columns if each.note == EMAILS and each.name in data.keys), None)
    if name is None or not has_groups_to_split(people := as_people(data.keys[name]), cut):
        return None
    return name if len(np.unique(people)) < len(people) else None


def _require_inputs(columns: Sequence[ColumnSchema], has_sites_and_dates: bool) -> None:
    if not has_sites_and_dates and not any(column.is_input and not column.is_empty for column in columns):
        raise InputError(
            "There is no column left to learn from, as every input column is empty or was left out. If one "
            "holds free text, name it with --text.\n"
            "For a table of image files, use `prepare images`."
        )


def _with_panel_keys(columns: Iterable[ColumnSchema], keys: Container[str]) -> list[ColumnSchema]:
    """Return the schemas with the columns named in `keys`, and no others, marked as a panel's keys."""
    as_key = {"kind": "category", "is_panel_key": True}
    return [c.model_copy(update=as_key if c.name in keys else {"is_panel_key": False}) for c in columns]


def _first_cut(settings: TableSettings, rows: LabelledRows, time: str | None) -> tuple[str, Cut]:
    """Cut a new stream's rows into domains. Return the rule that was used, such as "month", and the cut."""
    dates = rows.dates.get(time or "")
    if settings.chunks:
        order = (
            dates.argsort(kind="stable") if settings.time and dates is not None else np.arange(len(rows.x))
        )
        return "chunks", cuts.by_order(order, settings.chunks)
    if settings.time and not settings.domain and dates is not None:
        every = settings.every or cuts.fitting_period(dates)
        if not settings.every:
            log.info("Each %s makes one domain. To choose another period, use --every.", every)
        return every, cuts.without_lone_rows(cuts.by_time(dates, every))
    if len(cut := _by_names(rows, settings, time)) == 1 and not settings.domain:
        log.info(
            "The whole table makes one domain. To cut it into several, use --domain, --time or --chunks."
        )
    return "column" if settings.domain else "file", cut


def _by_names(rows: LabelledRows, dialect: Dialect, time: str | None) -> Cut:
    """Cut the rows into domains by the --domain column or else by file, in order of time where that shows."""
    if column := rows.key("domain"):
        cut = cuts.by_column(rows, column, dialect)
        source = rows.tables[0].path
        if isinstance(source, Frame) and (order := source.order_of(column.name)):
            return [cut[index] for index in positions(dict(cut), order).argsort(kind="stable")]
    else:
        cut = cuts.by_file([table.path for table in rows.tables], rows.lengths)
    return cuts.in_order_of_time(cut, rows.dates.get(time or ""), are_files=not column)


def later_domains(arrival: Arrival, dialect: Dialect, changes_columns: bool) -> StreamData:
    """Read an update's tables under the run's schema, and return the domains that it adds or adds to."""
    manifest = arrival.manifest
    origin = arrival.manifest.origin
    assert origin
    rule = cut_of(manifest)
    with new_tables(arrival.source, manifest, dialect) as new:
        learned = _learned_columns(new, changes_columns)
        reader = new.reader(
            ("label", "target", "domain", "split", "group", "weight"), learned, changes_columns
        )
        time = next(
            (c.name for c in reader.dates if c.name.casefold() == (origin.time or "").casefold()), None
        )
        fresh = [column.name for column in learned]
        rows = LabelledRows(
            new.tables,
            reader,
            time if rule in cuts.PERIODS else None,
            fresh,
            None,
            _unused([*new.columns, *learned]),
        )
    new.tell_differences(
        reader,
        "The new value(s) %s in '%s' will be learned if enough rows have them. Otherwise the "
        "model treats them as missing.",
    )
    time = time or rows.column_of_time()
    if rule in cuts.PERIODS and time:
        cut = cuts.by_time(rows.dates[time], rule)
    else:
        cut = _by_names(rows, reader.dialect, time)
    is_named_by_rows = bool(rows.key("domain") or (rule in cuts.PERIODS and time))
    if rule != "file" and not is_named_by_rows:
        cut = [(cut[0][0], all_rows(cut))]
    classes = Vocabulary(manifest.classes, reader.dialect.merge_spellings)
    used = all_rows(cut)
    data = rows.labelled(classes, used, used, time)
    if not rows.key("group") and data.groups is not None and not has_groups_to_split(data.groups, cut):
        data = replace(data, groups=None)
    splitting = origin.model_copy(update={"by_time": origin.by_time or bool(time)})
    domains = arrival.domains(data, cut, splitting, is_named_by_rows)
    if reader.weight and not origin.weight:
        origin = origin.model_copy(update={"weight": reader.weight.name})
    columns = {column.name: column for column in [*manifest.column_schemas(), *rows.settled(learned)]}
    columns |= {name: columns[name].model_copy(update={"is_retired": True}) for name in new.retired}
    table = manifest.table or TableSchema(columns=[], used=0, skipped={})
    return StreamData(
        data.classes,
        data.inputs,
        domains,
        origin,
        table=table.model_copy(update={"columns": _with_panel_keys(columns.values(), panel_keys(data, cut))}),
        target=manifest.target,
        target_offset=manifest.target_offset,
        keys=data.key_columns,
    )


def own_names(source: DataSource, manifest: Manifest, dialect: Dialect) -> list[str]:
    """Return the names of the periods or sites into which an update would cut a table, reading one column."""
    assert manifest.origin
    rule = cut_of(manifest)
    time = manifest.origin.time if rule in cuts.PERIODS else None
    with new_tables(source, manifest, dialect) as new:
        columns = [
            column
            for column in new.columns
            if (column.name == time if time else column.kind == "domain")
            and all(find_columns(table.names, [column.name]) for table in new.tables)
        ]
        if not columns:
            return []
        rows = LabelledRows(new.tables, RowReader(columns, new.dialect), time, ())
    cut = cuts.by_time(rows.dates[time], rule) if time else _by_names(rows, new.dialect, None)
    return [name for name, _ in cut]


def _learned_columns(new: NewTables, changes_columns: bool) -> list[ColumnSchema]:
    """Infer the schemas of the columns that have values for the first time, and that the run can learn."""
    names = [column.name for column in new.columns if column.is_empty]
    if changes_columns:
        names += [column.name for column in new.columns if column.note == "is empty"] + new.unknown_names()
    missing = [*(new.usual.missing if names else ()), *new.dialect.missing]
    judged = schema.infer_columns(
        new.tables, names, schema.missing_tokens_by_column(names, missing, None), {}
    )
    columns = [judged[name].model_copy(update={"is_added": True}) for name in names if name in judged]
    if not changes_columns:
        columns = [column for column in columns if column.is_feature]
    schema.tell_left_out(columns)
    if learned := [column.name for column in columns if column.is_feature or column.is_date]:
        log.warning("The update learns the column(s) %s, which had no values before.", some(learned))
    return columns


def _check_classes(classes: Sequence[str], rows: int, label: str, table: InputTable) -> None:
    """Refuse a label column that is evidently no set of classes, and warn about a doubtful one."""
    if label in classes and (hint := header_hint(table.names)):
        raise InputError(
            f"'{label}' is both the name of the label in {table.path} and one of its values.{hint}"
        )
    if len(classes) < 2:
        log.warning(
            "The label '%s' has only the one class %s, so there is nothing to learn yet.",
            label,
            some(classes),
        )
    counted = f"The label '{label}' has {len(classes):,} different values in {rows:,} rows."
    remedy = "If it is a quantity, name it with --target in place of --label."
    if len(classes) > max(MIN_CLASSES_OF_AN_ID, rows / 2):
        raise InputError(
            f"{counted} That is too many for classes.\n{remedy} If it is an ID, choose another column."
        )
    if len(classes) > MANY_CLASSES and all(map(marks_that_fit, classes)):
        log.warning("%s All are numbers, but each is taken as a separate class. %s", counted, remedy)
