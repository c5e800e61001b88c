"""The ways to cut a table's rows into domains. Each gives the domains' names and rows, in order."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cltool.data import limits
from cltool.data.manifest import ColumnSchema
from cltool.data.names import Vocabulary
from cltool.data.own.frame import DataSource
from cltool.data.own.paths import lineage, short_names, stem
from cltool.data.own.splits import Indices, rows_by_code
from cltool.data.settings import Dialect
from cltool.data.tables.cells import Cells, marks_that_fit
from cltool.data.tables.dates import Dates, ambiguous, readings
from cltool.data.tables.rows import codes
from cltool.errors import InputError

log = logging.getLogger(__name__)

Cut = list[tuple[str, Indices]]
PERIODS = {
    "day": ("D", "%Y-%m-%d"),
    "week": ("W", "%G-W%V"),
    "month": ("M", "%Y-%m"),
    "quarter": ("Q", "%Y-Q%q"),
    "year": ("Y", "%Y"),
}
MERGE = "pass --set stream.merge_spellings=true"


def by_column(parts: Sequence[Cells], column: ColumnSchema, dialect: Dialect) -> Cut:
    """In natural order, or by time where the names are dates."""
    names, where = Vocabulary(merge_spellings=dialect.merge_spellings), f"the column '{column.name}'"
    numbers = np.concatenate([codes(cells, names, column) for cells in parts]).astype(np.intp)
    limits.require_at_most(
        limits.DOMAINS, len(names.names), f"values of '{column.name}'", "Try --time or --chunks."
    )
    names.warn_of_variants(where, MERGE)
    as_met = list(names.names)
    numbers = np.take(names.sort(), numbers)
    cut = dict(zip(names.names, rows_by_code(numbers, len(names.names)), strict=True))
    found = (
        {}
        if all(map(marks_that_fit, as_met))
        else readings(pd.Series(as_met, dtype="str"), dialect.date_format)
    )
    orders = {
        tuple(dates.argsort(kind="stable")): form
        for form, dates in found.items()
        if not np.isnat(dates).any()
    }
    if len(orders) > 1:
        raise ambiguous(as_met[0], where, list(orders.values()))
    return [(as_met[n], cut[as_met[n]]) for n in next(iter(orders))] if orders else list(cut.items())


def by_time(dates: Dates, every: str) -> Cut:
    frequency, form = PERIODS[every]
    order = dates.argsort(kind="stable")
    numbers, periods = pd.DatetimeIndex(dates[order]).to_period(frequency).factorize()
    cut: Cut = []
    for name, rows in zip(pd.PeriodIndex(periods).strftime(form), rows_by_code(numbers, 0), strict=True):
        if cut and 1 in (len(rows), len(cut[-1][1])):
            log.warning("%s and %s make one domain, since one of them has a single row.", cut[-1][0], name)
            cut[-1] = cut[-1][0] if len(rows) == 1 else name, np.concatenate([cut[-1][1], order[rows]])
        else:
            cut.append((name, order[rows]))
    return cut


def by_order(rows: int, chunks: int) -> Cut:
    if rows < 2 * chunks:
        raise InputError(f"--chunks {chunks} is too many for {rows} row(s): a domain needs two.")
    return [(f"rows {part[0] + 1}-{part[-1] + 1}", part) for part in np.array_split(np.arange(rows), chunks)]


def by_file(paths: Sequence[DataSource], lengths: Sequence[int]) -> Cut:
    names = [stem(path) for path in paths]
    if len(set(names)) < len(names):  # as in 2024/data.csv and 2025/data.csv
        whole = [
            (*lineage(path.parent), path.name) if isinstance(path, Path) else (path.name,) for path in paths
        ]
        names = ["/".join(parts[-2:]) for parts in whole]
        names = names if len(set(names)) == len(names) else short_names(whole)
    return list(zip(names, np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1]), strict=True))
