"""Finding the format in which people wrote their dates."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cltool.data.own.periods import MONTHS
from cltool.data.own.splits import Dates
from cltool.errors import InputError

ZONE = r"(?i)(:\d\d(?:\.\d+)?) ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)$"
THREE_PARTS = r"^(\d{1,2})([-./ ]) ?(\d{1,2}|[A-Za-z]{3})[-./ ] ?(\d{4}|\d{2})\b,?(.*)$"
SPELT_OUT = r"[A-Za-z]{3}.*\b\d{4}\b|\b\d{4}\b.*(?:[A-Za-z]{3}|[AaPp][Mm]$)|^\d\d?[-./]\d{4}$"
MONTH_NUMBERS = {name[:3]: str(number) for number, name in enumerate(MONTHS, 1)}
ORDERS = ("dmy", "mdy", "ymd")


def only_reading(
    cells: Sequence[str], where: str, given: str | None, usual: str | None
) -> tuple[Dates, str | None]:
    (form, parsed), *others = readings(pd.Series(cells, dtype="str"), given, usual).items()
    if others:
        raise ambiguous(cells[int((parsed != others[0][1]).argmax())], where, [form, others[0][0]])
    return parsed, form


def ambiguous(cell: str, where: str, forms: Sequence[str | None]) -> InputError:
    clock = ["", " %H:%M", " %H:%M:%S"][min(cell.count(":"), 2)]
    choices = " or ".join(f"'{form}{clock}'" for form in forms)
    return InputError(
        f"Dates such as '{cell}' in {where} are ambiguous.\n"
        f"Say how to read them with --date-format: {choices}."
    )


def readings(
    cells: "pd.Series[str]", given: str | None = None, usual: str | None = None
) -> dict[str | None, Dates]:
    """Each different way to read distinct `cells`, by its format. What is no date becomes NaT."""
    if usual and not given and not np.isnat((as_usual := readings(cells, usual))[usual]).any():
        return as_usual
    if not given or "%z" in given:
        cells = cells.str.replace(ZONE, r"\1", regex=True)
    if given:
        try:
            return {given: _to_dates(cells, given.replace("%z", "").strip())}
        except ValueError as error:
            raise InputError(f"--date-format {given} is not a format: {error}") from error
    if not (open_order := cells.str.match(THREE_PARTS)).any():
        return {None: _year_first_or_spelt_out(cells)}
    parts = cells[open_order].str.extract(THREE_PARTS)
    found = {_format(order, parts): _in_order(order, parts, cells) for order in ORDERS}
    fewest = min(np.isnat(dates).sum() for dates in found.values())
    found = {form: dates for form, dates in found.items() if np.isnat(dates).sum() == fewest}
    for form in [form for form in found if _order(form) == _order(usual or "")]:
        return {form: found[form]}
    if (parts[1] == ".").all() and any(_order(form) == "dmy" for form in found):  # nobody writes 12.31.2025
        found = {form: dates for form, dates in found.items() if _order(form) != "mdy"}
    found = _with_likely_year(found)
    distinct = {dates.tobytes(): form for form, dates in reversed(found.items())}
    return {form: dates for form, dates in found.items() if form in distinct.values()}


def _with_likely_year(found: dict[str, Dates]) -> dict[str, Dates]:
    """A year of two digits may stand first or last. The rows' order or the span of years may tell."""
    groups = [
        {form: found[form] for form in found if form.startswith("%y") == first} for first in (True, False)
    ]
    if not all(groups):
        return found
    in_order = [n for n, group in enumerate(groups) if any(map(_is_sorted, group.values()))]
    years = [pd.DatetimeIndex(next(iter(group.values()))).year.unique() for group in groups]
    # A "year" that is always 01 may be the first of each month.
    shorter = [n for n in (0, 1) if len(years[1 - n]) >= 4 * len(years[n]) and years[n].min() > 2001]
    votes = {*shorter, *(in_order if len(in_order) == 1 else ())}
    return groups[votes.pop()] if len(votes) == 1 else found


def _is_sorted(dates: Dates) -> bool:
    index = pd.DatetimeIndex(dates).normalize()
    return index.is_monotonic_increasing or index.is_monotonic_decreasing


def _in_order(order: str, parts: pd.DataFrame, cells: "pd.Series[str]") -> Dates:
    year, month, day = (parts[(0, 2, 3)[order.index(part)]] for part in "ymd")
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
    return "".join(re.findall(r"%([dmby])", form.replace("%M", "").lower())).replace("b", "m")


def are_dates(cells: Sequence[str]) -> bool:
    """Whether most of them are. A year alone, or a number such as 1.2.10, does not count."""
    shaped = [cell for cell in cells if re.search(r"\d{4}.*\W|\W.*\d{4}|\d\d\W\w+\W\d\d|\d/\d+/\d\d", cell)]
    return len(shaped) > len(cells) / 2 and any(
        (~np.isnat(dates)).sum() > len(cells) / 2
        for dates in readings(pd.Series(shaped, dtype="str")).values()
    )
