"""A matrix drawn in the terminal."""

from collections.abc import Callable, Sequence

from typer import echo, style

from cltool.cli.output import colour, print_line, screen_width

SHADES = (17, 18, 24, 30, 36, 72, 78, 114, 149, 185, 227)
"""Of the 256 colours that nearly every terminal has."""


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
