"""The ways to cut a table's rows into domains. Each gives the domains' names and rows, in order."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from cltool.errors import InputError
from cltool.streams import limits
from cltool.streams.names import Vocabulary
from cltool.streams.user.paths import stem
from cltool.streams.user.splits import Indices, rows_by_code
from cltool.streams.user.tables.dates import parse_dates
from cltool.streams.user.tables.numbers import is_number
from cltool.streams.user.tables.table import codes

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


def by_column(cells: "pd.Series[str]", merge_spellings: bool) -> Cut:
    """In natural order, or by time where the names are dates."""
    names = Vocabulary(merge_spellings=merge_spellings)
    numbers = codes(cells, names).astype(np.intp)
    limits.require_at_most(
        limits.DOMAINS, len(names.names), f"values of '{cells.name}'", "Try --time or --chunks."
    )
    names.warn_of_variants(f"the column '{cells.name}'", MERGE)
    numbers = np.take(names.sort(), numbers)
    cut = list(zip(names.names, rows_by_code(numbers, len(names.names)), strict=True))
    if not all(map(is_number, names.names)):
        with suppress(InputError):
            return [cut[n] for n in parse_dates(pd.Series(names.names), "", None).argsort(kind="stable")]
    return cut


def by_time(dates: "pd.Series[pd.Timestamp]", every: str) -> Cut:
    frequency, form = PERIODS[every]
    order = dates.to_numpy().argsort(kind="stable")
    numbers, periods = dates.iloc[order].dt.to_period(frequency).factorize()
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


def by_file(paths: Sequence[Path], lengths: Sequence[int]) -> Cut:
    names = [stem(path) for path in paths]
    if len(set(names)) < len(names):  # as in 2024/data.csv and 2025/data.csv
        names = [f"{stem(path.parent)}/{path.name}" for path in paths]
    return list(zip(names, np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1]), strict=True))
