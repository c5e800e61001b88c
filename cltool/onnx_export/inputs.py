"""The nodes that turn an exported model's inputs into rows as a stream stores them."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from cltool.data.manifest import Column, Inputs, Manifest
from cltool.data.tables.cells import numeric_marks
from cltool.onnx_export.calendars import calendar_node, quotient
from cltool.onnx_export.columns import ColumnInput
from cltool.onnx_graph import Graph

MATRIX = "inputs"
"""The name of the one input of a model that is not exported by name."""


def matrix_dtype(inputs: Inputs) -> str:
    """A column with an offset has more digits than float32 holds."""
    return "float64" if any(column.offset for column in inputs.columns or ()) else inputs.dtype


def stored_rows(graph: Graph, manifest: Manifest) -> str:
    """From the one input, which holds pixels, or numbers and the categories' positions."""
    inputs = manifest.inputs
    x = graph.input(MATRIX, matrix_dtype(inputs), ["rows", *inputs.shape])
    if not inputs.columns:
        return x
    return _finished(graph, graph.cast(x, np.float64), manifest)


def named_columns(graph: Graph, manifest: Manifest, inputs: Sequence[ColumnInput]) -> str:
    """From an input for each column."""
    names = {each.column: graph.input(each.name, each.dtype, ["rows"]) for each in inputs}
    minutes = {each.column: quotient(graph, each.name, 60) for each in inputs if each.kind == "date"}
    values = []
    for column in manifest.inputs.columns or ():
        if column.calendar:
            values.append(calendar_node(graph, column.calendar, minutes))
        elif column.categories is not None:
            values.append(_category_codes(graph, names[column.name], column))
        else:
            values.append(graph.cast(names[column.name], np.float64))
    rows = graph.op("Concat", *(graph.op("Unsqueeze", value, [1]) for value in values), axis=1)
    return _finished(graph, rows, manifest)


def _finished(graph: Graph, x: str, manifest: Manifest) -> str:
    """With the numbers that mean missing as NaN, and less each column's offset."""
    columns = manifest.inputs.columns or []
    missing = {schema.name: schema.missing for schema in manifest.column_schemas() if schema.kind == "number"}
    for marks in zip_longest(
        *(numeric_marks(missing.get(column.name, ())) for column in columns), fillvalue=np.nan
    ):
        is_mark = graph.op("Equal", graph.cast(x, np.float32), np.array(marks, np.float32))
        x = graph.op("Where", is_mark, np.nan, x)
    return graph.cast(
        graph.op("Sub", x, np.array([column.offset for column in columns], np.float64)), np.float32
    )


def _category_codes(graph: Graph, text: str, column: Column) -> str:
    """Give each name's position, and NaN for "". Any other text fails, since it may be another spelling."""
    names = [*(column.categories or ()), ""]
    places = graph.op(
        "LabelEncoder",
        text,
        domain="ai.onnx.ml",
        keys_strings=names,
        values_int64s=list(range(len(names))),
        default_int64=len(names),
    )
    # ONNX has no assertion, but the error about an index out of range names its node.
    advice = (
        f"'{column.name}' takes a name from the metadata's categories, spelt exactly, or \"\" for any other. "
        "cltool.onnx_inputs makes the inputs from a table."
    )
    return graph.op("Gather", np.append(np.arange(len(names) - 1), np.nan), places, name=advice)
