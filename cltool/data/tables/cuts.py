"""Cut a table's rows into domains by a column, by time, by row order or by file.

Each function returns the domains' names and row indices, in order.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from cltool.data import limits
from cltool.data.manifest import ColumnSchema
from cltool.data.names import Vocabulary
from cltool.data.own.frame import DataSource
from cltool.data.own.paths import lineage, short_names, stem
from cltool.data.own.periods import days_named, is_period, month_named
from cltool.data.own.sides import named_parts
from cltool.data.own.splits import Cut, Dates, Indices, rows_by_code
from cltool.data.own.updates import joined
from cltool.data.settings import Dialect
from cltool.data.tables.cells import marks_that_fit
from cltool.data.tables.date_formats import ambiguous, readings
from cltool.data.tables.labelled import LabelledRows
from cltool.errors import InputError

PERIODS = {
    "day": ("D", "%Y-%m-%d"),
    "week": ("W", "%G-W%V"),
    "month": ("M", "%Y-%m"),
    "quarter": ("Q", "%Y-Q%q"),
    "year": ("Y", "%Y"),
}
"""This maps each period to its pandas frequency and to the format of its domains' names."""
MIN_PERIODS = 3
MAX_PERIODS = 40
MIN_ROWS_PER_PERIOD = 30
"""Without --every, a period is chosen that gives between MIN_PERIODS and MAX_PERIODS domains, with at least
MIN_ROWS_PER_PERIOD rows each on average. All three were chosen by judgement."""


def by_column(rows: LabelledRows, column: ColumnSchema, dialect: Dialect) -> Cut:
    """Make one domain of each value of a column, in natural order or, if the values are dates, by time."""
    names = Vocabulary(merge_spellings=dialect.merge_spellings)
    where = f"the column '{column.name}'"
    numbers = rows.codes_in(column, names)
    limits.require_at_most(
        limits.DOMAINS,
        len(names.names),
        f"values of '{column.name}'",
        "Each would be a domain. Cut by --time or --chunks instead.",
    )
    names.tell_of_spellings(where)
    in_file_order = list(names.names)
    numbers = np.take(names.sort(), numbers)
    cut = dict(zip(names.names, rows_by_code(numbers, len(names.names)), strict=True))
    found = (
        {}
        if all(map(marks_that_fit, in_file_order))
        else readings(pd.Series(in_file_order, dtype="str"), dialect.date_format)
    )
    orders = {
        tuple(dates.argsort(kind="stable")): form
        for form, dates in found.items()
        if not np.isnat(dates).any()
    }
    if len(orders) > 1:
        raise ambiguous(in_file_order[0], where, list(orders.values()))
    if orders:
        return [(in_file_order[index], cut[in_file_order[index]]) for index in next(iter(orders))]
    return [(name, cut[name]) for name in (in_file_order if all(map(month_named, in_file_order)) else cut)]


def in_order_of_time(cut: Cut, dates: Dates | None, are_files: bool) -> Cut:
    """Sort domains by time if they are named for periods, or are files whose dates do not overlap.

    Any other domains keep their order.
    """
    names = [name for name, _ in cut]
    are_periods = all(map(is_period, names))
    if dates is not None and not any(np.isnat(dates[rows]).all() for _, rows in cut):
        spans = sorted(
            (np.nanmax(dates[rows]), index, np.nanmin(dates[rows])) for index, (_, rows) in enumerate(cut)
        )
        if are_periods or (are_files and all(early[0] < late[2] for early, late in pairwise(spans))):
            return [cut[index] for _, index, _ in spans]
    if not are_periods:
        return cut
    if all(days_named(name)[0] for name in names):
        return sorted(cut, key=lambda domain: days_named(domain[0]))
    if all(months := [month_named(name) or 0 for name in names]):
        # The sequence starts after the longest run of absent months, so November to February stay in order.
        first = max(sorted(months), key=lambda month: min((month - other - 1) % 12 for other in months))
        if np.count_nonzero(np.diff([*months, months[0]]) < 0) > 1 or names == sorted(names, key=str.lower):
            return sorted(cut, key=lambda domain: ((month_named(domain[0]) or 0) - first) % 12)
    return cut


def by_time(dates: Dates, every: str) -> Cut:
    """Make one domain of each period, such as each month, in which there are rows."""
    frequency, form = PERIODS[every]
    order = dates.argsort(kind="stable")
    numbers, periods = pd.DatetimeIndex(dates[order]).to_period(frequency).factorize()
    names = [
        start.strftime(form.replace("%q", str(start.quarter))) for start in pd.PeriodIndex(periods).start_time
    ]
    return [(name, order[rows]) for name, rows in zip(names, rows_by_code(numbers, 0), strict=True)]


def without_lone_rows(cut: Cut) -> Cut:
    """Merge each domain that has a single row into a neighbouring domain."""
    return joined(cut, [len(rows) == 1 for _, rows in cut])


def fitting_period(dates: Dates) -> str:
    """Choose the period by which to cut: months, unless they would be too few, too many or too small."""
    days = pd.DatetimeIndex(np.unique(dates.astype("datetime64[D]")))
    counts = {every: days.to_period(frequency).nunique() for every, (frequency, _) in PERIODS.items()}
    max_periods = max(MIN_PERIODS, min(MAX_PERIODS, len(dates) // MIN_ROWS_PER_PERIOD))
    fitting = [every for every in ("month", "quarter", "year", "week", "day") if counts[every] <= max_periods]
    enough = [every for every in fitting if counts[every] >= MIN_PERIODS]
    return enough[0] if enough else max(fitting, key=counts.__getitem__, default="year")


def by_order(order: Indices, chunks: int) -> Cut:
    """Cut the rows, taken in this order, into `chunks` domains of nearly equal size."""
    if len(order) < 2 * chunks:
        raise InputError(
            f"--chunks {chunks} is too many for {len(order)} row(s): each domain needs at least two rows."
        )
    parts = np.array_split(np.arange(len(order)), chunks)
    return [(f"rows {part[0] + 1}-{part[-1] + 1}", order[part]) for part in parts]


def by_file(paths: Sequence[DataSource], lengths: Sequence[int]) -> Cut:
    """Make one domain of each file. The shards of one table, or its train and test files, share a domain."""
    domains: dict[tuple[str, ...], list[Indices]] = {}
    names = []
    files = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    parts = named_parts(list(map(lineage, paths)))
    counts = Counter(parts)
    for path, rows, (domain_path, side) in zip(paths, files, parts, strict=True):
        is_whole = domain_path == lineage(path) and counts[domain_path, side] > 1
        # Files that differ only in their suffix, such as a.csv and a.tsv, are separate domains.
        key = (*domain_path[:-1], path.name) if is_whole and isinstance(path, Path) else domain_path
        if key not in domains:
            names.append(stem(path) if domain_path == lineage(path) else domain_path[-1])
        domains.setdefault(key, []).append(rows)
    if len(set(names)) < len(names):  # as in 2024/data.csv and 2025/data.csv
        own = {lineage(path): path.name for path in paths}
        whole = [(*key[:-1], own.get(key, key[-1])) for key in domains]
        names = ["/".join(key[-2:]) for key in whole]
        names = names if len(set(names)) == len(names) else short_names(whole)
    return [(name, np.concatenate(rows)) for name, rows in zip(names, domains.values(), strict=True)]
