"""Rows as Markdown, CSV and LaTeX. Whatever came from a user is escaped, so that it stays text."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import StringIO
from math import floor, log10

from cltool.reports.table import Row, Spread
from cltool.text import as_cell, as_typed, printable

# A figure's heading, the unit that it is divided by, and its decimals.
HEADINGS = {
    "acc": ("ACC", 1, 2),
    "mae": ("MAE", 1, 2),
    "rmse": ("RMSE", 1, 2),
    "r2": ("R2", 1, 3),
    "validation_mae": ("validation MAE", 1, 2),
    "forgetting": ("forgetting", 1, 2),
    "bwt": ("BWT", 1, 2),
    "fwt": ("FWT", 1, 2),
    "validation_acc": ("validation ACC", 1, 2),
    "train_seconds": ("steps (s)", 1, 1),
    "state_bytes": ("state (MB)", 1e6, 2),
}
UNDEFINED = "n/a"
LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
} | {each: f"\\{each}" for each in "&%$#_{}"}


@dataclass(frozen=True)
class Cells:
    """A table for people: columns of names, then columns of numbers."""

    name_headings: list[str]
    number_headings: list[str]
    names: list[list[str]]
    numbers: list[list[str]]

    @property
    def headings(self) -> list[str]:
        return self.name_headings + self.number_headings

    def rows(self, escape: Callable[[str], str] = str) -> list[list[str]]:
        return [
            [*map(escape, names), *numbers] for names, numbers in zip(self.names, self.numbers, strict=True)
        ]


def cells(rows: Sequence[Row], figures: Sequence[str] = ()) -> Cells:
    """By default with every figure, but those on validation data only if some run has them."""
    names = [_names(row) for row in rows]
    shown = {"method"} | {key for key in ("preset", "data") if len({each[key] for each in names}) > 1}
    shown |= {"settings"} if any(row.settings for row in rows) else set()
    if len({(row.preset, row.digest) for row in rows}) == len({row.preset for row in rows}):
        shown.discard("data")  # the preset tells the data already
    headings = [key for key in names[0] if key in shown]
    optional = {"validation_acc", "validation_mae"} | ({"acc"} if "mae" in rows[0].figures else set())
    figures = figures or [
        name for name in rows[0].figures if name not in optional or any(row.figures[name] for row in rows)
    ]
    return Cells(
        headings,
        ["n", *(_heading(name)[0] for name in figures)],
        [[printable(each[key]) for key in headings] for each in names],
        [[str(row.n), *(_number(name, row.figures[name]) for name in figures)] for row in rows],
    )


def markdown(rows: Sequence[Row]) -> str:
    table = cells(rows)
    rule = ["---"] * len(table.name_headings) + ["---:"] * len(table.number_headings)
    body = table.rows(lambda name: re.sub(r"([\\`*_\[\]<>|&~$!:@])", r"\\\1", name))
    return "".join(f"| {' | '.join(line)} |\n" for line in [table.headings, rule, *body])


def latex(rows: Sequence[Row]) -> str:
    """Needs the booktabs package."""
    table = cells(rows)
    count = len(table.name_headings)
    body = table.rows(lambda name: name.translate(str.maketrans(LATEX)))
    body = [line[:count] + [_math(number) for number in line[count:]] for line in body]
    heading, *lines = (" & ".join(line) + r" \\" for line in [table.headings, *body])
    begin = rf"\begin{{tabular}}{{{'l' * count}{'r' * len(table.number_headings)}}}"
    return "\n".join([begin, r"\toprule", heading, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}", ""])


def comma_separated(rows: Sequence[Row]) -> str:
    """For programs: all columns, with unrounded means and deviations apart."""
    writer = csv.writer(text := StringIO(), lineterminator="\n")
    figures = [f"{name}_{part}" for name in rows[0].figures for part in ("mean", "sd")]
    writer.writerow([*_names(rows[0]), "n", *figures])
    for row in rows:
        names = [as_cell(printable(name)) for name in _names(row).values()]
        spreads = ((spread.mean, spread.sd) if spread else (None, None) for spread in row.figures.values())
        writer.writerow([*names, row.n, *(value for pair in spreads for value in pair)])
    return text.getvalue()


def _names(row: Row) -> dict[str, str]:
    settings = " ".join(f"{key}={as_typed(value)}" for key, value in row.settings.items())
    return {"preset": row.preset, "data": row.digest[:8], "method": row.method, "settings": settings}


def _heading(figure: str) -> tuple[str, float, int]:
    return HEADINGS.get(figure) or ("ACC {1}-{2}".format(*figure.split("_")), 1, 2)


def _number(figure: str, spread: Spread | None) -> str:
    if not spread:
        return UNDEFINED
    _, unit, decimals = _heading(figure)
    if figure in ("mae", "rmse", "validation_mae") and 0 < spread.mean < 1:  # in the target's own unit
        decimals -= floor(log10(spread.mean))
    parts = [spread.mean] if spread.sd is None or figure == "state_bytes" else [spread.mean, spread.sd]
    return " ± ".join(f"{part / unit:z.{decimals}f}" for part in parts)


def _math(number: str) -> str:
    return number if number == UNDEFINED else "${}$".format(number.replace("±", r"\pm"))
