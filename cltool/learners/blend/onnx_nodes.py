"""The model as nodes of an ONNX graph. Each function mirrors the call of what it is given."""

from typing import Any

import numpy as np

from cltool.data.alignment import positions
from cltool.data.manifest import Inputs
from cltool.learners.blend.model import LEAST_PROBABILITY, MEMBERS, Model, Part, value_places
from cltool.learners.blend.trees import Trees
from cltool.learners.encoding import Encoding
from cltool.learners.ridge import Ridge
from cltool.learners.stand_ins import in_class_order
from cltool.onnx_graph import Graph

NAN, ONE, ZERO = np.float32("nan"), np.float32(1), np.float32(0)


def model_nodes(model: Model, graph: Graph, x: str, inputs: Inputs) -> str:
    """Gives float32 logits as (rows, classes), or numbers as (rows,)."""
    x = graph.op("Flatten", x)
    forms = {id(part.inputs): part.inputs for part in model.parts.values()}
    rows = {key: _aligned(graph, x, inputs, form) for key, form in forms.items()}
    outputs = {name: _part(graph, rows[id(part.inputs)], part) for name, part in model.parts.items()}
    answers = []
    for member, weight in model.members.items():
        terms = [
            graph.op("Mul", outputs[name], np.float64(factor)) for name, factor in MEMBERS[member].items()
        ]
        total, own = graph.op("Sum", *terms), model.classes_of(member)
        if model.classes:
            order = in_class_order(np.eye(len(own)), own, model.classes)
            total = graph.op("MatMul", graph.op("Softmax", total, axis=1), order)
        answers.append(graph.op("Mul", total, np.float64(weight)))
    answer = graph.cast(graph.op("Sum", *answers), np.float32)
    if model.classes:
        return graph.op("Log", graph.op("Max", answer, np.float32(LEAST_PROBABILITY)))
    return graph.op("Squeeze", answer, np.array([1]))


def _aligned(graph: Graph, x: str, given: Inputs, own: Inputs) -> str:
    if own.columns is None or given.columns is None:
        return x
    places = value_places(own, given)
    x = _columns(graph, x, np.maximum(places, 0))
    offsets, is_coded = np.zeros(len(places)), np.zeros(len(places), bool)
    starts, sizes = np.zeros((2, len(places)), np.float32)
    table = [np.nan]
    for number, (column, place) in enumerate(zip(own.columns, places, strict=False)):
        source = given.columns[place] if place >= 0 else None
        if source is None or (source.categories is None) != (column.categories is None):
            offsets[number] = np.nan
        elif source.categories is None or column.categories is None:
            offsets[number] = source.offset - column.offset
        else:
            codes = positions(source.categories, column.categories)
            is_coded[number], starts[number], sizes[number] = True, len(table), len(codes)
            table += np.where(codes < 0, np.nan, codes).tolist()
    is_known = graph.op("And", graph.op("Less", x, sizes), graph.op("GreaterOrEqual", x, ZERO))
    slots = graph.cast(graph.op("Where", is_known, graph.op("Add", x, starts), ZERO), np.int64)
    numbers = graph.cast(graph.op("Add", graph.cast(x, np.float64), offsets), np.float32)
    return graph.op("Where", is_coded, graph.op("Gather", np.array(table, np.float32), slots), numbers)


def _part(graph: Graph, x: str, part: Part) -> str:
    """In float64, as are all sums but those within the trees."""
    function = part.function
    if isinstance(function, Ridge) and len(function.sources):
        return _ridge(graph, x, function)
    if isinstance(function, Trees) and len(function.leaves):
        return graph.op("Add", _trees(graph, _encoded(graph, x, function.encoding), function), function.bias)
    shape = graph.op("Concat", graph.op("Shape", x, end=1), np.array([len(function.average)]), axis=0)
    return graph.op("Expand", function.average, shape)


def _encoded(graph: Graph, x: str, encoding: Encoding) -> str:
    pieces = [_columns(graph, x, encoding.numbers)] if len(encoding.numbers) else []
    if len(encoding.coded):
        codes = _columns(graph, x, encoding.coded)
        slots = graph.op("Where", graph.op("IsNaN", codes), ZERO, graph.op("Add", codes, ONE))
        slots = graph.op("Add", graph.cast(slots, np.int64), encoding.starts.astype(np.int64))
        pieces.append(graph.op("Gather", encoding.table, slots))
    return graph.op("Concat", *pieces, axis=1)


def _ridge(graph: Graph, x: str, ridge: Ridge) -> str:
    scaling = ridge.terms
    values = graph.op("Sub", _encoded(graph, x, ridge.encoding), scaling.centre)
    squashed = graph.op("Mul", graph.op("Asinh", graph.op("Div", values, scaling.scale)), np.float32(2))
    terms = graph.op("Where", graph.op("IsNaN", squashed), ZERO, squashed)
    if len(scaling.flagged):
        flagged = _columns(graph, x, scaling.flagged)
        filled = graph.op("Where", graph.op("IsNaN", flagged), np.float32("inf"), flagged)
        terms = graph.op(
            "Concat", terms, graph.cast(graph.op("Equal", filled, scaling.levels), np.float32), axis=1
        )
    inner = graph.op("Add", graph.op("MatMul", terms, ridge.projection), ridge.shift)
    design = graph.cast(graph.op("Concat", terms, graph.op("Relu", inner), axis=1), np.float64)
    return graph.op("Add", graph.op("MatMul", design, np.vstack([ridge.direct, ridge.hidden])), ridge.bias)


def _trees(graph: Graph, values: str, trees: Trees) -> str:
    nodes: list[tuple[Any, ...]] = []
    targets = []
    for tree, (firsts, lasts) in enumerate(zip(trees.firsts.tolist(), trees.lasts.tolist(), strict=True)):
        # A node is known by its range of leaves, and the root, whose range is widest, has to come first.
        spans = enumerate(zip(firsts, lasts, strict=True))
        splits = dict(sorted(((span, split) for split, span in spans if span[0] < span[1]), key=_by_width))
        leaves = [(leaf, leaf) for leaf in range(len(splits) + 1)]
        number = {span: place for place, span in enumerate([*splits, *leaves])}
        for (first, last), split in splits.items():
            test = int(trees.features[tree, split]), float(trees.thresholds[tree, split])
            children = number[first, split], number[split + 1, last]
            gap_goes_left = int(not trees.gap_goes_right[tree, split])
            nodes.append((tree, number[first, last], "BRANCH_LEQ", *test, *children, gap_goes_left))
        for leaf, _ in leaves:
            nodes.append((tree, number[leaf, leaf], "LEAF", 0, 0.0, 0, 0, 0))
            targets.append(
                (tree, number[leaf, leaf], int(trees.outputs[tree]), float(trees.leaves[tree, leaf]))
            )
    node_names = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    attributes = {
        f"{kind}_{name}": list(column)
        for kind, names, lines in (
            ("nodes", node_names, nodes),
            ("target", "treeids nodeids ids weights", targets),
        )
        for name, column in zip(names.split(), zip(*lines, strict=True), strict=True)
    }
    sums = graph.op(
        "TreeEnsembleRegressor", values, domain="ai.onnx.ml", n_targets=len(trees.bias), **attributes
    )
    return graph.cast(sums, np.float64)


def _by_width(item: tuple[tuple[int, int], int]) -> int:
    (first, last), _ = item
    return first - last


def _columns(graph: Graph, x: str, places: Any) -> str:
    return graph.op("Gather", x, places.astype(np.int64), axis=1)
