"""Networks and featurizers as parts of an ONNX graph, traced by torch."""

import logging
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from io import StringIO
from typing import Any

import torch
from torch import Tensor, nn

from cltool.data.manifest import Inputs
from cltool.errors import RunError, describe
from cltool.extras import optional
from cltool.neural.featurizers.base import Featurizer
from cltool.neural.networks.network import Network
from cltool.neural.pretrained.lora import merge_adapters
from cltool.onnx_graph import OPSET, Graph
from cltool.progress import log_level


def network_nodes(
    graph: Graph,
    network: Network,
    calibration: nn.Module | None,
    finished: Callable[[Tensor], Tensor],
    x: str,
    inputs: Inputs,
) -> str:
    """Add a network to the graph. `finished` turns its logits into its outputs, through any `calibration`."""
    task = graph.task
    for module in network.modules():
        if isinstance(module, Network):
            module.in_bfloat16 = False
    merge_adapters(network)

    def outputs(rows: Tensor) -> Tensor:
        tasks = None if task is None else torch.full([rows.shape[0]], task, dtype=torch.int64)
        return finished(network(rows, tasks).logits)

    return _traced(graph, outputs, [network, *filter(None, [calibration])], {x: _example(inputs)})


def featurizer_nodes(
    graph: Graph, featurizer: Featurizer, inputs: Inputs, values: str | None, tokens: Sequence[str]
) -> str:
    """`tokens` holds each text's IDs, padded with -1."""
    examples = ({values: _example(inputs)} if values else {}) | dict.fromkeys(tokens)
    examples = {
        name: torch.ones(2, 3, dtype=torch.int64) if example is None else example
        for name, example in examples.items()
    }

    def features(*given: Tensor) -> Tensor:
        return featurizer.trace(given[0] if values else None, given[1:] if values else given).clone()

    return _traced(graph, features, [featurizer.module], examples)


class _Call(nn.Module):
    def __init__(self, call: Callable[..., Tensor], modules: Sequence[nn.Module]) -> None:
        super().__init__()
        self.call, self.parts = call, nn.ModuleList(modules)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.call(*inputs)


def _example(inputs: Inputs) -> Tensor:
    if inputs.kind == "tokens":
        return torch.ones(2, 3, dtype=torch.int64)
    return torch.zeros(2, *inputs.shape, dtype=getattr(torch, inputs.dtype))


def _traced(
    graph: Graph, call: Callable[..., Tensor], modules: Sequence[nn.Module], examples: dict[str, Any]
) -> str:
    optional("onnxscript", "onnx", "export")
    axes = [
        {0: "rows"} | ({1: f"tokens_{n}"} if x.dtype == torch.int64 else {})
        for n, x in enumerate(examples.values())
    ]
    try:  # the exporter logs, warns and, in older releases, prints
        with (
            log_level(logging.getLogger("torch.onnx"), logging.ERROR),
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(StringIO()),
        ):
            module, arguments = _Call(call, modules).eval(), (list(examples.values()),)
            program = torch.onnx.export(
                module, arguments, dynamic_shapes=(axes,), opset_version=OPSET, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunError(
            f"torch cannot write this model as ONNX. {describe(error.__cause__ or error)}"
        ) from error
    assert program
    traced = program.model_proto.graph
    for node in traced.node:
        node.ClearField("metadata_props")  # tracebacks, with the paths of this machine
    return graph.include(traced, list(examples))[0]
