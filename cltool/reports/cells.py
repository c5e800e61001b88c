"""A table as text, before any format: a line for each row of runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import floor, log10

from cltool.errors import unknown
from cltool.reports.table import Row, Spread
from cltool.text import as_typed, printable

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


@dataclass(frozen=True)
class Cells:
    """A table for people: columns of names, then columns of numbers."""

    name_headings: list[str]
    number_headings: list[str]
    names: list[list[str]]
    numbers: list[list[str]]
    groups: list[tuple[str, int]] = field(default_factory=list)
    """Titles above the numbers' headings, each with the columns that it spans."""
    ranks: dict[tuple[int, int], int] = field(default_factory=dict)
    """1 for the best number of a column and 2 for the second, by their places in `numbers`."""
    notes: list[str] = field(default_factory=list)

    @property
    def headings(self) -> list[str]:
        return self.name_headings + self.number_headings

    def rows(
        self,
        escape: Callable[[str], str] = str,
        mark: Callable[[str, int], str] = lambda number, rank: number,
    ) -> list[list[str]]:
        return [
            [
                *map(escape, names),
                *(mark(each, self.ranks.get((row, n), 0)) for n, each in enumerate(numbers)),
            ]
            for row, (names, numbers) in enumerate(zip(self.names, self.numbers, strict=True))
        ]


def chosen_figures(rows: Sequence[Row], columns: Sequence[str]) -> list[str]:
    """The user's --columns, by their keys or their headings."""
    known = {heading_of(key)[0].lower(): key for key in rows[0].figures} | {
        key: key for key in rows[0].figures
    }
    for column in columns:
        if column.strip().lower() not in known:
            raise unknown("column", column, list(rows[0].figures))
    return list(dict.fromkeys(known[column.strip().lower()] for column in columns))


def cells(rows: Sequence[Row], figures: Sequence[str] = ()) -> Cells:
    """By default with every figure, but those on validation data only if some run has them."""
    names = [names_of(row) for row in rows]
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
        ["n", *(heading_of(name)[0] for name in figures)],
        [[printable(each[key]) for key in headings] for each in names],
        [[str(row.n), *(number_of(name, row.figures[name]) for name in figures)] for row in rows],
    )


def names_of(row: Row) -> dict[str, str]:
    settings = " ".join(f"{key}={as_typed(value)}" for key, value in row.settings.items())
    return {"preset": row.preset, "data": row.digest[:8], "method": row.method, "settings": settings}


def heading_of(figure: str) -> tuple[str, float, int]:
    return HEADINGS.get(figure) or ("ACC {1}-{2}".format(*figure.split("_")), 1, 2)


def number_of(figure: str, spread: Spread | None) -> str:
    if not spread:
        return UNDEFINED
    _, unit, decimals = heading_of(figure)
    if figure in ("mae", "rmse", "validation_mae") and 0 < spread.mean < 1:  # in the target's own unit
        decimals -= floor(log10(spread.mean))
    parts = [spread.mean] if spread.sd is None or figure == "state_bytes" else [spread.mean, spread.sd]
    return " ± ".join(f"{part / unit:z.{decimals}f}" for part in parts)
