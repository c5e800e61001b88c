"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cltool.errors import InputError

Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Debug = Annotated[bool, Option("--debug", help="Show the traceback of an error.")]
Force = Annotated[bool, Option("--force", help="Replace what is at --out.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda[:N]", help="Where to compute.")]
Sources = Annotated[
    list[Path] | None, Option("--source", metavar="PATH", help="A local copy, in place of the download.")
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable. See: cltool list settings."),
]
RunStream = Annotated[
    Path | None, Option("--stream", metavar="FILE.h5", help="The run's stream, if it has moved.")
]


def parse_assignments(assignments: list[str] | None) -> dict[str, str]:
    """Values stay text here: each setting knows how to read its own."""
    values = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set takes KEY=VALUE, such as train.lr=0.001, not '{assignment}'.")
        values[key.strip()] = value.strip().strip("\"'")
    return values
