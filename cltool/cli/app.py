"""The `cltool` command. Its modules import the library only when they run, which keeps --help instant."""

from typing import Annotated

import typer

from cltool.cli import (
    adopt,
    divergence,
    evaluate,
    export,
    listing,
    predict,
    prepare,
    report,
    sweep,
    train,
    update,
    versions,
)
from cltool.release import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("prepare")(prepare.command)
app.command("train")(train.command)
app.command("eval")(evaluate.command)
app.command("divergence")(divergence.command)
app.command("adopt")(adopt.command)
app.command("update")(update.command)
app.command("predict")(predict.command)
app.command("export")(export.command)
app.command("history")(versions.history)
app.command("rollback")(versions.rollback)
app.command("forget")(versions.forget)
app.command("inspect")(versions.inspect)
app.command("merge")(versions.merge)
app.command("sweep")(sweep.command)
app.command("report")(report.command)
app.command("list")(listing.command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"cltool {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Learn one domain after another without forgetting.

    To try it: cltool train udil --preset hdballs-fast
    """
