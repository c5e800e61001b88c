from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import cltool
from cltool.cli import options
from cltool.cli.output import print_json
from cltool.cli.results import print_results
from cltool.cli.runtime import command_runtime


def command(
    method: Annotated[str, Argument(metavar="METHOD", help="The one that later updates will use.")],
    model: Annotated[str, Option(metavar="NAME", help="On the Hugging Face hub, a folder, or a plugin's.")],
    out: Annotated[Path, Option(metavar="RUN", help="The folder to make.")],
    preset: options.OwnPreset = None,
    stream: Annotated[Path | None, Option(metavar="FILE.h5", help="A sample of the old data.")] = None,
    source: options.Sources = None,
    more_sources: options.MoreSources = None,
    weights: Annotated[Path | None, Option(metavar="FILE", help="Its state_dict, if not built in.")] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B", help="Its outputs in order, as the data spells them.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds the memory and later updates.")] = 0,
    device: options.Device = "auto",
    assignments: options.Assignments = None,
    force: options.Force = False,
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Make a run of a classifier that is trained already, to update it."""
    with command_runtime(as_json, debug):
        results = cltool.adopt(
            method,
            preset,
            model=model,
            out=out,
            stream=stream,
            source=options.all_sources(source, more_sources),
            weights=weights,
            classes=options.parse_list(classes or ""),
            seed=seed,
            device=device,
            settings=options.parse_assignments(assignments),
            plugin=plugin or (),
            force=force,
        )
        (print_json if as_json else print_results)(results)
