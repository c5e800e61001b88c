"""The `export` command: a run's current model as one ONNX file, from clean values to predictions."""

import json
from dataclasses import dataclass
from itertools import chain
from math import prod
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from cltool.errors import InputError
from cltool.evaluation.targets import Classes, Number
from cltool.extras import optional
from cltool.files import Paths, as_paths, output_file, require_no_input
from cltool.loading import load_plugins
from cltool.model import Model
from cltool.named_numbers import NamedNumbers
from cltool.onnx_export.columns import ColumnInput, column_inputs
from cltool.onnx_export.inputs import matrix_dtype, named_columns, stored_rows
from cltool.onnx_export.outputs import OUTPUTS, add_classes, add_number
from cltool.onnx_export.schema import SCHEMA_KEY, InputSchema, without_domains
from cltool.onnx_graph import Graph
from cltool.release import __version__
from cltool.runs.loaded_run import LoadedRun

LARGEST_FILE = 2**31 - 2**27
"""Protobuf holds 2 GB. Past that, the weights go into a second file."""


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
    weights: str | None
    """The file that must stay beside `out`, for a model of over 2 GB."""


def export(
    run: str | Path,
    *,
    out: str | Path,
    threshold: NamedNumbers = (),
    interval: float | None = None,
    task: str | None = None,
    by_name: bool = False,
    force: bool = False,
    plugin: Paths = (),
) -> Export:
    """Write a model that takes `inputs`, or `by_name` an input for each column. `onnx_inputs` makes either.

    `interval` adds the outputs lower and upper.
    """
    optional("onnx", "onnx", "export")
    load_plugins(plugin)
    loaded = LoadedRun.open(run)
    loaded.warn_if_unfinished()
    require_no_input(Path(out), [*loaded.run.files(), *as_paths(plugin)])
    model, manifest, inputs = loaded.deciding(threshold), loaded.manifest, loaded.manifest.inputs
    if by_name and inputs.kind != "table":
        raise InputError(f"--by-name is for a run on a table, and {run} has no columns.")
    if interval is not None:
        model.require_intervals().reach(interval)
    columns = [column.name for column in inputs.columns or ()] or None
    categories = {
        column.name: column.categories for column in inputs.columns or () if column.categories is not None
    }
    texts = {
        name: [kind if number == 1 else f"{kind}_{number}" for kind in ("input_ids", "attention_mask")]
        for number, name in enumerate(inputs.texts, 1)
    }
    graph = Graph(model.task_named(task, loaded.learned))
    reserved = [*OUTPUTS[: 5 if interval else 3], *chain(*texts.values())]
    by_column = column_inputs(model.manifest, reserved) if by_name else []
    named = {each.column: each.name for each in by_column} or None
    _build(graph, model, texts, by_column, interval)
    thresholds = {manifest.classes[label]: p for label, p in getattr(model.target, "thresholds", {}).items()}
    facts: dict[str, Any] = {
        "classes": manifest.classes,
        "columns": columns,
        "categories": categories,
        "threshold": thresholds,
    }
    facts |= {"inputs": named} if named else {}
    facts |= ({"texts": texts} if texts else {}) | ({"interval": interval} if interval else {})
    words = {
        "cltool": __version__,
        "method": loaded.info.method,
        "version": str(loaded.state.version),
        "domain": manifest.names[loaded.learned - 1],
        SCHEMA_KEY: InputSchema(
            manifest=without_domains(model.manifest), columns=by_column
        ).model_dump_json(),
    }
    words |= {"target": manifest.target} if manifest.target else {}
    words |= {"tokenizer": model.featurizer.tokenizer.json} if texts else {}  # type: ignore[union-attr]
    graph.onnx.helper.set_model_props(
        graph.model(), {name: json.dumps(fact) for name, fact in facts.items()} | words
    )
    weights = _save(graph, Path(out), force)
    return Export(
        str(out),
        manifest.classes,
        list(inputs.shape),
        matrix_dtype(inputs),
        columns,
        categories,
        named,
        texts,
        manifest.target,
        weights,
    )


def _build(
    graph: Graph,
    model: Model,
    texts: dict[str, list[str]],
    by_column: list[ColumnInput],
    interval: float | None,
) -> None:
    manifest = model.manifest
    x = None
    if by_column:
        x = named_columns(graph, manifest, by_column)
    elif prod(manifest.inputs.shape):
        x = stored_rows(graph, manifest)
    if model.featurizer:
        tokens = []
        for number, names in enumerate(texts.values(), 1):
            ids, mask = (graph.input(name, np.int64, ["rows", f"tokens_{number}"]) for name in names)
            tokens.append(graph.op("Where", graph.op("Greater", mask, 0), ids, -1))
        x = resolve_name("cltool.neural.export:featurizer_nodes")(
            graph, model.featurizer, manifest.inputs, x, tokens
        )
    assert x
    outputs = model.predictor.onnx_nodes(graph, x, model.inputs)
    if isinstance(model.target, Classes):
        add_classes(graph, outputs, model.target, model.predictor.class_bias)
    elif isinstance(model.target, Number):
        add_number(graph, outputs, x, model, model.target, interval)


def _save(graph: Graph, out: Path, force: bool) -> str | None:
    with output_file(out, force) as draft:
        if sum(tensor.ByteSize() for tensor in graph.proto.initializer) < LARGEST_FILE:
            draft.write_bytes(graph.model().SerializeToString())
            return None
        with output_file(weights := out.with_name(f"{out.name}.data"), force) as weights_draft:
            graph.onnx.save_model(
                graph.model(), draft, "protobuf", save_as_external_data=True, location=weights.name
            )
            draft.with_name(weights.name).replace(weights_draft)
    return str(weights)
