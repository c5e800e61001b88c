"""Building an ONNX graph node by node."""

from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cltool.extras import optional

OPSET, ML_OPSET, IR_VERSION = 20, 3, 9
INNER = "cltool/"
"""Starts the name of every inner value, so that no column's name meets one."""


class Graph:
    """`graph.op("Add", x, np.float32(1))` adds a node and returns the name of its output."""

    def __init__(self, task: int | None = None) -> None:
        self.task = task
        """The one that the model is for, where it has a head for each."""
        self.onnx = optional("onnx", "onnx", "export")
        make = self.onnx.helper
        opsets = [make.make_opsetid("", OPSET), make.make_opsetid("ai.onnx.ml", ML_OPSET)]
        self._model = make.make_model(
            self.onnx.GraphProto(name="cltool"), opset_imports=opsets, ir_version=IR_VERSION
        )
        self.proto = self._model.graph
        self._numbers = count()

    def op(self, kind: str, *inputs: str | ArrayLike, domain: str = "", **attributes: Any) -> str:
        """An input is the name of a value, or an array, which becomes a constant."""
        name = self._name(kind)
        given = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.proto.node.append(self.onnx.helper.make_node(kind, given, [name], domain=domain, **attributes))
        return name

    def constant(self, value: ArrayLike) -> str:
        name = self._name("constant")
        self.proto.initializer.append(self.onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def cast(self, value: str, dtype: Any) -> str:
        return self.op("Cast", value, to=self._type(dtype))

    def input(self, name: str, dtype: Any, shape: list[int | str]) -> str:
        self.proto.input.append(self.onnx.helper.make_tensor_value_info(name, self._type(dtype), shape))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: list[int | str]) -> None:
        self.proto.node.append(self.onnx.helper.make_node("Identity", [value], [name]))
        self.proto.output.append(self.onnx.helper.make_tensor_value_info(name, self._type(dtype), shape))

    def include(self, other: Any, inputs: list[str]) -> list[str]:
        """Add another GraphProto, fed by `inputs`, and return its outputs."""
        other = self.onnx.compose.add_prefix_graph(other, self._name("part") + "/", inplace=True)
        for own, value in zip(other.input, inputs, strict=True):
            self.proto.node.append(self.onnx.helper.make_node("Identity", [value], [own.name]))
        self.proto.node.extend(other.node)
        self.proto.initializer.extend(other.initializer)
        return [value.name for value in other.output]

    def model(self) -> Any:
        return self._model

    def _name(self, kind: str) -> str:
        return f"{INNER}{kind}_{next(self._numbers)}"

    def _type(self, dtype: Any) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
