"""Printing to stdout. Names from users' data are never read as markup or as terminal codes."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from cltool.text import printable

UNWRAPPED = 10_000


def console() -> Console:
    width = None if sys.stdout.isatty() else UNWRAPPED
    return Console(markup=False, emoji=False, highlight=False, width=width)


def print_json(result: object) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, Path):
            return str(value)
        return asdict(value) if is_dataclass(type(value)) else value.model_dump()

    print(json.dumps(result, default=plain, allow_nan=False))


def print_line(text: str = "", style: str = "") -> None:
    console().print(Text(printable(text), style), soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers: Iterable[int] = ()) -> None:
    """`numbers` are the columns to set flush right."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    right = set(numbers)
    for position, name in enumerate(header):
        table.add_column(name, justify="right" if position in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    screen = console()
    for line in screen.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        screen.print(text, soft_wrap=True)


def print_matrix(
    labels: Sequence[str],
    rows: Sequence[Sequence[float]],
    top: float,
    forms: Sequence[Callable[[float], str]],
) -> None:
    """A heat map of values up to `top`, written in the first of `forms` that fits the screen."""
    screen, columns = console(), len(rows[0])
    margin = max(map(len, labels))
    for form in forms:
        cell = 1 + max(len(str(columns)), *(len(form(value)) for row in rows for value in row))
        if margin + cell * columns <= screen.width:
            break
    bottom = min(map(min, rows))
    header = " " * margin + "".join(f"{number:>{cell}}" for number in range(1, columns + 1))
    screen.print(Text(header, "bold"), soft_wrap=True)
    for label, row in zip(labels, rows, strict=True):
        cells = ((f"{form(value):>{cell}}", _heat((value - bottom) / (top - bottom or 1))) for value in row)
        screen.print(Text.assemble((f"{label:>{margin}}", "bold"), *cells), soft_wrap=True)


def _heat(level: float) -> str:
    """From dark blue through teal to yellow: ordered by lightness, so that it reads without colour vision."""
    red, green, blue = 30 + 220 * level**3, 30 + 200 * level, 100 + 160 * level * (1 - level)
    return f"{'black' if level > 0.6 else 'bright_white'} on rgb({red:.0f},{green:.0f},{blue:.0f})"
