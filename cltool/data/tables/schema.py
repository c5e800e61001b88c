"""Settling a table's schema from its first rows."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from cltool.data.manifest import ColumnKind, ColumnSchema
from cltool.data.names import some, tidy
from cltool.data.personal_columns import EMAILS, PERSONAL, personal_note
from cltool.data.settings import TableSettings
from cltool.data.tables.cells import (
    CURRENCY,
    MISSING_WORDS,
    NUMBER,
    Cells,
    as_text,
    is_date_type,
    is_number_type,
    numeric_marks,
    split_unit,
    typed_and_text,
)
from cltool.data.tables.dates import dates_in_numbers
from cltool.data.tables.files import Table
from cltool.data.tables.header import find_columns
from cltool.errors import InputError

log = logging.getLogger(__name__)

ENOUGH_ROWS = 30
"""With fewer rows, values that never repeat say nothing."""
JUDGED_CELLS, JUDGED_VALUES = 200_000, 500
ID_NAME = re.compile(r"(?i:(^|.*[\W_])(id|idx|key|row)|index|unnamed: 0)|.*[a-z]I[dD]")
NUMBER_NAME = re.compile(r"(?i)(^|.*[\W_])(no|nr|num|number|serial|index)\.?")
TIME_NAME = re.compile(r"(?i).*(time|stamp|date|datum|epoch|created|updated).*|(.*[\W_])?(ts|at|dt)")
PERIOD = re.compile(r"\d{4}[- ]?[QW]\d\d?")
LEADING_ZERO = re.compile(r"0\d+")
FEW_VALUES = 10
NEVER_REPEATS = "looks like a row ID or free text, since its values do not repeat"
ROW_ID = "looks like a row ID"


def settle(tables: Sequence[Table], settings: TableSettings) -> list[ColumnSchema]:
    """The first table's columns. The number formats that a file leaves open are settled as it is read."""
    first, roles = tables[0], settings.roles
    own = first.require([name for name, _ in roles])
    kinds: dict[str, ColumnKind] = {own[name]: kind for name, kind in reversed(roles)}
    if len(kinds) < len(roles):
        raise InputError(
            f"A column cannot be the label and also cut or split the rows, or weigh them: {some(own)}."
        )
    dropped = named_columns(first, settings.drop)
    forced = dict.fromkeys(named_columns(first, settings.numeric), "number")
    if both := forced.keys() & named_columns(first, settings.categorical):
        raise InputError(f"{some(both)} cannot be both --numeric and --categorical.")
    forced |= dict.fromkeys(named_columns(first, settings.categorical), "category")
    texts = named_columns(first, settings.text)
    if twice := texts & {*kinds, *dropped, *forced}:
        raise InputError(f"{some(twice)} is named by --text and by another flag. Keep one.")
    marks = marks_by_column(first.names, settings.missing, own.get(str(settings.label)))
    columns = {name: ColumnSchema(name=name, kind="unused", note="is dropped") for name in dropped}
    columns |= {
        name: ColumnSchema(name=name, kind=kind, missing=marks[name] if kind == "label" else ())
        for name, kind in kinds.items()
        if kind not in ("target", "weight")
    }
    columns |= {name: ColumnSchema(name=name, kind="text") for name in texts}
    numeric_keys = [name for name, kind in kinds.items() if kind in ("target", "weight")]
    forced |= dict.fromkeys(numeric_keys, "number")
    columns |= judge(tables, [name for name in first.names if name not in columns], marks, forced)
    for name in numeric_keys:
        if name not in columns or columns[name].kind != "number":
            raise InputError(f"The {kinds[name]} '{name}' holds no numbers.")
        columns[name] = columns[name].model_copy(update={"kind": kinds[name]})
    for name in set(first.names) - columns.keys():
        kind: ColumnKind = "category" if forced.get(name) == "category" else "number"
        columns[name] = ColumnSchema(name=name, kind=kind, missing=marks[name], is_empty=name not in forced)
    return [columns[name] for name in first.names]


def judge(
    tables: Sequence[Table],
    names: Sequence[str],
    marks: Mapping[str, tuple[str, ...]],
    forced: Mapping[str, str],
) -> dict[str, ColumnSchema]:
    """Each of the columns that has any value, by the first rows in which it does."""
    columns: dict[str, ColumnSchema] = {}
    for table in tables:
        unsettled = find_columns(table.names, [name for name in names if name not in columns])
        rows = max(100, JUDGED_CELLS // len(table.names))
        for block in table.blocks(unsettled.values()) if unsettled else ():
            for name in unsettled.keys() - columns.keys():
                cells = block[unsettled[name]]
                is_text = table.file.declares_types and name not in table.partitions
                samples = (cells[start : start + rows] for start in range(0, len(cells), rows))
                verdicts = (
                    _judged(name, sample, marks[name], forced.get(name), is_text) for sample in samples
                )
                if column := next(filter(None, verdicts), None):
                    columns[name] = column
            if columns.keys() >= unsettled.keys():
                break
    return columns


def marks_by_column(
    names: Sequence[str], missing: Sequence[str], label: str | None
) -> dict[str, tuple[str, ...]]:
    """A mark holds for every column, or as COLUMN=MARK for one. A bare number is no mark for the label."""
    marks: dict[str, tuple[str, ...]] = dict.fromkeys(names, ())
    for text in missing:
        column, equals, mark = text.partition("=")
        if equals and (found := find_columns(names, [column])):
            marks[found[column]] += (tidy(mark),)
        else:
            marks |= {
                name: (*marks[name], tidy(text))
                for name in names
                if name != label or not numeric_marks([text])
            }
    return marks


def named_columns(table: Table, given: Sequence[str]) -> set[str]:
    """Commas separate names, unless a column has them in its own."""
    whole = find_columns(table.names, given)
    names = [name for text in given for name in ([text] if text in whole else text.split(","))]
    return set(table.require(names).values())


def _judged(
    name: str, cells: Cells, missing: tuple[str, ...], forced: str | None, is_text: bool
) -> ColumnSchema | None:
    """None where the cells are all missing. `is_text` says that the file declares its strings to be text."""

    def column(kind: ColumnKind, unit: str = "", note: str = "") -> ColumnSchema:
        return ColumnSchema(
            name=name,
            kind=kind,
            unit=unit,
            note=note,
            is_forced=forced == "category",
            missing=missing if kind in ("number", "category") else (),
        )

    if "binary" in str(cells.type) or pa.types.is_duration(cells.type):
        return column("unused", note=f"holds values of the type {cells.type}")
    absent = {*MISSING_WORDS, *map(str.lower, missing)}
    filled = [
        cell
        for text in as_text(cells).drop_null().to_pylist()
        if (cell := text.strip()).lower() not in absent
    ]
    if not filled:
        return None
    values = list(dict.fromkeys(filled))[:JUDGED_VALUES]
    if not forced and (note := personal_note(name, values)):
        return column("unused", note=note)
    if forced == "category" or (
        pa.types.is_dictionary(cells.type) and not forced and len(set(filled)) < len(filled)
    ):
        return column("category")
    typed, _ = typed_and_text(cells, lambda kind: is_number_type(kind) or is_date_type(kind))
    is_typed = typed is not None and len(typed) - typed.null_count > len(filled) / 2
    if (typed is not None and is_typed and is_date_type(typed.type)) or (
        not forced and _are_times(name, values)
    ):
        return column("date")
    if not forced and _are_row_ids(name, filled):
        return column("unused", note=ROW_ID)
    if is_typed:
        return column("number")
    if (unit := _unit(values, bool(forced), is_text)) is not None:
        return column("number", unit)
    from cltool.data.tables.date_formats import are_dates  # pandas is slow to import

    if all(map(PERIOD.fullmatch, values)):
        return column("date", note="names quarters or weeks")
    if are_dates(values):
        return column("date")
    if len(filled) >= ENOUGH_ROWS and len(set(filled)) > 0.95 * len(filled):
        return column("unused", note=NEVER_REPEATS)
    return column("category")


def _are_times(name: str, values: Sequence[str]) -> bool:
    """Whether they are numbers that mean dates. Five digits may be a duration, unless named date."""
    if not TIME_NAME.fullmatch(name) or not (found := dates_in_numbers(values)):
        return False
    years = found[0].astype("datetime64[Y]").view(np.int64) + 1970
    is_recent = bool(((years >= 1990) & (years <= 2060)).all())
    return is_recent and (len(values[0].partition(".")[0]) > 6 or "dat" in name.lower())


def _are_row_ids(name: str, cells: Sequence[str]) -> bool:
    """Whole numbers that hardly repeat, and that fill their range or have a name such as user_id."""
    if not cells[len(cells) // 2].removesuffix(".0").isdecimal():  # which a wide table needs to be quick
        return False
    whole = [cell for cell in cells if cell.removesuffix(".0").isdecimal()]
    if len(whole) < max(FEW_VALUES, 0.99 * len(cells)):
        return False
    numbers = np.array(list(map(float, whole)))
    distinct = len(np.unique(numbers))
    counts_up = (np.abs(np.diff(numbers)) == 1).mean() > 0.9 and distinct >= ENOUGH_ROWS
    if ID_NAME.fullmatch(name):
        return distinct > len(whole) / 3  # which allows for rows that were pasted twice
    if distinct < max(len(whole), ENOUGH_ROWS):
        return False
    return bool(counts_up or np.ptp(numbers) < 1.1 * distinct or NUMBER_NAME.fullmatch(name))


def _unit(values: Sequence[str], is_forced: bool, is_text: bool) -> str | None:
    """That of a column of numbers, or None for any other. A majority decides, so a stray word is an error."""
    has_codes = any(map(LEADING_ZERO.fullmatch, values))  # 01 and 1 may be two things
    if not is_forced and (has_codes or (is_text and all(map(str.isdecimal, values)))):
        return None
    if all(map(NUMBER["."].match, values)):  # the usual case, which a wide table needs to be quick
        return ""
    units = Counter(parts[1] for value in values if (parts := split_unit(value)))
    if units.total() <= len(values) / 2:
        return "" if is_forced else None
    signs = [unit for unit in units if unit == "%" or re.fullmatch(CURRENCY, unit)]
    words = [unit for unit in units if unit and unit not in signs]
    if signs and not is_forced and units.total() < len(values) <= FEW_VALUES:  # such as $5, $10 and free
        return None
    if signs or units[""] > len(values) / 2:
        return max(signs, key=units.__getitem__, default="")
    # 3a or 36 months may be a name, and 2.1 mm is not.
    has_decimals = any(re.search(r"\d[.,]\d", value) for value in values)
    is_measured = has_decimals and len(words) <= 3 and len(values) > FEW_VALUES
    return max(words, key=units.__getitem__) if is_forced or is_measured else None


def tell_left_out(columns: Sequence[ColumnSchema]) -> None:
    for note in dict.fromkeys(column.note for column in columns if column.note not in ("", "is dropped")):
        remedy = {
            ROW_ID: ", unless you name it with --numeric",
            EMAILS: ", unless you name it with --categorical",
            PERSONAL: ", unless you name it with --categorical or --numeric",
            NEVER_REPEATS: ", unless you name it with --text, --categorical or --numeric",
        }
        names = [column.name for column in columns if column.note == note]
        log.warning("The column %s %s. It is left out%s.", some(names), note, remedy.get(note, ""))
