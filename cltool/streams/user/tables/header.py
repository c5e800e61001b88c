"""Finding a table's header below any title, and its columns by names as users type them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path

from cltool.errors import InputError
from cltool.streams.names import some, tidy

Lines = Sequence[Sequence[str]]
"""The cells of a file's first rows."""


def header_row(lines: Lines, wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
    """How well the best row does as a header (`wanted` names in it, then its width), and its position."""
    names = {tidy(name).casefold() for name in wanted}
    cells = [[tidy(cell).casefold() for cell in line if cell.strip()] for line in lines]
    merits = [(len(names.intersection(line)), len(line)) for line in cells]
    hits, width = best = max(merits, default=(0, 0))
    # Rows below a header may be one wider, by their names.
    good = (row for row, merit in enumerate(merits) if merit[0] == hits and merit[1] >= max(1, width - 1))
    return best, next(good, 0)


def column_names(path: Path, header: Sequence[str], below: Lines) -> list[str]:
    """One name for each field of a row, and "" for a field without one."""
    names = [tidy(name) for name in header]
    rows = [row for row in below if any(map(str.strip, row))]
    # R writes each row's name, and no name for that column.
    one_more = all(len(row) == len(names) + 1 for row in rows) and any(row[-1].strip() for row in rows)
    if one_more and len({row[0] for row in rows}) == len(rows):
        names.insert(0, "")
    while names and not names[-1]:
        names.pop()
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path} has more than one column named {some(twice)}. Rename all but one.")
    return names


def find_columns(path: Path, names: Sequence[str], wanted: Iterable[str]) -> Mapping[str, str]:
    """The file's own spelling of each wanted column."""
    spellings: dict[str, list[str]] = {}
    for name in filter(None, names):
        spellings.setdefault(name.casefold(), []).append(name)
    found, absent = {}, []
    for name in wanted:
        alike = spellings.get(tidy(name).casefold(), [])
        if tidy(name) in alike or len(alike) == 1:
            found[name] = tidy(name) if len(alike) > 1 else alike[0]
        else:
            absent.append(name)
    if absent:
        others = [name for name in names if name and name not in found.values()]
        close = get_close_matches(absent[0], others, n=1, cutoff=0.8) if len(absent) == 1 else []
        hint = (
            f"Did you mean '{close[0]}'?" if close else f"It has {some(filter(None, names), 12) or 'none'}."
        )
        raise InputError(f"{path} has no column {some(absent)}. {hint}")
    return found
