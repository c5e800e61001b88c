"""The commands of a run's life: history, rollback, forget, inspect and merge."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import cltool
from cltool.cli import options
from cltool.cli.output import print_json, print_line, print_table
from cltool.cli.results import exit_if_missed, print_results
from cltool.cli.runtime import command_runtime
from cltool.data.names import some

if TYPE_CHECKING:
    from cltool.commands.inspect import Inspection
    from cltool.commands.versions import History


def history(run: options.Run, as_json: options.Json = False, debug: options.Debug = False) -> None:
    """List a run's versions, and the updates that it rejected."""
    with command_runtime(as_json, debug):
        (print_json if as_json else _print_history)(cltool.history(run))


def rollback(
    run: options.Run,
    to: Annotated[
        str | None, Option(metavar="DOMAIN", help="The last one to keep, by name or number.")
    ] = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Undo the last update or all that came after a domain, or repair a damaged run."""
    with command_runtime(as_json, debug):
        result = cltool.rollback(run, to=to)
        if as_json:
            print_json(result)
            return
        undone = f"Undid {some(result.undone)}." if result.undone else "There is nothing to undo."
        print_line(f"{undone} {run} is at version {result.learned}, '{result.domains[result.learned - 1]}'.")
        if result.undone and (run / "undone" / "checkpoints").is_dir():
            print_line(f"To bring that back, copy what is in {run / 'undone'} over {run}.")


def forget(
    run: options.Run,
    domain: Annotated[
        str | None, Argument(metavar="[DOMAIN]", help="Its name, or its number from 1.")
    ] = None,
    where: Annotated[
        str | None, Option(metavar="COLUMN=VALUE", help="Erase these rows from a run of --keep-rows.")
    ] = None,
    samples: Annotated[
        bool, Option("--samples", help="Erase all real samples, hashes of rows and copied records.")
    ] = False,
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Erase a domain, or one person, from every file of a run."""
    with command_runtime(as_json, debug):
        result = cltool.forget(run, domain, where=where, samples=samples, plugin=plugin or ())
        if as_json:
            print_json(result)
            return
        what = (
            "all real samples"
            if samples
            else f"the samples, synthetic rows, checksums and any sketch of '{result.domain}'"
        )
        erased = f"'{result.domain}', and all that was learned of it," if result.exact else what
        if result.rows is not None:
            erased = f"{result.rows:,} row(s), and all that was learned of them,"
        print_line(f"Erased {erased} from {run}. What stays:", bold=True)
        for line in result.remains:
            print_line(f"- {line}")


def inspect(
    run: options.Run,
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """List what a run holds of the data, domain by domain."""
    with command_runtime(as_json, debug):
        (print_json if as_json else _print_inspection)(cltool.inspect(run, plugin=plugin or ()))


def merge(
    runs: Annotated[list[Path], Argument(metavar="RUN RUN...", help="Runs of blend on the same columns.")],
    out: Annotated[Path, Option(metavar="RUN", help="The folder to make.")],
    no_default_gates: options.NoDefaultGates = False,
    force: options.Force = False,
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Join the runs of sites that cannot share their rows."""
    with command_runtime(as_json, debug):
        result = cltool.merge(
            runs, out=out, no_default_gates=no_default_gates, force=force, plugin=plugin or ()
        )
        if as_json:
            print_json(result)
        elif result.saved:
            print_results(result)
        else:
            print_line(f"Nothing was written to {out}.")
    exit_if_missed(result.gates)


def _print_history(result: "History") -> None:
    from cltool.runs.history import EventTable

    table = EventTable.of(result.events, "mae" if result.target else "acc", result.cut_by_time)
    print_table(table.headings, table.rows, table.numbers)
    if result.rollback_to:
        print_line(f"A rollback can go back as far as '{result.rollback_to[0]}'.")


def _print_inspection(result: "Inspection") -> None:
    rows = f"{result.rows:,} real samples, counting each version" if result.rows else "no real sample"
    print_line(f"{result.run} holds {rows}, and takes {result.bytes:,} bytes.", bold=True)
    for line in result.keeps:
        print_line(f"- {line}")
    for place in result.set_aside:
        print_line(
            f"- The folder {place.folder} is set aside, "
            f"with {place.rows:,} real samples in {place.bytes:,} bytes."
        )
    print_line()
    lines = ([domain.name, f"{domain.bytes:,}", "; ".join(domain.keeps)] for domain in result.domains)
    print_table(["domain", "bytes", "what the run keeps of it"], lines, numbers=[1])
