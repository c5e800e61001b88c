from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import cltool
from cltool.cli import options
from cltool.cli.output import print_json, print_line, print_table
from cltool.cli.runtime import FAILED, command_runtime, tell
from cltool.errors import InputError

if TYPE_CHECKING:
    from cltool.commands.sweep import Sweep
    from cltool.reports.cells import Cells


def command(
    preset: options.Preset,
    methods: Annotated[str, Option(metavar="A,B,C", help="Method names, or all.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the trials' runs.")],
    seeds: Annotated[str, Option(metavar="0,1,2", help="Seeds of training.")] = "0",
    grid: Annotated[
        list[str] | None,
        Option(metavar="KEY=V1,V2", help="Values to try, judged on validation data; repeatable."),
    ] = None,
    ablate: Annotated[
        list[str] | None,
        Option(metavar="KEY=V1,V2", help="Values to report side by side, with no winner; repeatable."),
    ] = None,
    vary_data: Annotated[bool, Option("--vary-data", help="Each seed draws its own data too.")] = False,
    jobs: Annotated[int, Option(metavar="N", help="Trials at a time, spread over the visible GPUs.")] = 1,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on.")] = None,
    stream: options.Stream = None,
    source: options.Sources = None,
    more_sources: options.MoreSources = None,
    device: options.Device = "auto",
    assignments: options.Assignments = None,
    tensorboard: options.TensorBoard = None,
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Run methods x seeds x grid. Repeat it to run what is missing."""
    with command_runtime(as_json, debug):
        if jobs > 1:
            from cltool.sweeps.processes import worker_context

            worker_context()  # its server loads torch while this process does
        try:
            numbers = list(map(int, options.parse_list(seeds)))
        except ValueError:
            raise InputError(f"--seeds takes whole numbers, such as 0,1,2, not '{seeds}'.") from None
        result = cltool.sweep(
            preset,
            options.parse_list(methods),
            numbers,
            out=out,
            grid=_grid(grid, "--grid"),
            ablate=_grid(ablate, "--ablate"),
            vary_data=vary_data,
            jobs=jobs,
            cluster=cluster,
            stream=stream,
            source=options.all_sources(source, more_sources),
            device=device,
            settings=options.parse_assignments(assignments),
            tensorboard=tensorboard,
            plugin=plugin or (),
        )
        (print_json if as_json else _print)(result)
    if result.failed:
        tell(f"Error: {len(result.failed)} of {len(result.trials)} trials failed; the causes are above.")
        raise Exit(FAILED)


def _grid(assignments: list[str] | None, flag: str) -> dict[str, list[str]]:
    return {
        key: options.parse_list(text) for key, text in options.parse_assignments(assignments, flag).items()
    }


def _print(result: "Sweep") -> None:
    from cltool.reports.cells import cells

    def show(table: "Cells") -> None:
        print_table(
            table.headings, table.rows(), numbers=range(len(table.name_headings), len(table.headings))
        )
        print_line()

    if result.best:  # test figures only for the winners, so that they cannot sway the choice
        show(cells(result.rows, ["validation_mae" if "mae" in result.rows[0].figures else "validation_acc"]))
        print_line("Chosen on validation data")
    if rows := result.best or result.rows:
        show(cells(rows))
    print_line(f"Runs: {result.out}")
