from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import cltool
from cltool.cli import options
from cltool.cli.frame import command_frame
from cltool.cli.output import print_json, print_line, print_table


def command(
    kind: Annotated[str, Argument(metavar="KIND", help="hdballs, pmnist, rmnist or core50.")],
    source: options.Sources = None,
    out: Annotated[Path | None, Option(metavar="FILE.h5", help="Default: a file in the cache.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="The same as --set stream.seed=N.")] = None,
    assignments: options.Assignments = None,
    force: options.Force = False,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Write a stream of domains to an HDF5 file."""
    with command_frame(as_json, debug):
        settings = options.parse_assignments(assignments)
        stream = cltool.prepare(kind, source=source or (), out=out, seed=seed, settings=settings, force=force)
        if as_json:
            print_json(stream)
            return
        rows = ([str(n), d.name, f"{d.train:,}", f"{d.test:,}"] for n, d in enumerate(stream.domains, 1))
        print_table(["domain", "name", "train", "test"], rows, numbers=[0, 2, 3])
        print_line()
        print_line(f"{len(stream.classes)} classes, digest {stream.digest[:12]}")
        print_line(f"Stream: {stream.path}")
