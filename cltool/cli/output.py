"""Printing to stdout. Names from users' data never act as terminal codes.

Tables are laid out here, because loading rich would take a third of the time of `cltool list`.
"""

import json
import os
import sys
from collections.abc import Container, Iterable, Sequence
from dataclasses import asdict, is_dataclass
from pathlib import Path
from shutil import get_terminal_size
from textwrap import wrap
from typing import Any

from typer import echo, style

from cltool.text import printable

GAP = "  "
NARROWEST = 24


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
