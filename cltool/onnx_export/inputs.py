"""The inputs of an exported model, and the nodes that turn them into rows as a stream stores them."""

import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from unicodedata import normalize

import numpy as np

from cltool.data.manifest import Column, ColumnSchema, Manifest
from cltool.data.names import loose
from cltool.data.tables.cells import numeric_marks
from cltool.data.tables.dates import COUNTS
from cltool.onnx_graph import Graph

NAN = float("nan")
TRUTHS = {"1": ("true", "True", "TRUE"), "0": ("false", "False", "FALSE")}


def stored_rows(graph: Graph, manifest: Manifest) -> str:
    """From the one input `inputs`, which holds raw numbers and the categories' positions."""
    inputs = manifest.inputs
    x = graph.input("inputs", inputs.dtype, ["rows", *inputs.shape])
    if not inputs.columns:
        return x
    return _finished(graph, graph.cast(x, np.float64), manifest)


def named_columns(graph: Graph, manifest: Manifest, taken: Sequence[str]) -> tuple[str, dict[str, str]]:
    """From an input for each column. Returns the rows, and each column's input."""
    schemas, names, values = (
        {schema.name: schema for schema in manifest.column_schemas()},
        dict[str, str](),
        [],
    )
    calendars: dict[str, Mapping[str, str]] = {}
    for column in manifest.inputs.columns or ():
        source = column.calendar.of if column.calendar else column.name
        if source not in names:
            is_text = column.categories is not None or column.calendar or column.offset
            names[source] = f"{source} (input)" if source in taken else source
            graph.input(names[source], object if is_text else np.float32, ["rows"])
        if column.calendar:
            calendars[source] = calendars.get(source) or _calendar(graph, names[source], schemas[source])
            values.append(calendars[source][column.calendar.part])
        else:
            values.append(_column(graph, names[source], column))
    rows = graph.op("Concat", *(graph.op("Unsqueeze", value, [1]) for value in values), axis=1)
    return _finished(graph, rows, manifest), names


def _finished(graph: Graph, x: str, manifest: Manifest) -> str:
    """With the numbers that mean missing as NaN, and less each column's offset."""
    columns = manifest.inputs.columns or []
    missing = {schema.name: schema.missing for schema in manifest.column_schemas() if schema.kind == "number"}
    for marks in zip_longest(
        *(numeric_marks(missing.get(column.name, ())) for column in columns), fillvalue=NAN
    ):
        x = graph.op(
            "Where", graph.op("Equal", graph.cast(x, np.float32), np.array(marks, np.float32)), NAN, x
        )
    return graph.cast(
        graph.op("Sub", x, np.array([column.offset for column in columns], np.float64)), np.float32
    )


def _column(graph: Graph, name: str, column: Column) -> str:
    if column.categories is not None:
        return _looked_up(graph, name, _spellings(column.categories), NAN)
    if column.offset:  # it comes as text, since float32 would flatten it
        return graph.cast(_unless_blank(graph, name, "nan"), np.float64)
    return graph.cast(name, np.float64)


def _looked_up(graph: Graph, text: str, values: Mapping[str, float], default: float) -> str:
    table = {
        "keys_strings": list(values),
        "values_floats": list(map(float, values.values())),
        "default_float": default,
    }
    return graph.cast(graph.op("LabelEncoder", text, domain="ai.onnx.ml", **table), np.float64)


def _unless_blank(graph: Graph, text: str, instead: str) -> str:
    return graph.op("Where", _is_blank(graph, text), _text(instead), text)


def _is_blank(graph: Graph, text: str) -> str:
    return graph.cast(
        _looked_up(graph, text, dict.fromkeys(["", "NA", "NaN", "NaT", "nan", "None", "null"], 1), 0.0), bool
    )


def _text(value: str) -> np.ndarray:
    return np.array(value, object)


def _spellings(categories: Sequence[str]) -> Mapping[str, float]:
    """Each category's code, also as a caller's library may spell it: True for TRUE or 1, or 101.0 for 101."""
    codes = {"": NAN}
    for code, name in reversed(list(enumerate(categories))):
        forms = [name.lower(), name.upper(), name.title(), normalize("NFD", name), f" {name}", f"{name} "]
        if (whole := loose(name)).lstrip("-").isdecimal():
            forms += [whole, f"{whole}.0", *TRUTHS.get(whole, ())]
        codes |= dict.fromkeys(forms, float(code))
    return codes | {name: float(code) for code, name in enumerate(categories)}


def _calendar(graph: Graph, text: str, schema: ColumnSchema) -> dict[str, str]:
    """The hour, weekday and month of dates as text, in the format of the stream's files or in ISO 8601."""
    op, is_blank = graph.op, _is_blank(graph, text)
    if schema.date_format in COUNTS:
        *_, microseconds, start = COUNTS[schema.date_format]
        counted = op("Mul", graph.cast(_unless_blank(graph, text, "0"), np.float64), microseconds / 1e6)
        seconds = op("Add", counted, np.datetime64(start, "s").astype(float) + 1e-3)
        days = _whole_quotient(graph, seconds, 86_400)
        hour, month = _remainder(graph, _whole_quotient(graph, seconds, 3600), 24), _month_of(graph, days)
    else:
        year, month, day, hour = _written(graph, text, schema.date_format)
        days = _days_since_1970(graph, year, month, day)
    parts = {"hour": hour, "weekday": _remainder(graph, op("Add", days, 3.0), 7), "month": month}
    return {name: op("Where", is_blank, NAN, value) for name, value in parts.items()}


MONTHS = re.findall("...", "JanFebMarAprMayJunJulAugSepOctNovDec")
NUMBERS = {form: number for number in range(2200) for form in (str(number), f"{number:02}")}
NUMBERS |= {
    form: number for number, name in enumerate(MONTHS, 1) for form in (name, name.lower(), name.upper())
}


def _written(graph: Graph, text: str, form: str | None) -> tuple[str, str, str, str]:
    """The year, month, day and hour. Those of a date in another form are NaN."""
    op = graph.op

    def piece(value: str, mark: str, place: int) -> str:
        pieces, _ = graph.ops(
            2, "StringSplit", op("StringConcat", value, _text(f"{mark}0" * (place + 1))), delimiter=mark
        )
        return op("Gather", pieces, place, axis=1)

    date, clock, half = (piece(text, " ", place) for place in range(3))
    match = re.match(r"%([dmbYy])([-./])%([dmbYy])\2%([dmbYy])", form or "")
    mark, order = (
        (match[2], "".join(match.group(1, 3, 4)).lower().replace("b", "m")) if match else ("-", "ymd")
    )
    if not match:
        joined = op("StringConcat", op("StringConcat", date, _text("T")), clock)
        date, clock = piece(joined, "T", 0), piece(joined, "T", 1)
    year, month, day = (
        _looked_up(graph, piece(date, mark, order.index(part)), NUMBERS, NAN) for part in "ymd"
    )
    century = op("Where", op("Less", year, 69.0), 2000.0, op("Where", op("Less", year, 100.0), 1900.0, 0.0))
    hour = _looked_up(graph, piece(clock, ":", 0), NUMBERS, NAN)
    shift = _looked_up(graph, half, {"AM": 0, "am": 0, "PM": 12, "pm": 12}, -1.0)
    hour = op("Where", op("Less", shift, 0.0), hour, op("Add", _remainder(graph, hour, 12), shift))
    return op("Add", year, century), month, day, hour


def _days_since_1970(graph: Graph, year: str, month: str, day: str) -> str:
    """In years that begin in March, so that a leap day is the last."""
    op = graph.op
    year = op("Sub", year, graph.cast(op("Less", month, 3.0), np.float64))
    since_march = op("Add", op("Mul", _remainder(graph, op("Add", month, 9.0), 12), 153.0), 2.0)
    leap_days = op(
        "Sub",
        op("Add", _whole_quotient(graph, year, 4), _whole_quotient(graph, year, 400)),
        _whole_quotient(graph, year, 100),
    )
    return op(
        "Sum", op("Mul", year, 365.0), leap_days, _whole_quotient(graph, since_march, 5), day, -719_469.0
    )


def _month_of(graph: Graph, days: str) -> str:
    """From 1901 to 2099, in which every fourth year is a leap year."""
    cycle = (
        np.arange("1970-01-01", "1974-01-01", dtype="datetime64[D]").astype("datetime64[M]").astype(np.int64)
        % 12
        + 1.0
    )
    return graph.op("Gather", cycle, graph.cast(_remainder(graph, days, len(cycle)), np.int64))


def _whole_quotient(graph: Graph, value: str, divisor: int) -> str:
    return graph.op("Floor", graph.op("Div", value, float(divisor)))


def _remainder(graph: Graph, value: str, divisor: int) -> str:
    return graph.op("Sub", value, graph.op("Mul", _whole_quotient(graph, value, divisor), float(divisor)))
