"""Dates as people write them."""

import pandas as pd

from cltool.errors import InputError

ZONE = r"(?i)(:\d\d(?:\.\d+)?) ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)$"
YEAR_LAST = r"^(\d{1,2})([-./]) ?(\d{1,2})[-./] ?(\d{4}|\d{2})\b,?(.*)$"
HAS_YEAR = r"\b\d{4}\b|\d[- ][A-Za-z]{3}[- ]\d\d\b"


def parse_dates(
    cells: "pd.Series[str]", where: str, date_format: str | None, usual_format: str | None = None
) -> "pd.Series[pd.Timestamp]":
    """By the clock time as written, whatever its zone. `usual_format` settles what the cells leave open."""
    if date_format:
        plain = cells.str.replace(ZONE, r"\1", regex=True) if "%z" in date_format else cells
        try:
            dates = pd.to_datetime(plain, format=date_format.replace("%z", "").strip(), errors="coerce")
        except ValueError as error:
            raise InputError(f"--date-format {date_format} is not a format: {error}") from error
    else:
        plain = cells.str.replace(ZONE, r"\1", regex=True)
        if plain.str.match(YEAR_LAST).any():
            plain = _year_first(plain, where, usual_format)
        dates = pd.to_datetime(plain, format="ISO8601", errors="coerce", utc=True)
        if (spelt_out := dates.isna() & plain.str.contains(HAS_YEAR)).any():
            dates = dates.fillna(pd.to_datetime(plain[spelt_out], format="mixed", errors="coerce", utc=True))
        dates = dates.dt.tz_localize(None)
    if dates.isna().any():
        row = dates[dates.isna()].index[0]
        remedy = f"does not match {date_format}" if date_format else "is not a date in a known form"
        raise InputError(f"'{cells[row]}' in row {row:,} of {where} {remedy}. Mend it, or set --date-format.")
    return dates


def _year_first(cells: "pd.Series[str]", where: str, usual_format: str | None) -> "pd.Series[str]":
    parts = cells.str.extract(YEAR_LAST).dropna()
    first, mark, second, year, rest = (parts[n] for n in parts)
    day_first, month_first = (bool((part.astype(int) > 12).any()) for part in (first, second))
    if not day_first and not month_first:
        if usual_format:
            day_first = usual_format.find("%d") < usual_format.find("%m")
        else:  # nobody puts the month first between full stops
            day_first = bool((mark == ".").all() or (first.astype(int) == second.astype(int)).all())
        month_first = bool(usual_format) and not day_first
    if day_first == month_first:
        example = cells[parts.index[int((first.astype(int) != second.astype(int)).argmax())]]
        raise InputError(
            f"Dates such as '{example}' in {where} are ambiguous: the day or the month may come first.\n"
            f"Say which with --date-format, as in '{_example_format(example)}'."
        )
    day, month = (first, second) if day_first else (second, first)
    year = year.where(year.str.len() == 4, (year >= "69").map({True: "19", False: "20"}) + year)
    return (
        (year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + rest).reindex(cells.index).fillna(cells)
    )


def _example_format(cell: str) -> str:
    mark = next(letter for letter in cell if not letter.isdigit())
    year = "%Y" if cell.split(mark)[-1][:4].isdigit() else "%y"
    return f"%d{mark}%m{mark}{year}" + ["", " %H:%M", " %H:%M:%S"][min(cell.count(":"), 2)]
