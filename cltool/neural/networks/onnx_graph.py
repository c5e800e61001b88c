"""What an exported model has around torch's graph: class names, and a table's raw columns."""

from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import normalize

from cltool.data.manifest import Column

NAN = float("nan")
OUTPUTS = ("prediction", "confidence", "probabilities")


def add_class_names(onnx: Any, graph: Any, classes: list[str]) -> None:
    """In place of the first output, the predicted class's number."""
    make, types = onnx.helper, onnx.TensorProto
    names = [name.encode() for name in classes]
    graph.initializer.append(make.make_tensor("class_names", types.STRING, [len(names)], names))
    graph.node.append(make.make_node("Gather", ["class_names", graph.output[0].name], ["prediction"]))
    graph.output[0].CopyFrom(make.make_tensor_value_info("prediction", types.STRING, ["rows"]))


def take_columns_by_name(
    onnx: Any, model: Any, columns: Sequence[Column], other_inputs: Sequence[str]
) -> dict[str, str]:
    """Replace `inputs` by an input for each column, of floats or strings, and return their names."""
    make, types, graph = onnx.helper, onnx.TensorProto, model.graph
    kept = (*OUTPUTS, *other_inputs)
    inner = "cltool/"  # so that no column's name meets one of the graph's own
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name if not name or name in kept else inner + name for name in names]
    for value in (*graph.initializer, *graph.value_info):
        value.name = value.name if value.name in kept else inner + value.name
    inputs = {column.name: column.name + " (input)" * (column.name in kept) for column in columns}
    del graph.input[0]
    graph.initializer.append(make.make_tensor(f"{inner}column_axis", types.INT64, [1], [1]))
    nodes = []
    for place, column in enumerate(columns):
        name, is_number = inputs[column.name], column.categories is None
        graph.input.append(
            make.make_tensor_value_info(name, types.FLOAT if is_number else types.STRING, ["rows"])
        )
        if not is_number:
            codes = _spellings(column.categories or [])
            table = {"keys_strings": list(codes), "values_floats": list(codes.values()), "default_float": NAN}
            nodes.append(
                make.make_node(
                    "LabelEncoder", [name], [name := f"{inner}code{place}"], domain="ai.onnx.ml", **table
                )
            )
        nodes.append(make.make_node("Unsqueeze", [name, f"{inner}column_axis"], [f"{inner}column{place}"]))
    nodes.append(
        make.make_node(
            "Concat", [f"{inner}column{n}" for n in range(len(columns))], [f"{inner}inputs"], axis=1
        )
    )
    nodes += graph.node
    graph.ClearField("node")
    graph.node.extend(nodes)
    model.opset_import.append(make.make_opsetid("ai.onnx.ml", 2))
    return inputs


def _spellings(categories: Sequence[str]) -> Mapping[str, float]:
    """Each category's code, also as a caller's library may spell it: True for TRUE, or 101.0 for 101."""
    codes = {"": NAN}
    for code, name in reversed(list(enumerate(categories))):
        forms = [name.lower(), name.upper(), name.title(), normalize("NFD", name), f" {name}", f"{name} "]
        whole = name.removesuffix(".0")
        codes |= dict.fromkeys(
            [*forms, whole, f"{whole}.0"] if whole.lstrip("-").isdecimal() else forms, float(code)
        )
    return codes | {name: float(code) for code, name in enumerate(categories)}
