"""The commands of a run's life: history, rollback and forget."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import cltool
from cltool.cli import options
from cltool.cli.output import print_json, print_line, print_table
from cltool.cli.runtime import command_runtime
from cltool.data.names import some

if TYPE_CHECKING:
    from cltool.commands.history import History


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
    """Undo the last update, or all that came after a domain."""
    with command_runtime(as_json, debug):
        result = cltool.rollback(run, to=to)
        if as_json:
            print_json(result)
            return
        undone = f"Undid {some(result.undone)}." if result.undone else "There is nothing to undo."
        print_line(f"{undone} {run} is at version {result.learned}, '{result.domains[result.learned - 1]}'.")


def forget(
    run: options.Run,
    domain: Annotated[str, Argument(metavar="DOMAIN", help="Its name, or its number from 1.")],
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Erase a domain's stored samples from every file of a run."""
    with command_runtime(as_json, debug):
        result = cltool.forget(run, domain, plugin=plugin or ())
        if as_json:
            print_json(result)
            return
        print_line(
            f"Erased the samples, hashes and any sketch of '{result.domain}' from {run}. What stays:",
            bold=True,
        )
        for line in result.remains:
            print_line(f"- {line}")


def _print_history(result: "History") -> None:
    from cltool.runs.events import headings

    print_table(headings(result.events), (event.cells() for event in result.events), numbers=[3, 4])
    if result.rollback_to:
        print_line(f"A rollback can go back as far as '{result.rollback_to[0]}'.")
