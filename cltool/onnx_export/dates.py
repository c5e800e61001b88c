"""Nodes that read dates, which come as text."""

import re

import numpy as np

from cltool.data.manifest import ColumnSchema
from cltool.data.own.periods import MONTHS
from cltool.data.tables.calendars import MINUTES_A_DAY
from cltool.data.tables.dates import COUNTS
from cltool.onnx_export.calendars import days_since_1970, quotient, remainder
from cltool.onnx_export.cells import NAN, is_blank, looked_up, string
from cltool.onnx_graph import Graph

NUMBERS = {form: number for number in range(2200) for form in (str(number), f"{number:02}")}
NUMBERS |= {
    form[:length]: number
    for number, name in enumerate(MONTHS, 1)
    for form in (name, name.title(), name.upper())
    for length in (3, None)
}


def minutes_since_1970(graph: Graph, text: str, schema: ColumnSchema) -> str:
    """Read dates in the format of the stream's files, or in ISO 8601. Any other text makes the model fail."""
    op = graph.op
    form = schema.date_format
    is_empty = is_blank(graph, text)
    minutes = _written(graph, text, "-", "ymd")
    is_iso = op("Greater", _number(graph, _piece(graph, text, "-", 0)), 999.0)
    if form in COUNTS or (form and "%Y%m%d%H%M%S".startswith(form)):
        is_iso = op("And", is_iso, op("Greater", _number(graph, _piece(graph, text, "-", 1)), 0.0))
        number = graph.cast(op("Where", op("Or", is_iso, is_empty), string("0"), text), np.float64)
        own = _counted(graph, number, form) if form in COUNTS else _in_digits(graph, number, form)
        minutes = op("Where", is_iso, minutes, own)
    elif match := re.match(r"%([dmbBYy])([-./ ])%([dmbBYy])\2%([dmbBYy])", form or ""):
        order = "".join(match.group(1, 3, 4)).lower().replace("b", "m")
        is_iso = op("And", is_iso, op("Not", op("IsNaN", minutes)))
        minutes = op("Where", is_iso, minutes, _written(graph, text, match[2], order))
    is_unread = op("And", op("IsNaN", minutes), op("Not", is_empty))
    # ONNX has no assertion, but the error about an index out of range names its node.
    advice = f"The dates in '{schema.name}' must be in ISO 8601{f' or as {form}' if form else ''}."
    zero = op("Gather", np.zeros(1), graph.cast(is_unread, np.int64), name=advice)
    return op("Where", is_empty, NAN, op("Add", minutes, zero))


def _counted(graph: Graph, number: str, form: str) -> str:
    """Read Unix times or a spreadsheet's days. Like `predict`, it rounds them to milliseconds first."""
    least, largest, microseconds, start = COUNTS[form]
    op = graph.op
    milliseconds = op("Round", op("Div", op("Mul", number, float(microseconds)), 1000.0))
    minutes = op("Add", quotient(graph, milliseconds, 60_000), np.datetime64(start, "m").astype(float))
    fits = op("And", op("GreaterOrEqual", number, float(least)), op("LessOrEqual", number, float(largest)))
    return op("Where", fits, minutes, NAN)


def _in_digits(graph: Graph, number: str, form: str) -> str:
    """Read dates such as 20250301."""
    whole = graph.op("Mul", number, 10.0 ** (12 - len(form)))  # as if it had all 14 digits
    month, day, hour, minute = (remainder(graph, quotient(graph, whole, 10**n), 100) for n in (8, 6, 4, 2))
    return _minutes(graph, quotient(graph, whole, 10**10), month, day, hour, minute)


def _written(graph: Graph, text: str, mark: str, order: str) -> str:
    """Read three parts in that order with the mark between them, and perhaps a time of day."""
    op = graph.op
    first = 3 if mark == " " else 1
    clock, half = (_piece(graph, text, " ", place) for place in (first, first + 1))
    date = text if mark == " " else _piece(graph, text, " ", 0)
    if (mark, order) == ("-", "ymd"):
        joined = op("StringConcat", op("StringConcat", date, string("T")), clock)
        date, clock = _piece(graph, joined, "T", 0), _piece(graph, joined, "T", 1)
    date = _piece(graph, date, ",", 0)
    year, month, day = (_number(graph, _piece(graph, date, mark, order.index(part))) for part in "ymd")
    century = op("Where", op("Less", year, 69.0), 2000.0, op("Where", op("Less", year, 100.0), 1900.0, 0.0))
    for zone_mark in "Z+-":
        clock = _piece(graph, clock, zone_mark, 0)
    hour, minute = (_number(graph, _piece(graph, clock, ":", place)) for place in (0, 1))
    shift = looked_up(graph, half, {"AM": 0, "am": 0, "PM": 12, "pm": 12}, -1.0)
    hour = op("Where", op("Less", shift, 0.0), hour, op("Add", remainder(graph, hour, 12), shift))
    return _minutes(graph, op("Add", year, century), month, day, hour, minute)


def _minutes(graph: Graph, year: str, month: str, day: str, hour: str, minute: str) -> str:
    """Count the minutes since 1970. A month without a day means its first."""
    op = graph.op
    days = days_since_1970(graph, year, month, op("Max", day, 1.0))
    minutes = op("Sum", op("Mul", days, float(MINUTES_A_DAY)), op("Mul", hour, 60.0), minute)
    return op("Where", op("Less", month, 13.0), minutes, NAN)


def _number(graph: Graph, text: str) -> str:
    return looked_up(graph, text, NUMBERS, NAN)


def _piece(graph: Graph, text: str, mark: str, place: int) -> str:
    """What stands after that many marks, or 0."""
    padded = graph.op("StringConcat", text, string(f"{mark}0" * (place + 1)))
    return graph.op("Gather", graph.ops(2, "StringSplit", padded, delimiter=mark)[0], place, axis=1)
