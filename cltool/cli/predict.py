import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import cltool
from cltool.cli import options
from cltool.cli.output import print_json, print_line
from cltool.cli.reading import Reading, with_reading_options
from cltool.cli.runtime import command_runtime


@with_reading_options(without=["date_format", "skip_unlabelled"])
def command(
    run: options.Run,
    data: options.Data,
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Default: stdout.")] = None,
    ids: Annotated[
        list[str] | None,
        Option("--id", metavar="COLUMN", help="Copy this column beside each prediction; repeatable."),
    ] = None,
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    threshold: options.Threshold = None,
    interval: options.Interval = None,
    explain: Annotated[
        int | None,
        Option(metavar="N", help="Add the N columns that moved each answer most, with their values."),
    ] = None,
    task: options.Task = None,
    *,
    reading: Reading,
    force: options.Force = False,
    device: options.Device = "auto",
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Predict each row of a table, or each image, as CSV."""
    with command_runtime(as_json, debug):
        place = out or (None if as_json else sys.stdout)
        result = cltool.predict(
            run,
            data,
            out=place,
            id=ids or (),
            proba=proba,
            threshold=threshold or (),
            interval=interval,
            explain=explain,
            task=task,
            force=force,
            device=device,
            plugin=plugin or (),
            **reading,
        )
        if as_json:
            print_json(result)
        elif out:
            print_line(f"Wrote {result.rows:,} prediction(s) to {out}")
