from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import cltool
from cltool.cli import options
from cltool.cli.output import print_json, print_line, print_table
from cltool.cli.reading import Reading, with_reading_options
from cltool.cli.runtime import command_runtime
from cltool.data.names import names_in_words, some

if TYPE_CHECKING:
    from cltool.commands.prepare import Prepared
    from cltool.data.manifest import ColumnSchema

MOST_COLUMNS = 40


@with_reading_options()
def command(
    kind: Annotated[
        str,
        Argument(
            metavar="KIND",
            help="table, images, hdballs, pmnist, rmnist, core50, cifar100-sc, cifar100-rs, cub, "
            "tiny-imagenet, or a plugin's.",
        ),
    ],
    source: options.Sources = None,
    more_sources: options.MoreSources = None,
    out: Annotated[Path | None, Option(metavar="FILE.h5", help="Default: a file in the cache.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="The same as --set stream.seed=N.")] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The column of a table to predict.")] = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help="A number to predict, in its place.")] = None,
    text: Annotated[list[str] | None, Option(metavar="COLUMN", help="It is free text; repeatable.")] = None,
    domain: Annotated[str | None, Option(metavar="COLUMN", help="Each of its values is a domain.")] = None,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="Its dates order the rows, and cut them into periods.")
    ] = None,
    every: Annotated[str | None, Option(metavar="day|week|month|quarter|year", help="That period.")] = None,
    chunks: Annotated[int | None, Option(metavar="N", help="Cut the rows in order into N domains.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave it out; repeatable.")] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Take its numbers as names; repeatable.")
    ] = None,
    numeric: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Take its values as numbers; repeatable.")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="COLUMN", help="Your own split: train, test, perhaps val.")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Rows with the same value stay on one side of the split.")
    ] = None,
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="How much each row counts, in learning and in scores.")
    ] = None,
    no_header: Annotated[bool, Option("--no-header", help="Name the columns 1, 2, 3, ...")] = False,
    *,
    reading: Reading,
    assignments: options.Assignments = None,
    force: options.Force = False,
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Write a stream of domains to an HDF5 file."""
    with command_runtime(as_json, debug):
        settings = options.parse_assignments(assignments)
        flags = options.given(
            label=label, target=target, text=text, weight=weight, no_header=no_header or None
        )
        flags |= options.given(drop=drop, categorical=categorical, numeric=numeric, split=split, group=group)
        flags |= options.given(domain=domain, time=time, every=every, chunks=chunks)
        stream = cltool.prepare(
            kind,
            source=options.all_sources(source, more_sources),
            out=out,
            seed=seed,
            settings=settings,
            force=force,
            plugin=plugin or (),
            **flags,
            **reading,
        )
        (print_json if as_json else _print)(stream)


def _print(stream: "Prepared") -> None:
    if stream.columns:
        _print_schema(stream.columns)
    rows = ([str(n), d.name, f"{d.train:,}", f"{d.test:,}"] for n, d in enumerate(stream.domains, 1))
    print_table(["domain", "name", "train", "test"], rows, numbers=[0, 2, 3])
    print_line()
    if validation := sum(domain.validation for domain in stream.domains):
        print_line(f"Of the training rows, {validation:,} are for validation only.")
    if stream.rows:
        print_line(
            f"{sum(stream.rows.values()):,} rows: "
            + ", ".join(f"{n:,} {what}" for what, n in stream.rows.items())
        )
    if stream.names:
        print_line(f"A run keeps these names, and so does an exported model. {names_in_words(stream.names)}.")
    classes = f"{len(stream.classes)} classes: {some(stream.classes, 12)}"
    print_line(f"The target is the number '{stream.target}'." if stream.target else classes)
    print_line(f"Stream: {stream.path}, digest {stream.digest[:12]}")


def _print_schema(columns: Sequence["ColumnSchema"]) -> None:
    """Of a wide table, the plain numbers are the first to be left out."""
    rows = [
        [each.name, each.kind, f"{each.missing_share:.1%}" if each.missing_share else "", _reading(each)]
        for each in columns
    ]
    shown = sorted(
        sorted(range(len(rows)), key=lambda n: rows[n][1] == "number" and not any(rows[n][2:]))[:MOST_COLUMNS]
    )
    print_table(["column", "kind", "missing", "read as"], (rows[n] for n in shown), numbers=[2])
    if len(rows) > len(shown):
        print_line(f"... and {len(rows) - len(shown):,} more, which --json lists")
    print_line()


def _reading(column: "ColumnSchema") -> str:
    facts = [
        column.note and f"{'no input' if column.kind == 'group' else 'left out'}: it {column.note}",
        "its calendar and the time elapsed" if column.is_date else "",
        "periods" if column.holds_periods else "",
        "empty so far" if column.is_empty else "",
        "decimal comma" if column.decimal == "," else "",
        column.unit and f"in {column.unit}",
        column.date_format,
        f"{some(column.missing)} as missing" if column.missing else "",
    ]
    return ", ".join(filter(None, facts))
