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
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the trials' runs.")],
    preset: options.OwnPreset = None,
    methods: Annotated[str, Option(metavar="A,B,C", help="Method names, auto or all.")] = "auto",
    seeds: Annotated[str, Option(metavar="0,1,2", help="Seeds of training.")] = "0",
    grid: Annotated[
        list[str] | None,
        Option(metavar="KEY=V1,V2", help="Values to try, judged on validation data; repeatable."),
    ] = None,
    select: Annotated[
        str | None,
        Option(
            metavar="METRIC", help="What chooses a grid's winners. Default: acc, mae, or on a rare class auc."
        ),
    ] = None,
    rerun_seeds: Annotated[
        str, Option(metavar="3,4,5", help="Run a grid's winners again, on all training data.")
    ] = "",
    ablate: Annotated[
        list[str] | None,
        Option(metavar="KEY=V1,V2", help="Values to report side by side, with no winner; repeatable."),
    ] = None,
    vary_data: Annotated[bool, Option("--vary-data", help="Each seed draws its own data too.")] = False,
    orders: Annotated[
        int | None, Option(metavar="N", help="Run each seed in N orders of the domains, pooled in one row.")
    ] = None,
    scratch: Annotated[
        bool, Option("--scratch", help="Learn each domain alone too, for fwt_scratch.")
    ] = False,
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
        names = options.parse_list(methods)
        if jobs > 1 and not {name.lower() for name in names} <= {"auto", "blend"}:
            from cltool.sweeps.pool import worker_context

            worker_context(with_torch=True)  # its server loads torch while this process does
        result = cltool.sweep(
            preset,
            names,
            _seeds(seeds, "--seeds"),
            out=out,
            grid=_grid(grid, "--grid"),
            select=select,
            rerun_seeds=_seeds(rerun_seeds, "--rerun-seeds"),
            ablate=_grid(ablate, "--ablate"),
            vary_data=vary_data,
            orders=orders,
            scratch=scratch,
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


def _seeds(text: str, flag: str) -> list[int]:
    try:
        return list(map(int, options.parse_list(text)))
    except ValueError:
        raise InputError(f"{flag} takes whole numbers, such as 0,1,2, not '{text}'.") from None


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
        for note in table.notes:
            print_line(note)
        print_line()

    if result.selected_by:  # test figures only for the winners, so that they cannot sway the choice
        show(cells(result.rows, [result.selected_by]))
    if rows := result.reruns or (result.best if result.selected_by else result.rows):
        if result.selected_by:
            again = ", and run again on all training data" if result.reruns else ""
            print_line(f"Chosen on validation data{again}")
        show(cells(rows))
    print_line(f"Runs: {result.out}")
