"""From tables to the domains of a new stream, or to those that an update adds."""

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
from cltool.data.tables.files import Table
from cltool.data.tables.header import find_columns, header_hint
from cltool.data.tables.labelled import LabelledRows
from cltool.data.tables.new_tables import NewTables, new_tables, warn_of_new_columns
from cltool.data.tables.panels import names_a_panel, panel_keys
from cltool.data.tables.rows import RowReader
from cltool.errors import InputError

log = logging.getLogger(__name__)

MANY_CLASSES = 100
REMEMBERED = {"missing", "date_format", "merge_spellings", "no_header", "skip_unlabelled"}


def first_domains(
    files: Sequence[DataSource], settings: TableSettings, earlier: Manifest | None = None
) -> StreamData:
    """Read a new stream. It keeps to the numeric columns and the parts of dates of any `earlier` reading."""
    if settings.label is None and settings.target is None:
        raise InputError(
            "Name the column to predict: --label COLUMN, or --target COLUMN for a number.\n"
            "Without prepare, that is --set stream.label=COLUMN or stream.target."
        )
    tables = [Table(path, [name for name, _ in settings.roles], settings) for path in files]
    columns = _as_read_before(schema.settle(tables, settings), earlier)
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
    # Orders of wholesale customers, or the load of each client, are forecast by name as a store's sales are.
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
            "The numbers in %s recur in every period like the names of stores, and are taken as categories. "
            "--numeric keeps them numbers.",
            some(numbered),
        )
    if numbered or members:
        rows = read()
        data = rows.labelled(Vocabulary((), settings.merge_spellings), all_rows(kept), cut[0][1], time)
    if emails := None if settings.group else _emails_to_group_by(columns, data, kept):
        columns = [c.model_copy(update={"kind": "group"}) if c.name == emails else c for c in columns]
        data = replace(data, groups=as_people(data.keys[emails]))
    reader = rows.reader
    marks = reader.decimals.values() or [settings.decimal or tables[0].file.usual_decimal]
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
        dialect=Dialect(decimal="," if "," in marks else ".", **settings.model_dump(include=REMEMBERED)),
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


def _as_read_before(columns: Sequence[ColumnSchema], earlier: Manifest | None) -> list[ColumnSchema]:
    """Keep each column that names people an input, if an `earlier` reading took it as one."""
    inputs = {c.name: c for c in earlier.column_schemas() if c.is_feature} if earlier else {}
    return [inputs.get(c.name, c) if c.note in (EMAILS, PERSONAL) else c for c in columns]


def _emails_to_group_by(columns: Sequence[ColumnSchema], data: Labelled, cut: Cut) -> str | None:
    """Return the column of e-mail addresses, if its people have several rows and each domain has several."""
    name = next((each.name for each in columns if each.note == EMAILS and each.name in data.keys), None)
    if name is None or not has_groups_to_split(people := as_people(data.keys[name]), cut):
        return None
    return name if len(np.unique(people)) < len(people) else None


def _require_inputs(columns: Sequence[ColumnSchema], has_sites_and_dates: bool) -> None:
    if not has_sites_and_dates and not any(column.is_input and not column.is_empty for column in columns):
        raise InputError(
            "There is no column left to learn from. Name free text with --text.\n"
            "For a table of image files, use `prepare images`."
        )


def _with_panel_keys(columns: Iterable[ColumnSchema], keys: Container[str]) -> list[ColumnSchema]:
    """Mark the `keys`, and no other columns, as the categories that name a panel's members."""
    as_key = {"kind": "category", "is_panel_key": True}
    return [c.model_copy(update=as_key if c.name in keys else {"is_panel_key": False}) for c in columns]


def _first_cut(settings: TableSettings, rows: LabelledRows, time: str | None) -> tuple[str, Cut]:
    """What makes a domain, as `Origin.cut` says it, and the domains."""
    dates = rows.dates.get(time or "")
    if settings.chunks:
        order = (
            dates.argsort(kind="stable") if settings.time and dates is not None else np.arange(len(rows.x))
        )
        return "chunks", cuts.by_order(order, settings.chunks)
    if settings.time and not settings.domain and dates is not None:
        every = settings.every or cuts.fitting_period(dates)
        if not settings.every:
            log.info("Each %s makes a domain. --every chooses another period.", every)
        return every, cuts.without_lone_rows(cuts.by_time(dates, every))
    if len(cut := _by_names(rows, settings, time)) == 1 and not settings.domain:
        log.info("One table makes one domain. To cut it into more, use --domain, --time or --chunks.")
    return "column" if settings.domain else "file", cut


def _by_names(rows: LabelledRows, dialect: Dialect, time: str | None) -> Cut:
    if column := rows.key("domain"):
        cut = cuts.by_column(rows.cells("domain"), column, dialect)
        source = rows.tables[0].path
        if isinstance(source, Frame) and (order := source.order_of(column.name)):
            return [cut[place] for place in positions(dict(cut), order).argsort(kind="stable")]
    else:
        cut = cuts.by_file([table.path for table in rows.tables], rows.lengths)
    return cuts.in_order_of_time(cut, rows.dates.get(time or ""), are_files=not column)


def later_domains(arrival: Arrival, dialect: Dialect, changes_columns: bool) -> StreamData:
    manifest, origin = arrival.manifest, arrival.manifest.origin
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
    new.tell_differences(reader, "The update learns the new %s in '%s', unless too few rows have it.")
    time = time or rows.column_of_time()
    if rule in cuts.PERIODS and time:
        cut = cuts.by_time(rows.dates[time], rule)
    else:
        cut = _by_names(rows, reader.dialect, time)
    is_named_by_rows = bool(rows.key("domain") or (rule in cuts.PERIODS and time))
    if rule != "file" and not is_named_by_rows:
        cut = [(cut[0][0], all_rows(cut))]
    classes, used = Vocabulary(manifest.classes, reader.dialect.merge_spellings), all_rows(cut)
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
    """Return the periods or sites into which an update would cut a table. Only that one column is read."""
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
    """The columns that have values for the first time, and that the run can learn."""
    names = [column.name for column in new.columns if column.is_empty]
    if changes_columns:
        names += [column.name for column in new.columns if column.note == "is empty"] + new.unknown_names()
    missing = [*(new.usual.missing if names else ()), *new.dialect.missing]
    judged = schema.judge(new.tables, names, schema.marks_by_column(names, missing, None), {})
    columns = [judged[name].model_copy(update={"is_added": True}) for name in names if name in judged]
    if not changes_columns:
        columns = [column for column in columns if column.is_feature]
    schema.tell_left_out(columns)
    if learned := [column.name for column in columns if column.is_feature or column.is_date]:
        log.warning("The update learns the column(s) %s, which had no values before.", some(learned))
    return columns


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
