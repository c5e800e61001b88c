from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import cltool
from cltool.cli import options
from cltool.cli.output import print_json, print_line, print_table
from cltool.cli.runtime import command_runtime
from cltool.streams.names import some


def command(
    kind: Annotated[
        str,
        Argument(
            metavar="KIND",
            help="table, images, hdballs, pmnist, rmnist, core50, cifar100-sc, cifar100-rs, or a plugin's.",
        ),
    ],
    source: options.Sources = None,
    out: Annotated[Path | None, Option(metavar="FILE.h5", help="Default: a file in the cache.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="The same as --set stream.seed=N.")] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The column of a table to predict.")] = None,
    domain: Annotated[str | None, Option(metavar="COLUMN", help="Each of its values is a domain.")] = None,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="Each period of its dates is a domain.")
    ] = None,
    every: Annotated[str | None, Option(metavar="day|week|month|quarter|year", help="That period.")] = None,
    chunks: Annotated[int | None, Option(metavar="N", help="Cut the rows in order into N domains.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave it out; repeatable.")] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Take its numbers as names; repeatable.")
    ] = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    missing: options.Missing = None,
    date_format: options.DateFormat = None,
    sheet: options.Sheet = None,
    assignments: options.Assignments = None,
    force: options.Force = False,
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Write a stream of domains to an HDF5 file."""
    with command_runtime(as_json, debug):
        settings = options.parse_assignments(assignments)
        flags = options.given(label=label, drop=drop, categorical=categorical, sheet=sheet)
        flags |= options.given(domain=domain, time=time, every=every, chunks=chunks)
        flags |= options.given(encoding=encoding, decimal=decimal, missing=missing, date_format=date_format)
        stream = cltool.prepare(
            kind,
            source=source or (),
            out=out,
            seed=seed,
            settings=settings,
            force=force,
            plugin=plugin or (),
            **flags,
        )
        if as_json:
            print_json(stream)
            return
        rows = ([str(n), d.name, f"{d.train:,}", f"{d.test:,}"] for n, d in enumerate(stream.domains, 1))
        print_table(["domain", "name", "train", "test"], rows, numbers=[0, 2, 3])
        print_line()
        print_line(f"{len(stream.classes)} classes: {some(stream.classes, 12)}")
        print_line(f"Stream: {stream.path}, digest {stream.digest[:12]}")
