"""Infer each column's kind, such as number, category or date, from the first rows of a table."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from cltool.data.manifest import ColumnKind, ColumnSchema
from cltool.data.names import some, tidy
from cltool.data.personal_columns import EMAILS, MIN_PEOPLE, PERSONAL, has_personal_header, personal_note
from cltool.data.settings import TableSettings
from cltool.data.tables.cells import (
    CURRENCY,
    MISSING_WORDS,
    NUMBER,
    Cells,
    as_text,
    is_date_type,
    is_number_type,
    numeric_missing_tokens,
    split_unit,
    typed_and_text,
)
from cltool.data.tables.dates import dates_in_numbers
from cltool.data.tables.files import InputTable
from cltool.data.tables.header import find_columns
from cltool.errors import InputError

log = logging.getLogger(__name__)


# All thresholds in this module were chosen by judgement, and were not tuned.
MIN_ROWS_FOR_IDS = 30
"""Values that never repeat suggest a row ID only in a sample of at least this many rows."""
MAX_SAMPLED_CELLS = 200_000
MIN_SAMPLED_ROWS = 100
MAX_SAMPLED_VALUES = 500
"""A column's kind is inferred from the rows that make MAX_SAMPLED_CELLS cells of the table, but at least
MIN_SAMPLED_ROWS rows, and from at most MAX_SAMPLED_VALUES distinct values among them."""
ID_NAME = re.compile(r"(?i:(^|.*[\W_])(id|idx|key|row)|index|unnamed: 0)|.*[a-z]I[dD]")
NUMBER_NAME = re.compile(r"(?i)(^|.*[\W_])(no|nr|num|number|serial|index)\.?")
TIME_NAME = re.compile(r"(?i).*(time|stamp|date|datum|epoch|created|updated).*|(.*[\W_])?(ts|at|dt)")
PERIOD = re.compile(r"\d{4}[- ]?[QW]\d\d?")
LEADING_ZERO = re.compile(r"0\d+")
FEW_VALUES = 10
"""A column with at most this many distinct values is more likely categorical than a measurement."""
MAX_DISTINCT_SHARE = 0.95
"""A column of text is taken as IDs or free text if over this share of its values are distinct."""
MIN_INTEGER_SHARE = 0.99
"""A column can hold numeric row IDs only if this share of its values are integers."""
MIN_CONSECUTIVE_SHARE = 0.9
MAX_RANGE_PER_ID = 1.1
"""Distinct integers are row IDs if over MIN_CONSECUTIVE_SHARE of them differ by 1 from the row before, or if
their range is under MAX_RANGE_PER_ID times their number."""
PLAUSIBLE_YEARS = (1990, 2060)
"""Numbers are taken as timestamps only if all their dates lie in these years."""
MAX_UNIT_WORDS = 3
"""Numbers that are followed by more distinct words than this are taken as names, not as measurements."""
NEVER_REPEATS = "looks like a row ID or free text, since its values do not repeat"
ROW_ID = "looks like a row ID"
"""A schema stores these two phrases as the note of a column that was left out."""


def infer_schema(tables: Sequence[InputTable], settings: TableSettings) -> list[ColumnSchema]:
    """Return the schema of each column of the first table, from the user's options and the first rows.

    Decimal marks and date formats are inferred later, while the rows are read.
    """
    first = tables[0]
    roles = settings.roles
    own = first.require([name for name, _ in roles])
    kinds: dict[str, ColumnKind] = {own[name]: kind for name, kind in reversed(roles)}
    if len(kinds) < len(roles):
        raise InputError(
            "A column can have only one role, so it cannot be the label and also cut or split the rows, or "
            f"weigh them. Name a different column for each role among {some(own)}."
        )
    dropped = named_columns(first, settings.drop)
    forced = dict.fromkeys(named_columns(first, settings.numeric), "number")
    if both := forced.keys() & named_columns(first, settings.categorical):
        raise InputError(f"{some(both)} cannot be both --numeric and --categorical. Remove one of the two.")
    forced |= dict.fromkeys(named_columns(first, settings.categorical), "category")
    texts = named_columns(first, settings.text)
    if twice := texts & {*kinds, *dropped, *forced}:
        raise InputError(f"{some(twice)} is named by --text and by another option. Remove one of the two.")
    tokens = missing_tokens_by_column(first.names, settings.missing, own.get(str(settings.label)))
    columns = {name: ColumnSchema(name=name, kind="unused", note="is dropped") for name in dropped}
    columns |= {
        name: ColumnSchema(name=name, kind=kind, missing=tokens[name] if kind == "label" else ())
        for name, kind in kinds.items()
        if kind not in ("target", "weight")
    }
    columns |= {name: ColumnSchema(name=name, kind="text") for name in texts}
    numeric_keys = [name for name, kind in kinds.items() if kind in ("target", "weight")]
    forced |= dict.fromkeys(numeric_keys, "number")
    columns |= infer_columns(tables, [name for name in first.names if name not in columns], tokens, forced)
    for name in numeric_keys:
        if name not in columns or columns[name].kind != "number":
            raise InputError(f"The {kinds[name]} '{name}' holds no numbers. Name a numeric column for it.")
        columns[name] = columns[name].model_copy(update={"kind": kinds[name]})
    for name in set(first.names) - columns.keys():
        kind: ColumnKind = "category" if forced.get(name) == "category" else "number"
        columns[name] = ColumnSchema(name=name, kind=kind, missing=tokens[name], is_empty=name not in forced)
    return [columns[name] for name in first.names]


def infer_columns(
    tables: Sequence[InputTable],
    names: Sequence[str],
    tokens: Mapping[str, tuple[str, ...]],
    forced: Mapping[str, str],
) -> dict[str, ColumnSchema]:
    """Infer the schema of each named column from the first rows that have values in it.

    Columns without any value are omitted. `forced` maps a column to the kind that the user gave it.
    """
    columns: dict[str, ColumnSchema] = {}
    for table in tables:
        undecided = find_columns(table.names, [name for name in names if name not in columns])
        rows = max(MIN_SAMPLED_ROWS, MAX_SAMPLED_CELLS // len(table.names))
        for block in table.blocks(undecided.values()) if undecided else ():
            for name in undecided.keys() - columns.keys():
                cells = block[undecided[name]]
                is_text = table.file.declares_types and name not in table.partitions
                samples = (cells[start : start + rows] for start in range(0, len(cells), rows))
                inferred = (
                    _inferred_column(name, sample, tokens[name], forced.get(name), is_text)
                    for sample in samples
                )
                if column := next(filter(None, inferred), None):
                    columns[name] = column
            if columns.keys() >= undecided.keys():
                break
    # A file that is sorted by person has only a few people in its first rows.
    for name in filter(has_personal_header, columns.keys() - forced.keys()):
        if columns[name].is_feature and (note := personal_note(name, _first_values(tables, name))):
            columns[name] = ColumnSchema(name=name, kind="unused", note=note)
    return columns


def _first_values(tables: Sequence[InputTable], name: str) -> list[str]:
    """Return distinct values of a column, reading on until there are enough of them to be people."""
    values: set[str] = set()
    for table in tables:
        for own in find_columns(table.names, [name]).values():
            for block in table.blocks([own]):
                cells = map(str.strip, as_text(block[own]).drop_null().unique().to_pylist())
                values.update(cell for cell in cells if cell.lower() not in MISSING_WORDS)
                if len(values) >= MIN_PEOPLE:
                    return sorted(values)
    return sorted(values)


def missing_tokens_by_column(
    names: Sequence[str], missing: Sequence[str], label: str | None
) -> dict[str, tuple[str, ...]]:
    """Return the missing-value tokens of each column, from the values of --missing.

    A token applies to every column, or as COLUMN=TOKEN to one. A bare number never applies to the label.
    """
    tokens: dict[str, tuple[str, ...]] = dict.fromkeys(names, ())
    for text in missing:
        column, equals, token = text.partition("=")
        if equals and (found := find_columns(names, [column])):
            tokens[found[column]] += (tidy(token),)
        else:
            tokens |= {
                name: (*tokens[name], tidy(text))
                for name in names
                if name != label or not numeric_missing_tokens([text])
            }
    return tokens


def named_columns(table: InputTable, given: Sequence[str]) -> set[str]:
    """Return the columns that an option's values name.

    A value is split at commas, unless it is a column name.
    """
    whole = find_columns(table.names, given)
    names = [name for text in given for name in ([text] if text in whole else text.split(","))]
    return set(table.require(names).values())


def _inferred_column(
    name: str, cells: Cells, missing: tuple[str, ...], forced: str | None, is_text: bool
) -> ColumnSchema | None:
    """Infer one column's schema from a sample of its cells, or return None if all of them are missing.

    `is_text` is true if the file declares types, so that its strings are meant as text.
    """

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
    values = list(dict.fromkeys(filled))[:MAX_SAMPLED_VALUES]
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
    if len(filled) >= MIN_ROWS_FOR_IDS and len(set(filled)) > MAX_DISTINCT_SHARE * len(filled):
        return column("unused", note=NEVER_REPEATS)
    return column("category")


def _are_times(name: str, values: Sequence[str]) -> bool:
    """Tell whether a numeric column holds timestamps, going by its name and its values.

    Numbers of up to six digits may be durations, so they count only under a name such as date.
    """
    if not TIME_NAME.fullmatch(name) or not (found := dates_in_numbers(values)):
        return False
    years = found[0].astype("datetime64[Y]").view(np.int64) + 1970
    first_year, last_year = PLAUSIBLE_YEARS
    is_recent = bool(((years >= first_year) & (years <= last_year)).all())
    return is_recent and (len(values[0].partition(".")[0]) > 6 or "dat" in name.lower())


def _are_row_ids(name: str, cells: Sequence[str]) -> bool:
    """Tell whether a column holds row IDs: nearly distinct integers that are dense or named like IDs."""
    # Checking one cell first rules most columns of a wide table out quickly.
    if not cells[len(cells) // 2].removesuffix(".0").isdecimal():
        return False
    whole = [cell for cell in cells if cell.removesuffix(".0").isdecimal()]
    if len(whole) < max(FEW_VALUES, MIN_INTEGER_SHARE * len(cells)):
        return False
    numbers = np.array(list(map(float, whole)))
    distinct = len(np.unique(numbers))
    counts_up = (
        np.abs(np.diff(numbers)) == 1
    ).mean() > MIN_CONSECUTIVE_SHARE and distinct >= MIN_ROWS_FOR_IDS
    if ID_NAME.fullmatch(name):
        return distinct > len(whole) / 3  # this allows for duplicated rows
    if distinct < max(len(whole), MIN_ROWS_FOR_IDS):
        return False
    return bool(counts_up or np.ptp(numbers) < MAX_RANGE_PER_ID * distinct or NUMBER_NAME.fullmatch(name))


def _unit(values: Sequence[str], is_forced: bool, is_text: bool) -> str | None:
    """Return the unit of a numeric column, which may be empty, or None if the column is not numeric.

    The majority of the values decides, so a stray word among numbers is reported later as an error.
    """
    has_codes = any(map(LEADING_ZERO.fullmatch, values))  # 01 and 1 may be different codes
    if not is_forced and (has_codes or (is_text and all(map(str.isdecimal, values)))):
        return None
    # Plain numbers are the usual case, and are checked first for speed.
    if all(map(NUMBER["."].match, values)):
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
    # A value such as 3a or 36 months may be a category, whereas 2.1 mm is a measurement.
    has_decimals = any(re.search(r"\d[.,]\d", value) for value in values)
    is_measured = has_decimals and len(words) <= MAX_UNIT_WORDS and len(values) > FEW_VALUES
    return max(words, key=units.__getitem__) if is_forced or is_measured else None


def tell_left_out(columns: Sequence[ColumnSchema]) -> None:
    """Warn of the columns that are not used as inputs, saying why and how to use them after all."""
    for note in dict.fromkeys(column.note for column in columns if column.note not in ("", "is dropped")):
        remedy = {
            ROW_ID: " If it is a real input, name it with --numeric in prepare.",
            EMAILS: " To learn from it, name it with --categorical in prepare.",
            PERSONAL: " To learn from it, name it with --categorical or --numeric in prepare.",
            NEVER_REPEATS: " To learn from it, name it with --text, --categorical or --numeric in prepare.",
        }
        names = [column.name for column in columns if column.note == note]
        log.warning(
            "The model will not use a column that is left out: %s %s.%s",
            some(names),
            note,
            remedy.get(note, ""),
        )
