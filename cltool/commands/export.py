"""The `export` command: a run's last model as one ONNX file, from stored samples to class names."""

import json
import logging
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cltool import __version__
from cltool.errors import RunError, describe
from cltool.extras import optional
from cltool.files import Paths, output_file
from cltool.loading import load_plugins
from cltool.models.predictor import Predictor
from cltool.progress import log_level
from cltool.runs.loaded_run import LoadedRun
from cltool.streams.manifest import Manifest

OPSET = 18


@dataclass(frozen=True)
class Export:
    out: str
    classes: list[str]
    shape: list[int]
    """Of one sample."""
    dtype: str
    columns: list[str] | None
    categories: dict[str, list[str]]
    """A categorical column takes the position of its value in this list, or NaN."""


class Classifier(nn.Module):
    def __init__(self, predictor: Predictor, task: int | None) -> None:
        super().__init__()
        self.predictor, self.task = predictor, task
        predictor.network.in_bfloat16 = False

    def forward(self, inputs: Tensor) -> Tensor:
        return self.predictor(inputs, self.task).softmax(1)


def export(
    run: str | Path, *, out: str | Path, task: str | None = None, force: bool = False, plugin: Paths = ()
) -> Export:
    """Write a model from `inputs` to `prediction`, `confidence` and `probabilities`."""
    onnx, _ = (optional(module, "onnx", "export") for module in ("onnx", "onnxscript"))
    load_plugins(plugin)
    loaded = LoadedRun(run, torch.device("cpu"))
    loaded.warn_if_unfinished()
    result = _described(str(out), loaded.manifest)
    with output_file(Path(out), force) as temporary:
        model = _traced(loaded, loaded.task_named(task))
        _add_class_names(onnx, model.graph, result.classes)
        facts = {key: json.dumps(getattr(result, key)) for key in ("classes", "columns", "categories")}
        onnx.helper.set_model_props(model, facts | {"cltool": __version__, "method": loaded.info.method})
        temporary.write_bytes(model.SerializeToString())
    return result


def _described(out: str, manifest: Manifest) -> Export:
    inputs, columns = manifest.inputs, manifest.inputs.columns or []
    categories = {column.name: column.categories for column in columns if column.categories is not None}
    names = [column.name for column in columns] or None
    return Export(out, manifest.classes, list(inputs.shape), inputs.dtype, names, categories)


def _traced(loaded: LoadedRun, task: int | None) -> Any:
    inputs = loaded.manifest.inputs
    example = torch.zeros(2, *inputs.shape, dtype=getattr(torch, inputs.dtype))
    try:
        with (
            log_level(logging.getLogger("torch.onnx"), logging.ERROR),
            warnings.catch_warnings(action="ignore"),
        ):
            program = torch.onnx.export(
                Classifier(loaded.predictor, task).eval(),
                (example,),
                input_names=["inputs"],
                output_names=["probabilities"],
                dynamic_shapes=({0: "rows"},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunError(
            f"torch cannot write this model as ONNX. {describe(error.__cause__ or error)}"
        ) from error
    assert program
    model = program.model_proto
    for part in (model.graph, *model.graph.node):
        part.ClearField("metadata_props")  # tracebacks, with the paths of this machine
    return model


def _add_class_names(onnx: Any, graph: Any, classes: list[str]) -> None:
    make, types = onnx.helper, onnx.TensorProto
    graph.initializer.extend(
        [
            make.make_tensor(
                "class_names", types.STRING, [len(classes)], [name.encode() for name in classes]
            ),
            make.make_tensor("class_axis", types.INT64, [1], [1]),
        ]
    )
    graph.node.extend(
        [
            make.make_node("ArgMax", ["probabilities"], ["class_number"], axis=1, keepdims=0),
            make.make_node("Gather", ["class_names", "class_number"], ["prediction"]),
            make.make_node("ReduceMax", ["probabilities", "class_axis"], ["confidence"], keepdims=0),
        ]
    )
    for place, (name, kind) in enumerate({"prediction": types.STRING, "confidence": types.FLOAT}.items()):
        graph.output.insert(place, make.make_tensor_value_info(name, kind, ["rows"]))
