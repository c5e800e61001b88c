"""A table as text, before any format: a line for each row of runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import floor, log10

from cltool.reports.columns import ALWAYS_SHOWN, WITHOUT_SD, column_of
from cltool.reports.table import Row, Spread
from cltool.text import as_typed, printable

UNDEFINED = "n/a"
GENERATED = " (generated)"
GENERATED_NOTE = "Generated: a look-alike of the data set, whose figures compare with no published ones."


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
                *(mark(number, self.ranks.get((row, column), 0)) for column, number in enumerate(numbers)),
            ]
            for row, (names, numbers) in enumerate(zip(self.names, self.numbers, strict=True))
        ]


def cells(rows: Sequence[Row], figures: Sequence[str] = ()) -> Cells:
    names = [names_of(row) for row in rows]
    shown = {"method"} | {key for key in ("preset", "data") if len({name[key] for name in names}) > 1}
    shown |= {"settings"} if any(row.settings for row in rows) else set()
    shown |= {"preset"} if any(row.generated_data for row in rows) else set()
    if len({(row.preset, row.digest) for row in rows}) == len({row.preset for row in rows}):
        shown.discard("data")  # the preset tells the data already
    headings = [key for key in names[0] if key in shown]
    figures = figures or [
        key for key in rows[0].figures if key in ALWAYS_SHOWN or any(row.figures[key] for row in rows)
    ]
    return Cells(
        headings,
        ["n", *(printable(column_of(key).heading) for key in figures)],
        [[printable(name[key]) for key in headings] for name in names],
        [[str(row.n), *(number_of(key, row.figures[key]) for key in figures)] for row in rows],
        notes=notes_on(rows),
    )


def row_titles(rows: Sequence[Row]) -> list[str]:
    return [" ".join(filter(None, names)) for names in cells(rows).names] if rows else []


def notes_on(rows: Sequence[Row]) -> list[str]:
    return [GENERATED_NOTE] if any(row.generated_data for row in rows) else []


def names_of(row: Row) -> dict[str, str]:
    settings = " ".join(f"{key}={as_typed(value)}" for key, value in row.settings.items())
    preset = row.preset + GENERATED if row.generated_data else row.preset
    return {"preset": preset, "data": row.digest[:8], "method": row.method, "settings": settings}


def number_of(figure: str, spread: Spread | None) -> str:
    if not spread:
        return UNDEFINED
    _, sign, unit, decimals = column_of(figure)
    has_any_size = sign == 0 or figure in WITHOUT_SD[1:] or figure.endswith(("mae", "rmse"))
    if has_any_size and 0 < (size := abs(spread.mean) / unit) < 1:
        decimals -= floor(log10(size))
    parts = [spread.mean] if spread.sd is None or figure in WITHOUT_SD else [spread.mean, spread.sd]
    return " ± ".join(f"{part / unit:z.{decimals}f}" for part in parts)
