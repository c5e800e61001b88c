from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import cltool
from cltool.cli import options
from cltool.cli.output import print_json
from cltool.cli.results import exit_if_missed, print_results
from cltool.cli.runtime import command_runtime


def command(
    method: Annotated[str, Argument(metavar="METHOD", help="auto, or see: cltool list methods.")],
    preset: options.OwnPreset = None,
    stream: options.Stream = None,
    source: options.Sources = None,
    more_sources: options.MoreSources = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="Default: runs/PRESET-METHOD-sSEED.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds training. The data has stream.seed.")] = 0,
    device: options.Device = "auto",
    assignments: options.Assignments = None,
    keep_rows: Annotated[
        bool, Option("--keep-rows", help="Keep the real rows in the run, in place of synthetic ones.")
    ] = False,
    stop_after: Annotated[
        int | None, Option(metavar="DOMAIN", help="Pause after this domain, from 1.")
    ] = None,
    force: options.Force = False,
    tensorboard: options.TensorBoard = None,
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Learn a stream's domains in turn. Repeat it to resume."""
    with command_runtime(as_json, debug):
        settings = options.parse_assignments(assignments)
        results = cltool.train(
            method,
            preset,
            stream=stream,
            source=options.all_sources(source, more_sources),
            out=out,
            seed=seed,
            device=device,
            settings=settings,
            keep_rows=keep_rows,
            stop_after=stop_after,
            tensorboard=tensorboard,
            plugin=plugin or (),
            force=force,
        )
        (print_json if as_json else print_results)(results)
    exit_if_missed(results.gates)
