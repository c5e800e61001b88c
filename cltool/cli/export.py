from pathlib import Path
from typing import Annotated

from typer import Option

import cltool
from cltool.cli import options
from cltool.cli.output import print_json, print_line
from cltool.cli.runtime import command_runtime
from cltool.streams.names import some


def command(
    run: options.Run,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    task: options.Task = None,
    force: options.Force = False,
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Write a run's model as ONNX, with its preprocessing and class names."""
    with command_runtime(as_json, debug):
        result = cltool.export(run, out=out, task=task, force=force, plugin=plugin or ())
        if as_json:
            print_json(result)
            return
        print_line(f"Wrote {out}")
        print_line(f"Input: inputs, {result.dtype}[rows, {', '.join(map(str, result.shape))}]")
        if result.columns:
            print_line(f"Columns: {some(result.columns)}")
        if result.categories:
            print_line(f"By position in the metadata's categories: {some(result.categories)}")
        print_line(f"Outputs: prediction, confidence, probabilities of {some(result.classes)}")
