"""Nodes that read a column of text."""

from collections.abc import Mapping

import numpy as np

from cltool.onnx_graph import Graph

NAN = float("nan")


def looked_up(graph: Graph, text: str, values: Mapping[str, float], default: float) -> str:
    table = {
        "keys_strings": list(values),
        "values_floats": list(map(float, values.values())),
        "default_float": default,
    }
    return graph.cast(graph.op("LabelEncoder", text, domain="ai.onnx.ml", **table), np.float64)


def unless_blank(graph: Graph, text: str, instead: str) -> str:
    return graph.op("Where", is_blank(graph, text), string(instead), text)


def is_blank(graph: Graph, text: str) -> str:
    return graph.cast(
        looked_up(graph, text, dict.fromkeys(["", "NA", "NaN", "NaT", "nan", "None", "null"], 1), 0.0), bool
    )


def string(value: str) -> np.ndarray:
    return np.array(value, object)
