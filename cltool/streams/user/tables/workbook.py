"""The sheets of an xlsx file. pandas would take #DIV/0! for a gap, and fill all that a stray cell spans."""

import csv
from contextlib import closing
from io import StringIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from cltool.errors import unknown
from cltool.streams import limits
from cltool.streams.names import tidy

EXCELS_ROWS = 2**20
SAVE_AS = "Save the table alone, as CSV."


def sheets_as_csv(path: Path, name: str | None) -> dict[str, str]:
    """By their titles: all of them, or the one called `name`."""
    from openpyxl import load_workbook  # slow to import

    with ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist())
    limits.require_at_most(limits.WORKBOOK_BYTES, size, f"bytes packed in {path}", SAVE_AS)
    with closing(load_workbook(path, read_only=True, data_only=True, keep_links=False)) as book:
        sheets = {tidy(sheet.title): sheet for sheet in book.worksheets}
        chosen = [title for title in sheets if name is None or title.casefold() == tidy(name).casefold()]
        if not chosen:
            raise unknown(f"sheet of {path}", name or "", sheets)
        return {title: _as_csv(path, sheets[title]) for title in chosen}


def _as_csv(path: Path, sheet: Any) -> str:
    sheet.reset_dimensions()
    rows, width = [], 0
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        limits.require_at_most(EXCELS_ROWS, number, f"or more rows in {path}", SAVE_AS)
        if row.count(None) < len(row):
            rows.append(row)
            width = max(width, len(row))
            limits.require_at_most(
                limits.WORKBOOK_CELLS, width * len(rows), f"or more cells in {path}", SAVE_AS
            )
    csv.writer(text := StringIO()).writerows([*row, *[None] * (width - len(row))] for row in rows)
    return text.getvalue()
