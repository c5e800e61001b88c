"""The `export` command: a run's last model as one ONNX file, from stored samples to predictions."""

import json
import logging
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from itertools import chain, zip_longest
from math import prod
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cltool import __version__
from cltool.data.manifest import Inputs
from cltool.data.tables.cells import numeric_marks
from cltool.errors import InputError, RunError, describe
from cltool.extras import optional
from cltool.files import Paths, as_paths, output_file, require_no_input
from cltool.loading import load_plugins
from cltool.named_numbers import Numbers
from cltool.neural.featurizers.texts import Tokens
from cltool.neural.networks.decision import Decision
from cltool.neural.networks.onnx_graph import add_class_names, take_columns_by_name
from cltool.neural.pretrained.lora import merge_adapters
from cltool.progress import log_level
from cltool.runs.loaded_run import LoadedRun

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
    texts: dict[str, list[str]]
    """For each column of text, the inputs that take its IDs and its mask, from the metadata's tokenizer."""
    target: str | None


class Exported(nn.Module):
    marks: Tensor

    def __init__(self, loaded: LoadedRun, decision: Decision, task: int | None) -> None:
        super().__init__()
        self.predictor, self.task = loaded.predictor, task
        self.decision = None if loaded.manifest.target else decision.float()
        self.has_values = bool(prod(loaded.manifest.inputs.shape))
        features = [column for column in loaded.manifest.column_schemas() if column.is_feature]
        marks = [numeric_marks(column.missing) if column.kind == "number" else [] for column in features]
        self.register_buffer(
            "marks", torch.tensor(list(zip_longest(*marks, fillvalue=torch.nan)), dtype=torch.float32)
        )
        self.predictor.network.in_bfloat16 = False
        merge_adapters(self.predictor)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Takes any values, and then each text's IDs and mask."""
        values, texts = (inputs[0], inputs[1:]) if self.has_values else (None, inputs)
        for marks in self.marks:  # the numbers that mean missing
            assert values is not None
            values = torch.where(values == marks, torch.nan, values)
        tokens = [torch.where(mask > 0, ids, -1) for ids, mask in zip(texts[::2], texts[1::2], strict=True)]
        outputs = self.predictor(values, tokens, self.task)
        if not self.decision:
            return (self.predictor.objective.decode(outputs),)
        answers = self.decision(outputs)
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
    """Write a model from `inputs`, or `by_name` from raw columns, to predictions."""
    onnx, _ = (optional(module, "onnx", "export") for module in ("onnx", "onnxscript"))
    load_plugins(plugin)
    loaded = LoadedRun(run, torch.device("cpu"))
    loaded.warn_if_unfinished()
    require_no_input(Path(out), [*loaded.run.files(), *as_paths(plugin)])
    classes, inputs = loaded.manifest.classes, loaded.manifest.inputs
    if by_name and inputs.kind != "table":
        raise InputError(f"--by-name is for a run on a table, and {run} has no columns.")
    columns = inputs.columns or []
    names = [column.name for column in columns] or None
    categories = {column.name: column.categories for column in columns if column.categories is not None}
    texts = {
        name: [f"{kind}{f'_{number}' * (number > 1)}" for kind in ("input_ids", "attention_mask")]
        for number, name in enumerate(inputs.texts, 1)
    }
    of_texts, target = [*chain(*texts.values())], loaded.manifest.target
    with output_file(Path(out), force) as temporary:
        model = _traced(
            Exported(loaded, loaded.decision(threshold), loaded.task_named(task)), inputs, of_texts
        )
        if classes:
            add_class_names(onnx, model.graph, classes)
        named = take_columns_by_name(onnx, model, columns, of_texts) if by_name and columns else None
        facts = {
            "classes": json.dumps(classes),
            "columns": json.dumps(names),
            "categories": json.dumps(categories),
        }
        if isinstance(featurizer := loaded.trainer.featurizer, Tokens):
            facts |= {"texts": json.dumps(texts), "tokenizer": featurizer.tokenizer.json}
        facts |= {"target": target} if target else {}
        onnx.helper.set_model_props(model, facts | {"cltool": __version__, "method": loaded.info.method})
        temporary.write_bytes(model.SerializeToString())
    return Export(
        str(out), classes, list(inputs.shape), inputs.dtype, names, categories, named, texts, target
    )


def _traced(module: Exported, inputs: Inputs, of_texts: list[str]) -> Any:
    examples = (
        {"inputs": torch.zeros(2, *inputs.shape, dtype=getattr(torch, inputs.dtype))}
        if module.has_values
        else {}
    )
    examples |= {name: torch.ones(2, 3, dtype=torch.int64) for name in of_texts}
    axes = [{0: "rows"}] * module.has_values + [
        {0: "rows", 1: f"tokens_{n // 2 + 1}"} for n in range(len(of_texts))
    ]
    try:  # the exporter logs, warns and, in older releases, prints
        with (
            log_level(logging.getLogger("torch.onnx"), logging.ERROR),
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(StringIO()),
        ):
            program = torch.onnx.export(
                module.eval(),
                (list(examples.values()),),
                input_names=list(examples),
                output_names=["class_number", "confidence", "probabilities"]
                if module.decision
                else ["prediction"],
                dynamic_shapes=(axes,),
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
