"""Infer the format of dates that are written as text, such as whether the day or the month comes first."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cltool.data.own.periods import MONTHS
from cltool.data.own.splits import Dates
from cltool.errors import InputError

ZONE = (
    r"(?i)(:\d\d(?:\.\d+)?(?: ?[ap]m)?) ?(?:z|utc|gmt|(?:utc|gmt)?[-+]\d\d?(?::?\d\d)?)"
    r"(?: \(.*\))?((?: \d{4})?)$"
)
"""This matches a time zone, with the time before it and any year after it as its two groups."""
THREE_PARTS = r"^(\d{1,2})([-./ ]) ?(\d{1,2}|[A-Za-z]{3})[-./ ] ?(\d{4}|\d{2})\b,?(.*)$"
SPELT_OUT = r"[A-Za-z]{3}.*\b\d{4}\b|\b\d{4}\b.*(?:[A-Za-z]{3}|[AaPp][Mm]$)|^\d\d?[-./]\d{4}$"
MONTH_NUMBERS = {name[:3]: str(number) for number, name in enumerate(MONTHS, 1)}
ORDERS = ("dmy", "mdy", "ymd")
YEAR_COUNT_RATIO = 4
"""If the year could stand first or last, a reading that gives this many times fewer distinct years is the
more likely one. The ratio was chosen by judgement."""


def only_reading(
    cells: Sequence[str], where: str, given: str | None, usual: str | None
) -> tuple[Dates, str | None]:
    """Parse dates, and return them with their format.

    Raise an InputError if several formats fit. `given` is the user's --date-format, and `usual` is the format
    that the column had in earlier data.
    """
    (form, parsed), *others = readings(pd.Series(cells, dtype="str"), given, usual).items()
    if others:
        raise ambiguous(cells[int((parsed != others[0][1]).argmax())], where, [form, others[0][0]])
    return parsed, form


def ambiguous(cell: str, where: str, forms: Sequence[str | None]) -> InputError:
    """Return the error for a date that fits several formats, which lists them for --date-format."""
    clock = ["", " %H:%M", " %H:%M:%S"][min(cell.count(":"), 2)]
    choices = " or ".join(f"'{form}{clock}'" for form in forms)
    return InputError(
        f"Dates such as '{cell}' in {where} are ambiguous.\n"
        f"Say how to read them with --date-format: {choices}."
    )


def readings(
    cells: "pd.Series[str]", given: str | None = None, usual: str | None = None
) -> dict[str | None, Dates]:
    """Parse distinct date strings in each plausible format, and return the differing results by format.

    A string that is not a date becomes NaT. A format `given` by the user is the only one tried, and the
    column's `usual` format is preferred. The key None stands for dates that need no format, as in ISO 8601.
    """
    if usual and not given and not np.isnat((as_usual := readings(cells, usual))[usual]).any():
        return as_usual
    if not given or "%z" in given:
        cells = cells.str.replace(ZONE, r"\1\2", regex=True)
    if given:
        try:
            return {given: _to_dates(cells, given.replace("%z", "").strip())}
        except ValueError as error:
            raise InputError(f"--date-format {given} is not a valid strptime format: {error}") from error
    has_unknown_order = cells.str.match(THREE_PARTS)
    if not has_unknown_order.any():
        return {None: _year_first_or_spelt_out(cells)}
    parts = cells[has_unknown_order].str.extract(THREE_PARTS)
    found = {_format(order, parts): _in_order(order, parts, cells) for order in ORDERS}
    min_unparsed = min(np.isnat(dates).sum() for dates in found.values())
    found = {form: dates for form, dates in found.items() if np.isnat(dates).sum() == min_unparsed}
    for form in [form for form in found if _order(form) == _order(usual or "")]:
        return {form: found[form]}
    # Dates with dots, such as 31.12.2025, are taken to have the day before the month.
    if (parts[1] == ".").all() and any(_order(form) == "dmy" for form in found):
        found = {form: dates for form, dates in found.items() if _order(form) != "mdy"}
    found = _with_likely_year(found)
    distinct = {dates.tobytes(): form for form, dates in reversed(found.items())}
    return {form: dates for form, dates in found.items() if form in distinct.values()}


def _with_likely_year(found: dict[str, Dates]) -> dict[str, Dates]:
    """Decide whether a two-digit year stands first or last, and drop the readings that disagree.

    The evidence is which reading sorts the rows, and which spans fewer years. Without it, all are kept.
    """
    groups = [
        {form: found[form] for form in found if form.startswith("%y") == first} for first in (True, False)
    ]
    if not all(groups):
        return found
    in_order = [n for n, group in enumerate(groups) if any(map(_is_sorted, group.values()))]
    years = [pd.DatetimeIndex(next(iter(group.values()))).year.unique() for group in groups]
    # A "year" that is always 01 may be the first of each month.
    shorter = [
        n for n in (0, 1) if len(years[1 - n]) >= YEAR_COUNT_RATIO * len(years[n]) and years[n].min() > 2001
    ]
    votes = {*shorter, *(in_order if len(in_order) == 1 else ())}
    return groups[votes.pop()] if len(votes) == 1 else found


def _is_sorted(dates: Dates) -> bool:
    index = pd.DatetimeIndex(dates).normalize()
    return index.is_monotonic_increasing or index.is_monotonic_decreasing


def _in_order(order: str, parts: pd.DataFrame, cells: "pd.Series[str]") -> Dates:
    """Parse dates whose three numbers come in the given order, such as "dmy" for day, month and year."""
    year, month, day = (parts[(0, 2, 3)[order.index(part)]] for part in "ymd")
    # As in POSIX strptime, the years 69 to 99 lie in the 20th century.
    year = year.mask(year.str.len() == 2, (year >= "69").map({True: "19", False: "20"}) + year)
    iso = year + "-" + month.str.lower().replace(MONTH_NUMBERS).str.zfill(2) + "-" + day.str.zfill(2)
    valid = iso.where(iso.str.fullmatch(r"\d{4}-(0\d|1[0-2])-\d\d"), "?")
    return _year_first_or_spelt_out((valid + parts[4]).reindex(cells.index).fillna(cells))


def _year_first_or_spelt_out(cells: "pd.Series[str]") -> Dates:
    dates = _to_dates(cells, "ISO8601")
    if (rest := np.isnat(dates)).any():
        dates[rest] = _to_dates(cells[rest].where(cells[rest].str.contains(SPELT_OUT)), "mixed")
    return dates


def _to_dates(cells: "pd.Series[str]", form: str) -> Dates:
    dates = pd.to_datetime(cells, format=form, errors="coerce", utc=True)
    return dates.dt.tz_localize(None).to_numpy("datetime64[us]", copy=True)


def _format(order: str, parts: pd.DataFrame) -> str:
    _, mark, middle, last, _ = parts.iloc[0]
    codes = {"d": "%d", "m": "%m" if middle.isdigit() else "%b", "y": "%Y" if len(last) == 4 else "%y"}
    return mark.join(codes[part] for part in order)


def _order(form: str) -> str:
    """Return the order of day, month and year in a strptime format, such as "dmy"."""
    return "".join(re.findall(r"%([dmby])", form.replace("%M", "").lower())).replace("b", "m")


def are_dates(cells: Sequence[str]) -> bool:
    """Tell whether most of the cells are dates. A year alone, or a version such as 1.2.10, does not count."""
    shaped = [cell for cell in cells if re.search(r"\d{4}.*\W|\W.*\d{4}|\d\d\W\w+\W\d\d|\d/\d+/\d\d", cell)]
    return len(shaped) > len(cells) / 2 and any(
        (~np.isnat(dates)).sum() > len(cells) / 2
        for dates in readings(pd.Series(shaped, dtype="str")).values()
    )
