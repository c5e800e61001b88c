"""Nodes that read the hour, weekday and month of dates, which come as text."""

import re

import numpy as np

from cltool.data.manifest import ColumnSchema
from cltool.data.own.periods import MONTHS
from cltool.data.tables.dates import COUNTS
from cltool.onnx_export.cells import NAN, is_blank, looked_up, string, unless_blank
from cltool.onnx_graph import Graph

NUMBERS = {form: number for number in range(2200) for form in (str(number), f"{number:02}")}
NUMBERS |= {
    form[:length]: number
    for number, name in enumerate(MONTHS, 1)
    for form in (name, name.title(), name.upper())
    for length in (3, None)
}
Date = tuple[str, str, str, str]
"""The year, month, day and hour, or NaN."""


def calendar_nodes(graph: Graph, text: str, schema: ColumnSchema) -> dict[str, str]:
    """They take the format of the stream's files, or ISO 8601. Any other text makes the model fail."""
    op, is_empty, form = graph.op, is_blank(graph, text), schema.date_format
    if form in COUNTS:
        *_, microseconds, start = COUNTS[form]
        counted = op("Mul", graph.cast(unless_blank(graph, text, "0"), np.float64), microseconds / 1e6)
        seconds = op("Add", counted, np.datetime64(start, "s").astype(float) + 1e-3)
        days = _whole_quotient(graph, seconds, 86_400)
        hour, month = _remainder(graph, _whole_quotient(graph, seconds, 3600), 24), _month_of(graph, days)
    else:
        is_digits = form and "%Y%m%d%H%M%S".startswith(form)
        year, month, day, hour = _in_digits(graph, text, form) if is_digits else _in_words(graph, text, form)
        days = _days_since_1970(graph, year, month, day)
    is_unread = op("And", op("IsNaN", op("Add", days, hour)), op("Not", is_empty))
    # ONNX has no assertion, but the error about an index out of range names its node.
    advice = f"The dates in '{schema.name}' must be in ISO 8601{f' or as {form}' if form else ''}."
    zero = op("Gather", np.zeros(1), graph.cast(is_unread, np.int64), name=advice)
    parts = {"hour": hour, "weekday": _remainder(graph, op("Add", days, 3.0), 7), "month": month}
    return {name: op("Where", is_empty, NAN, op("Add", value, zero)) for name, value in parts.items()}


def _in_digits(graph: Graph, text: str, form: str | None) -> Date:
    """Such as 20250301."""
    number = graph.cast(unless_blank(graph, text, "0"), np.float64)
    whole = graph.op("Mul", number, 10.0 ** (12 - len(form or "")))  # as if it had all 14 digits
    month, day, hour = (_remainder(graph, _whole_quotient(graph, whole, 10**n), 100) for n in (8, 6, 4))
    return _whole_quotient(graph, whole, 10**10), month, graph.op("Max", day, 1.0), hour


def _in_words(graph: Graph, text: str, form: str | None) -> Date:
    iso = _written(graph, text, "-", "ymd")
    if not (match := re.match(r"%([dmbBYy])([-./ ])%([dmbBYy])\2%([dmbBYy])", form or "")):
        return iso
    own = _written(graph, text, match[2], "".join(match.group(1, 3, 4)).lower().replace("b", "m"))
    is_iso = graph.op("Greater", looked_up(graph, _piece(graph, text, "-", 0), NUMBERS, NAN), 999.0)
    year, month, day, hour = (graph.op("Where", is_iso, *pair) for pair in zip(iso, own, strict=True))
    return year, month, day, hour


def _written(graph: Graph, text: str, mark: str, order: str) -> Date:
    """Three parts in that order with the mark between them, and perhaps a time of day."""
    op, first = graph.op, 3 if mark == " " else 1
    clock, half = (_piece(graph, text, " ", place) for place in (first, first + 1))
    date = text if mark == " " else _piece(graph, text, " ", 0)
    if (mark, order) == ("-", "ymd"):
        joined = op("StringConcat", op("StringConcat", date, string("T")), clock)
        date, clock = _piece(graph, joined, "T", 0), _piece(graph, joined, "T", 1)
    date = _piece(graph, date, ",", 0)
    year, month, day = (
        looked_up(graph, _piece(graph, date, mark, order.index(part)), NUMBERS, NAN) for part in "ymd"
    )
    century = op("Where", op("Less", year, 69.0), 2000.0, op("Where", op("Less", year, 100.0), 1900.0, 0.0))
    hour = looked_up(graph, _piece(graph, clock, ":", 0), NUMBERS, NAN)
    shift = looked_up(graph, half, {"AM": 0, "am": 0, "PM": 12, "pm": 12}, -1.0)
    hour = op("Where", op("Less", shift, 0.0), hour, op("Add", _remainder(graph, hour, 12), shift))
    return op("Add", year, century), month, op("Max", day, 1.0), hour


def _piece(graph: Graph, text: str, mark: str, place: int) -> str:
    """What stands after that many marks, or 0."""
    padded = graph.op("StringConcat", text, string(f"{mark}0" * (place + 1)))
    return graph.op("Gather", graph.ops(2, "StringSplit", padded, delimiter=mark)[0], place, axis=1)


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
