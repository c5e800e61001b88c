"""The `export` command: a run's last model as one ONNX file, from stored samples to class names."""

import json
import logging
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from itertools import zip_longest
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cltool import __version__
from cltool.errors import InputError, RunError, describe
from cltool.extras import optional
from cltool.files import Paths, as_paths, output_file, require_no_input
from cltool.loading import load_plugins
from cltool.models.decision import Decision
from cltool.models.onnx_graph import add_class_names, take_columns_by_name
from cltool.models.predictor import Predictor
from cltool.named_numbers import Numbers
from cltool.progress import log_level
from cltool.runs.loaded_run import LoadedRun
from cltool.streams.user.tables.cells import numeric_marks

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
    inputs: dict[str, str] | None
    """With `by_name`, the model's input for each column."""


class Classifier(nn.Module):
    marks: Tensor

    def __init__(
        self, predictor: Predictor, decision: Decision, task: int | None, marks: Sequence[Sequence[float]]
    ) -> None:
        """`marks` holds each column's numbers that mean missing."""
        super().__init__()
        self.predictor, self.decision, self.task = predictor, decision, task
        self.register_buffer(
            "marks", torch.tensor(list(zip_longest(*marks, fillvalue=torch.nan)), dtype=torch.float32)
        )
        predictor.network.in_bfloat16 = False

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        for marks in self.marks:
            inputs = torch.where(inputs == marks, torch.nan, inputs)
        answers = self.decision(self.predictor(inputs, self.task))
        return answers.predicted, answers.confidence, answers.log_p.exp()


def export(
    run: str | Path,
    *,
    out: str | Path,
    threshold: Numbers = (),
    task: str | None = None,
    by_name: bool = False,
    force: bool = False,
    plugin: Paths = (),
) -> Export:
    """Write a model from `inputs`, or `by_name` from raw columns, to class names and probabilities."""
    onnx, _ = (optional(module, "onnx", "export") for module in ("onnx", "onnxscript"))
    load_plugins(plugin)
    loaded = LoadedRun(run, torch.device("cpu"))
    loaded.warn_if_unfinished()
    require_no_input(Path(out), [*loaded.run.files(), *as_paths(plugin)])
    classes, inputs = loaded.manifest.classes, loaded.manifest.inputs
    if by_name and not inputs.columns:
        raise InputError(f"--by-name is for a run on a table, and {run} has no columns.")
    columns = inputs.columns or []
    names = [column.name for column in columns] or None
    categories = {column.name: column.categories for column in columns if column.categories is not None}
    with output_file(Path(out), force) as temporary:
        model = _traced(loaded, loaded.decision(threshold).float(), loaded.task_named(task))
        add_class_names(onnx, model.graph, classes)
        named = take_columns_by_name(onnx, model, columns) if by_name else None
        facts = {
            "classes": json.dumps(classes),
            "columns": json.dumps(names),
            "categories": json.dumps(categories),
        }
        onnx.helper.set_model_props(model, facts | {"cltool": __version__, "method": loaded.info.method})
        temporary.write_bytes(model.SerializeToString())
    return Export(str(out), classes, list(inputs.shape), inputs.dtype, names, categories, named)


def _traced(loaded: LoadedRun, decision: Decision, task: int | None) -> Any:
    inputs = loaded.manifest.inputs
    example = torch.zeros(2, *inputs.shape, dtype=getattr(torch, inputs.dtype))
    features = [column for column in loaded.manifest.column_schemas() if column.is_feature]
    marks = [numeric_marks(column.missing) if column.kind == "number" else [] for column in features]
    try:  # the exporter logs, warns and, in older releases, prints
        with (
            log_level(logging.getLogger("torch.onnx"), logging.ERROR),
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(StringIO()),
        ):
            program = torch.onnx.export(
                Classifier(loaded.predictor, decision, task, marks).eval(),
                (example,),
                input_names=["inputs"],
                output_names=["class_number", "confidence", "probabilities"],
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
