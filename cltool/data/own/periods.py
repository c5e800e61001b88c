"""What the names of domains say about time."""

import re
from contextlib import suppress
from datetime import date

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
YEAR = r"(?<!\d)((?:19|20)\d\d)"


def month_named(name: str) -> int | None:
    """From 1, for a name such as sales-jan."""
    words = set(re.findall("[a-z]+", name.lower().replace("sept", "sep").replace("sepember", "sep")))
    return next((number for number, month in enumerate(MONTHS, 1) if words & {month, month[:3]}), None)


def day_named(name: str) -> date | None:
    """The first day of the period in a name such as 2025-03, sales_20250301, 2025-W09 or Mar 2025."""
    if not (year := re.search(rf"{YEAR}(?=(\d\d){{0,2}}(?!\d))", name)):
        return None
    number, rest = int(year[1]), f"{name[: year.start()]} {name[year.end() :]}"
    with suppress(ValueError):
        if week := re.search(r"(?i)(?<![a-z])w(?:eek)?\W?(\d\d?)(?!\d)", rest):
            return date.fromisocalendar(number, int(week[1]), 1)
        if quarter := re.search(r"(?i)(?<![a-z])q([1-4])(?!\d)", rest):
            return date(number, 3 * int(quarter[1]) - 2, 1)
        if month := month_named(rest):
            day = re.search(r"\d+", rest)
            return date(number, month, int(day[0]) if day else 1)
        if parts := re.match(r"[-_./]?(\d\d?)(?:[-_./]?(\d\d?))?(?!\d)", name[year.end() :]):
            return date(number, int(parts[1]), int(parts[2] or 1))
        if before := re.fullmatch(r"\D*(\d\d?)[-_./]", name[: year.start()]):
            return date(number, int(before[1]), 1)
        return None if re.search(r"\d", rest) else date(number, 1, 1)
    return None


def is_period(name: str) -> bool:
    """Whether it names a stretch of time, perhaps without saying which: 2025-03, jan, week 7, 01-02-2025."""
    counted = rf"(?i)(?<![a-z])(day|week|month|quarter|year)[\W_]?\d|\d\d?[-_./]\d\d?[-_./]{YEAR}"
    return bool(day_named(name) or month_named(name) or re.search(counted, name))


def period_of(name: str) -> str | None:
    """The --every that gives a domain this name."""
    return next((every for every, form in PERIOD_NAMES.items() if re.fullmatch(form, name)), None)
