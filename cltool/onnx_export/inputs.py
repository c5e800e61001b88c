"""The inputs of an exported model, and the nodes that turn them into rows as a stream stores them."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from unicodedata import normalize

import numpy as np

from cltool.data.manifest import Column, Manifest
from cltool.data.names import loose
from cltool.data.tables.cells import numeric_marks
from cltool.onnx_export.calendars import calendar_node
from cltool.onnx_export.cells import NAN, looked_up, unless_blank
from cltool.onnx_export.dates import minutes_since_1970
from cltool.onnx_graph import Graph

TRUTHS = {"1": ("true", "True", "TRUE"), "0": ("false", "False", "FALSE")}
MAX_PADDED_DIGITS = 6
"""The graph looks names up in a table, so it knows 007 as 7 only up to this width, that of most codes."""


def stored_rows(graph: Graph, manifest: Manifest) -> str:
    """From the one input `inputs`, which holds raw numbers and the categories' positions."""
    inputs = manifest.inputs
    x = graph.input("inputs", inputs.dtype, ["rows", *inputs.shape])
    if not inputs.columns:
        return x
    return _finished(graph, graph.cast(x, np.float64), manifest)


def named_columns(graph: Graph, manifest: Manifest, taken: Sequence[str]) -> tuple[str, dict[str, str]]:
    """From an input for each column. Returns the rows, and each column's input."""
    schemas = {schema.name: schema for schema in manifest.column_schemas()}
    names: dict[str, str] = {}
    minutes: dict[str, str] = {}
    values = []
    for column in manifest.inputs.columns or ():
        for source in column.calendar.sources if column.calendar else [column.name]:
            if source in names:
                continue
            is_text = column.categories is not None or column.calendar or column.offset
            names[source] = f"{source} (input)" if source in taken else source
            graph.input(names[source], object if is_text else np.float32, ["rows"])
            if column.calendar:
                minutes[source] = minutes_since_1970(graph, names[source], schemas[source])
        if column.calendar:
            values.append(calendar_node(graph, column.calendar, minutes))
        else:
            values.append(_column(graph, names[column.name], column))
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
        return looked_up(graph, name, _spellings(column.categories), NAN)
    if column.offset:  # it comes as text, since float32 would flatten it
        return graph.cast(unless_blank(graph, name, "nan"), np.float64)
    return graph.cast(name, np.float64)


def _spellings(categories: Sequence[str]) -> Mapping[str, float]:
    """Each category's code, also as a caller's library may spell it: True for TRUE or 1, or 101.0 for 101."""
    codes = {"": NAN}
    for code, name in reversed(list(enumerate(categories))):
        forms = [name.lower(), name.upper(), name.title(), normalize("NFD", name), f" {name}", f"{name} "]
        if (whole := loose(name)).lstrip("-").isdecimal():
            forms += [whole, f"{whole}.0", *TRUTHS.get(whole, ())]
            forms += [whole.zfill(width) for width in range(2, MAX_PADDED_DIGITS + 1)]
        codes |= dict.fromkeys(forms, float(code))
    return codes | {name: float(code) for code, name in enumerate(categories)}
