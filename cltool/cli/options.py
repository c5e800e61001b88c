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
Plugins = Annotated[
    list[Path] | None, Option("--plugin", metavar="FILE.py", help="A file that adds a method or an encoder.")
]
Preset = Annotated[str, Option(metavar="NAME|FILE.toml", help="See: cltool list presets.")]
Stream = Annotated[
    Path | None, Option(metavar="FILE.h5", help="A prepared stream, in place of the preset's.")
]
RunStream = Annotated[
    Path | None, Option("--stream", metavar="FILE.h5", help="The run's stream, if it has moved.")
]


def parse_assignments(assignments: list[str] | None, flag: str = "--set") -> dict[str, str]:
    """Values stay text here: each setting knows how to read its own."""
    values = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{flag} takes KEY=VALUE, such as train.lr=0.001, not '{assignment}'.")
        if flag == "--grid" and key.strip() in values:
            raise InputError(f"--grid names {key.strip()} twice. Give all its values at once, with commas.")
        values[key.strip()] = value.strip().strip("\"'")
    return values


def parse_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
