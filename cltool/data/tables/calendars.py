"""The numbers that a model gets from columns of dates."""

from collections.abc import Container, Mapping, Sequence
from itertools import combinations, islice

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import CALENDAR_PARTS, Calendar, Column
from cltool.data.own.splits import Dates

MAX_DISTANCES = 10
"""Every pair of five columns of dates. Pairs grow with the square of the columns, and would swamp a table."""
MINUTES_A_DAY = 24 * 60
WEEKDAY_OF_DAY_0 = 3
"""1 January 1970, from which days are counted, was a Thursday."""


def calendar_columns(names: Sequence[str], new: Container[str]) -> list[Column]:
    """List the parts of the `new` columns of dates, and their distances from the others among `names`.

    The first name is paired with all others before the second is, so the most important should lead.
    """
    parts = [
        Column(name=f"{name} ({part})", calendar=Calendar(of=name, part=part))
        for name in names
        if name in new
        for part in CALENDAR_PARTS
    ]
    pairs = ((name, other) for name, other in combinations(names, 2) if name in new or other in new)
    distances = [
        Column(name=f"{name} (days since {other})", calendar=Calendar(of=name, part="distance", since=other))
        for name, other in islice(pairs, MAX_DISTANCES)
    ]
    return parts + distances


def calendar_values(calendar: Calendar, dates: Mapping[str, Dates]) -> NDArray[np.float64]:
    """Compute one part from the columns of `dates`. It is NaN where a date is missing."""
    own = dates[calendar.of]
    if calendar.since is None:
        return np.where(np.isnat(own), np.nan, _part(own, calendar.part))
    minutes = own.astype("datetime64[m]") - dates[calendar.since].astype("datetime64[m]")
    return minutes / np.timedelta64(MINUTES_A_DAY, "m")


def _part(dates: Dates, part: str) -> NDArray[np.int64]:
    match part:
        case "hour":
            return _count(dates, "h") % 24
        case "weekday":
            return (_count(dates, "D") + WEEKDAY_OF_DAY_0) % 7
        case "month":
            return _count(dates, "M") % 12 + 1
        case "day":
            return _days_into(dates, "M") + 1
        case "week":  # ISO 8601 gives a week to the year in which its Thursday lies
            thursdays = dates + (3 - _part(dates, "weekday")).astype("timedelta64[D]")
            return _days_into(thursdays, "Y") // 7 + 1
    return _count(dates, "D")  # whole days are exact in float32, and need no offset


def _count(dates: Dates, unit: str) -> NDArray[np.int64]:
    """Count the whole units since the start of 1970."""
    return dates.astype(f"datetime64[{unit}]").view(np.int64)


def _days_into(dates: Dates, unit: str) -> NDArray[np.int64]:
    """Count the whole days since the start of each date's month or year."""
    return _count(dates, "D") - _count(dates.astype(f"datetime64[{unit}]"), "D")
