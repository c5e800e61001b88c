"""The outputs of an exported model: what `Model.answers` and `Model.interval` do, as nodes."""

import numpy as np

from cltool.evaluation.targets import Classes, Number
from cltool.model import Model
from cltool.onnx_graph import Graph

OUTPUTS = ("prediction", "confidence", "probabilities", "lower", "upper")


def add_classes(graph: Graph, logits: str, target: Classes, bias: np.ndarray | None) -> None:
    op, logits = graph.op, graph.cast(logits, np.float64)
    p, preference = op("Softmax", logits, axis=1), logits if bias is None else op("Add", logits, bias)
    if target.thresholds:
        limits = np.array([target.thresholds.get(label, np.inf) for label in range(len(target.names))])
        others = op("Where", limits > 1, op("Softmax", preference, axis=1), -1.0)
        preference = op("Where", op("GreaterOrEqual", p, limits), op("Add", p, 2.0), others)
    predicted, p = op("ArgMax", preference, axis=1), graph.cast(p, np.float32)
    graph.output(
        "prediction",
        op("Gather", np.array(target.names, object), op("Squeeze", predicted, [1])),
        object,
        ["rows"],
    )
    graph.output(
        "confidence", op("Squeeze", op("GatherElements", p, predicted, axis=1), [1]), np.float32, ["rows"]
    )
    graph.output("probabilities", p, np.float32, ["rows", len(target.names)])


def add_number(
    graph: Graph, number: str, x: str, model: Model, target: Number, interval: float | None
) -> None:
    """A target that float32 would flatten comes as float64."""
    op, dtype = graph.op, np.float64 if target.offset else np.float32

    def bounded(value: str) -> str:
        return op("Clip", value, *map(float, target.bounds))

    values = {"prediction": (predicted := bounded(graph.cast(number, np.float64)))}
    if interval is not None:
        intervals = model.require_intervals()
        scale = intervals.scale.onnx_nodes(graph, x, predicted)
        for name, reach in zip(("lower", "upper"), intervals.reach(interval), strict=True):
            values[name] = bounded(op("Add", predicted, op("Mul", scale, float(reach))))
    for name, value in values.items():
        graph.output(name, graph.cast(op("Add", value, float(target.offset)), dtype), dtype, ["rows"])
