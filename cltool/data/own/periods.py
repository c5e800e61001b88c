"""What the names of domains say about time."""

import re
from contextlib import suppress
from datetime import date

import numpy as np

MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
PERIOD_NAMES = {
    "day": r"\d{4}-\d\d-\d\d",
    "week": r"\d{4}-W\d\d",
    "month": r"\d{4}-\d\d",
    "quarter": r"\d{4}-Q\d",
    "year": r"\d{4}",
}
"""As a cut by time writes them."""
DAY = np.timedelta64(1, "D")
YEAR = r"(?<!\d)((?:19|20)\d\d)"
CHUNK = r"\brows \d+-\d+"
"""--chunks names a domain by its rows, and rows 1-2000 is not January 2000."""


def month_named(name: str) -> int | None:
    """From 1, for a name such as sales-jan."""
    words = set(re.findall("[a-z]+", re.sub(r"sept(?![a-z])", "sep", name.lower())))
    return next((number for number, month in enumerate(MONTHS, 1) if words & {month, month[:3]}), None)


def days_named(name: str) -> tuple[str, str]:
    """The first and last day in a name such as 2025-03, x_20250301, 2025-W09 or Mar 2025, or two blanks."""
    with suppress(ValueError):
        if period := _period(name):
            first, (count, unit) = period
            return str(first), str(np.datetime64(first).astype(f"datetime64[{unit}]") + count - DAY)
    return "", ""


def _period(name: str) -> tuple[date, tuple[int, str]] | None:
    """Its first day, and its length in one of NumPy's units."""
    if re.search(CHUNK, name):
        return None
    if not (found := re.search(rf"{YEAR}(?=(\d\d){{0,2}}(?!\d))", name)):
        return None
    year, before, after = int(found[1]), name[: found.start()], name[found.end() :]
    rest = f"{before} {after}"
    if week := re.search(r"(?i)(?<![a-z])w(?:eek)?\W?(\d\d?)(?!\d)", rest):
        return date.fromisocalendar(year, int(week[1]), 1), (7, "D")
    if quarter := re.search(r"(?i)(?<![a-z])q([1-4])(?!\d)", rest):
        return date(year, 3 * int(quarter[1]) - 2, 1), (3, "M")
    if month := month_named(rest):
        day = next(iter(re.findall(r"\d+", rest)), "")
    elif parts := re.match(r"[-_./]?(\d\d?)(?:[-_./]?(\d\d?))?(?!\d)", after):
        month, day = int(parts[1]), parts[2]
    elif parts := re.fullmatch(r"\D*(\d\d?)[-_./]", before):
        month, day = int(parts[1]), ""
    else:
        return None if re.search(r"\d", rest) else (date(year, 1, 1), (1, "Y"))
    return date(year, month, int(day or 1)), (1, "D" if day else "M")


def is_period(name: str) -> bool:
    """Whether it names a stretch of time, perhaps without saying which: 2025-03, jan, week 7, 01-02-2025."""
    counted = rf"(?i)(?<![a-z])(day|week|month|quarter|year)[\W_]?\d|\d\d?[-_./]\d\d?[-_./]{YEAR}"
    return bool(days_named(name)[0] or month_named(name) or re.search(counted, name))


def period_of(name: str) -> str | None:
    """The --every that gives a domain this name."""
    return next((every for every, form in PERIOD_NAMES.items() if re.fullmatch(form, name)), None)
