"""Printing to stdout. Names from users' data never act as terminal codes.

Tables are laid out here, because loading rich would take a third of the time of `cltool list`.
"""

import json
import os
import sys
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import asdict, is_dataclass
from pathlib import Path
from shutil import get_terminal_size
from textwrap import wrap
from typing import Any

from typer import echo, style

from cltool.text import printable

GAP = "  "
NARROWEST = 24
SHADES = (17, 18, 24, 30, 36, 72, 78, 114, 149, 185, 227)
"""Of the 256 colours that nearly every terminal has."""


def screen_width() -> int:
    return get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize


def colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def print_json(result: object) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, Path):
            return str(value)
        return asdict(value) if is_dataclass(type(value)) else value.model_dump()

    print(json.dumps(result, default=plain, allow_nan=False))


def print_line(text: str = "", bold: bool = False, tint: str | None = None) -> None:
    echo(style(printable(text), bold=bold or None, fg=tint), color=colour())


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers: Container[int] = ()) -> None:
    """`numbers` are the columns to set flush right. On a terminal, a long last column is wrapped."""
    table = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    indent = sum(widths[:-1]) + len(GAP) * len(widths[:-1])
    for row in table:
        cells = [
            cell.rjust(widths[n]) if n in numbers else cell.ljust(widths[n]) for n, cell in enumerate(row)
        ]
        first, *more = wrap(cells[-1], max(screen_width() - indent, NARROWEST)) or [""]
        for line in [GAP.join([*cells[:-1], first]), *(" " * indent + line for line in more)]:
            print_line(line.rstrip(), bold=row is table[0])


def print_matrix(
    labels: Sequence[str],
    rows: Sequence[Sequence[float | None]],
    forms: Sequence[Callable[[float], str]],
    top: float | None = None,
) -> None:
    """A heat map of values up to `top`, written in the first of `forms` that fits the screen."""
    columns, margin = len(rows[0]), max(map(len, labels))
    values = [value for row in rows for value in row if value is not None] or [0]
    for form in forms:
        cell = 1 + max(len(str(columns)), *(len(form(value)) for value in values))
        if margin + cell * columns <= screen_width():
            break
    bottom, reach = min(values), (top or max(values)) - min(values) or 1
    print_line(" " * margin + "".join(f"{number:>{cell}}" for number in range(1, columns + 1)), bold=True)
    for label, row in zip(labels, rows, strict=True):
        cells = (
            f"{'-':>{cell}}" if value is None else _shaded(f"{form(value):>{cell}}", (value - bottom) / reach)
            for value in row
        )
        echo(f"{label:>{margin}}{''.join(cells)}", color=colour())


def _shaded(text: str, level: float) -> str:
    """From dark blue through teal to yellow: ordered by lightness, so that it reads without colour vision."""
    shade = SHADES[round(level * (len(SHADES) - 1))]
    return style(text, fg="black" if level > 0.55 else "bright_white", bg=shade)
