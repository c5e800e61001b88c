"""The `export` command writes a run's current model as an ONNX file, together with its preprocessing."""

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

MAX_FILE_BYTES = 2**31 - 2**27
"""Weights of more bytes than this go into a second file. Protobuf's limit is 2 GB, and the rest is left for
the graph."""


@dataclass(frozen=True)
class Export:
    """`export` returns this description of the ONNX model that it wrote.

    Attributes
    ----------
    out : str
        The path of the ONNX file.
    classes : list of str
        The names of the classes, in the order of the output `probabilities`. It is empty for a numeric
        target.
    shape : list of int
        The shape of one sample in the input matrix.
    dtype : str
        The NumPy type of the input matrix.
    columns : list of str, or None
        For a table, the columns of the input matrix in order.
    categories : dict of str to list of str
        The categories of each categorical column. The input matrix holds a category's index in this list, or
        NaN.
    inputs : dict of str to str, or None
        With `by_name`, the name of the ONNX input for each column.
    texts : dict of str to list of str
        For each column of text, the names of the inputs for its token IDs and its attention mask. The
        tokenizer is in the file's metadata.
    target : str or None
        The name of the numeric column that is predicted, or None for a classifier.
    weights : str or None
        For a model of over 2 GB, the path of the weights file that must stay beside `out`.
    """

    out: str
    classes: list[str]
    shape: list[int]
    dtype: str
    columns: list[str] | None
    categories: dict[str, list[str]]
    inputs: dict[str, str] | None
    texts: dict[str, list[str]]
    target: str | None
    weights: str | None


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
    """Write a run's current model as an ONNX file, which includes its scaling and any encoder.

    This needs the extra ``onnx``. `onnx_inputs` turns a table or images into the inputs of the exported
    model.

    Parameters
    ----------
    run : str or Path
        The folder of a run, as `train` writes it.
    out : str or Path
        The ONNX file to write.
    threshold : dict of str to float, optional
        The probability from which a class is predicted, such as ``{"yes": 0.2}``. It replaces any threshold
        that the run has stored.
    interval : float, optional
        For a numeric target, add the outputs `lower` and `upper` of a conformal prediction interval that aims
        at this coverage in percent, such as 90.
    task : str, optional
        For a run with one output head for each task, the task's name or its number from 1.
    by_name : bool, default False
        Give the model one input for each column of the table, instead of one matrix called `inputs`.
    force : bool, default False
        Replace `out` if that file exists with other content.
    plugin : str, Path or a list of them, optional
        Python files to import first. A run whose method or encoder came from a plugin needs that file again.

    Returns
    -------
    Export
        The path of the file and a description of the model's inputs.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import cltool
    >>> table = pd.DataFrame(np.random.default_rng(0).random((400, 2)), columns=["kg", "km"])
    >>> table["late"] = np.where(table.kg + table.km > 1, "yes", "no")
    >>> results = cltool.train(source=table[:200], settings={"stream.label": "late"}, out="model")
    >>> exported = cltool.export("model", out="model.onnx")
    >>> exported.columns, exported.classes
    (['kg', 'km'], ['no', 'yes'])
    """
    optional("onnx", "onnx", "export")
    load_plugins(plugin)
    loaded = LoadedRun.open(run)
    loaded.warn_if_unfinished()
    require_no_input(Path(out), [*loaded.run.files(), *as_paths(plugin)])
    model = loaded.model_with_threshold(threshold)
    manifest = loaded.manifest
    inputs = manifest.inputs
    if by_name and inputs.kind != "table":
        raise InputError(f"--by-name is for a run on a table, and {run} has no columns. Leave it out.")
    if interval is not None:
        model.require_intervals().conformal_quantiles(interval)
    columns = [column.name for column in inputs.columns or ()] or None
    categories = {
        column.name: column.categories for column in inputs.columns or () if column.categories is not None
    }
    texts = {
        name: [kind if number == 1 else f"{kind}_{number}" for kind in ("input_ids", "attention_mask")]
        for number, name in enumerate(inputs.texts, 1)
    }
    graph = Graph(model.task_named(task, loaded.learned))
    outputs = [name for name in OUTPUTS if interval or name not in ("lower", "upper")]
    reserved = [*outputs, *chain(*texts.values())]
    by_column = column_inputs(model.manifest, reserved) if by_name else []
    named = {each.column: each.name for each in by_column} or None
    _build(graph, model, texts, by_column, interval)
    thresholds = {manifest.classes[label]: p for label, p in getattr(model.target, "thresholds", {}).items()}
    json_metadata: dict[str, Any] = {
        "classes": manifest.classes,
        "columns": columns,
        "categories": categories,
        "threshold": thresholds,
    }
    json_metadata |= {"inputs": named} if named else {}
    json_metadata |= {"texts": texts} if texts else {}
    json_metadata |= {"interval": interval} if interval else {}
    text_metadata = {
        "cltool": __version__,
        "method": loaded.info.method,
        "version": str(loaded.state.version),
        SCHEMA_KEY: InputSchema(
            manifest=without_domains(model.manifest), columns=by_column
        ).model_dump_json(),
    }
    remembered = loaded.state.remembered
    text_metadata |= {"domain": remembered[-1].info.name} if remembered else {}
    text_metadata |= {"target": manifest.target} if manifest.target else {}
    text_metadata |= {"tokenizer": model.featurizer.tokenizer.json} if texts else {}  # type: ignore[union-attr]
    graph.onnx.helper.set_model_props(
        graph.model(), {name: json.dumps(value) for name, value in json_metadata.items()} | text_metadata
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
    """Add the inputs, any frozen encoder, the predictor and the outputs to the ONNX graph."""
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
    """Write the ONNX file. If the weights need a second file, return that file's path."""
    with output_file(out, force) as draft:
        if sum(tensor.ByteSize() for tensor in graph.proto.initializer) < MAX_FILE_BYTES:
            draft.write_bytes(graph.model().SerializeToString())
            return None
        weights = out.with_name(f"{out.name}.data")
        with output_file(weights, force) as weights_draft:
            graph.onnx.save_model(
                graph.model(), draft, "protobuf", save_as_external_data=True, location=weights.name
            )
            draft.with_name(weights.name).replace(weights_draft)
    return str(weights)
