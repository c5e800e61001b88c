"""What all formats share: a header below any title, and columns by their names as users type them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from unicodedata import normalize

from cltool.data.names import some, tidy
from cltool.data.own.frame import DataSource
from cltool.data.settings import Dialect
from cltool.data.tables.cells import Cells, marks_that_fit
from cltool.errors import InputError

HEAD_ROWS = 100
Lines = Sequence[Sequence[str]]
"""The cells of a file's first rows."""


def header_row(lines: Lines, wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
    """How well the best row does as a header (`wanted` names in it, then its width), and its position."""
    names = {normalize(form, tidy(name)).casefold() for name in wanted for form in ("NFC", "NFD")}
    cells = [list(map(str.casefold, filter(None, map(str.strip, line)))) for line in lines]
    merits = [(len(names.intersection(line)), len(line)) for line in cells]
    hits, width = best = max(merits, default=(0, 0))
    # Rows below a header may be one wider, by their names.
    good = (row for row, merit in enumerate(merits) if merit[0] == hits and merit[1] >= max(1, width - 1))
    return best, next(good, 0)


class TableFile(ABC):
    path: DataSource
    fields: list[str]
    """A name for each field of a row, and "" for a field without one."""
    separator = ""
    declares_types = False
    """Whether a column of text is meant as text."""
    keeps_empty_rows = False
    """Whether a row of empty cells counts, as it does in pandas. A blank line never does."""
    empty_rows = 0
    """Skipped by `columns` so far."""

    @property
    def usual_decimal(self) -> str:
        return "," if self.separator == ";" else "."

    @abstractmethod
    def columns(self, places: Sequence[int], plain: Container[str]) -> Iterator[list[Cells]]:
        """The fields at `places`, a bounded number of rows at a time. Other fields are not read.

        `plain` names the columns known so far to hold numbers with a point, which need not come as text.
        """

    def read_header(self, head: Lines, wanted: Sequence[str], dialect: Dialect) -> int:
        """Name the fields from a file's first rows, and return the position of the row below the header."""
        _, row = header_row(head, () if dialect.no_header else wanted)
        header = head[row] if head else []
        self.header_width = len(header)
        if not dialect.no_header:
            self.name_fields(header)
            return row + 1
        widths = [place + 1 for line in head for place, cell in enumerate(line) if cell.strip()]
        self.name_fields([str(number) for number in range(1, max(widths, default=0) + 1)])
        return 0

    def name_fields(self, header: Sequence[str]) -> None:
        self.fields = [tidy(name) for name in header]
        while self.fields and not self.fields[-1]:
            self.fields.pop()
        if twice := [name for name, count in Counter(self.fields).items() if name and count > 1]:
            hint = header_hint(self.fields)
            raise InputError(
                f"{self.path} has more than one column named {some(twice)}. Rename all but one.{hint}"
            )


def header_hint(names: Sequence[str]) -> str:
    looks_like_data = any(marks_that_fit(name) and name != str(place) for place, name in enumerate(names, 1))
    return "\nIf its first row is data, --no-header names the columns 1, 2, 3, ..." if looks_like_data else ""


def find_columns(names: Sequence[str], wanted: Iterable[str]) -> Mapping[str, str]:
    """The file's own spelling of each wanted column that it has."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(name.casefold(), []).append(name)
    found = {}
    for name in wanted:
        alike = spellings.get(tidy(name).casefold(), [])
        if tidy(name) in alike or len(alike) == 1:
            found[name] = tidy(name) if len(alike) > 1 else alike[0]
    return found


def no_column(path: DataSource, names: Sequence[str], absent: Sequence[str], remedy: str = "") -> InputError:
    close = get_close_matches(absent[0], names, n=1, cutoff=0.8) if len(absent) == 1 else []
    hint = f"Did you mean '{close[0]}'?" if close else f"It has {some(names, 12) or 'none'}."
    return InputError(f"{path} has no column {some(absent)}. {hint}{header_hint(names) or remedy}")
