"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cltool.errors import InputError

Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Debug = Annotated[bool, Option("--debug", help="Show the traceback of an error.")]
NoDefaultGates = Annotated[bool, Option("--no-default-gates", help="Take data that looks broken too.")]
Force = Annotated[bool, Option("--force", help="Replace what is at --out.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda[:N]", help="Where to compute.")]
Sources = Annotated[
    list[Path] | None,
    Option("--source", metavar="PATH", help="Your data, or a copy in place of the download."),
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable. See: cltool list settings."),
]
Plugins = Annotated[
    list[Path] | None,
    Option("--plugin", metavar="FILE.py", help="A file that adds a method, encoder, stream or model."),
]
Preset = Annotated[str, Option(metavar="NAME|FILE.toml", help="See: cltool list presets.")]
OwnPreset = Annotated[
    str | None,
    Option(
        "--preset",
        metavar="NAME|FILE.toml",
        help="Default: the one for your kind of data. See: cltool list presets.",
    ),
]
Interval = Annotated[
    float | None, Option(metavar="PERCENT", help="Add lower and upper to a number, at this coverage.")
]
Stream = Annotated[
    Path | None, Option(metavar="FILE.h5", help="A prepared stream, in place of the preset's.")
]
RunStream = Annotated[
    Path | None, Option("--stream", metavar="FILE.h5", help="The run's stream, if it has moved.")
]
Run = Annotated[Path, Argument(metavar="RUN", help="A folder made by train or adopt.")]
Data = Annotated[Path, Argument(metavar="DATA", help="A table (- for standard input), or images.")]
MinAcc = Annotated[float | None, Option(metavar="X", help="Exit 3 if ACC is below X percent.")]
MaxForgetting = Annotated[float | None, Option(metavar="X", help="Exit 3 if forgetting is above X.")]
AtLeast = Annotated[
    list[str] | None,
    Option(
        metavar="KEY=X",
        help="Exit 3 if KEY is below X; repeatable. KEY is acc, balanced_acc, auc, recall:CLASS, "
        "precision:CLASS, mae, rmse, r2, forgetting or test_rows: the mean over domains, or after new., "
        "worst. or gain.",
    ),
]
AtMost = Annotated[list[str] | None, Option(metavar="KEY=X", help="Exit 3 if KEY is above X; repeatable.")]
Threshold = Annotated[
    list[str] | None, Option(metavar="CLASS=P", help="Predict CLASS from probability P up; repeatable.")
]
TensorBoard = Annotated[Path | None, Option(metavar="DIR", help="Write curves for TensorBoard there.")]
Task = Annotated[str | None, Option(metavar="NAME|N", help="The task, for a run with a head for each.")]
VcDimension = Annotated[
    int | None, Option(metavar="D", help="Add the terms of the error bounds, at this one.")
]

MoreSources = Annotated[list[Path] | None, Argument(hidden=True, metavar="SOURCE")]
"""A shell turns --source month*.csv into one --source, followed by the other files."""


def all_sources(source: list[Path] | None, more: list[Path] | None) -> list[Path]:
    if more and not source:
        raise InputError(f"'{more[0]}' is an extra argument. Name data with --source.")
    return [*(source or ()), *(more or ())]


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def parse_assignments(assignments: list[str] | None, flag: str = "--set") -> dict[str, str]:
    """Values stay text here: each setting knows how to read its own."""
    values = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{flag} takes KEY=VALUE, such as train.lr=0.001, not '{assignment}'.")
        if flag != "--set" and key.strip() in values:
            raise InputError(f"{flag} names {key.strip()} twice. Give all its values at once, with commas.")
        values[key.strip()] = value.strip().strip("\"'")
    return values


def parse_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
