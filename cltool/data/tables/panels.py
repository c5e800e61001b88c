"""Finding the columns that name the members of a panel, such as stores, in words or in whole numbers."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cltool.data import limits
from cltool.data.alignment import FEWEST_ROWS
from cltool.data.own.hashing import Hashes
from cltool.data.own.splits import Cut, Indices, Labelled, all_rows
from cltool.data.texts import values_of

FIRST_ROWS = 1000
"""A fraction among so many rules a column out, which saves reading all of it."""
MIN_MEMBERS = 5
"""Fewer numbers cannot show whether their order means anything."""
MIN_MOMENTS = 3
"""With fewer dates or domains, equal numbers of rows may be chance."""
MIN_PRESENCE = 0.5
"""The share of all moments at which the average member has rows. It lets stores open and close."""
MIN_PRESENCE_IN_SHORT_PANEL = 0.9
"""The same share, where a member has under FEWEST_ROWS rows. It was chosen to let one store in ten miss
a week, and to shut out customers who come now and then."""
MIN_BALANCE = 0.9
"""The share of members that have the usual number of rows at a moment. Values that fall by chance, and are
present as often as MIN_PRESENCE asks, reach at most 0.7 by Poisson's distribution."""
MIN_EXPLAINED = 0.5
"""The share of the target's variance that lies between the members. Weekly sales of stores have 0.9, and
the churn of households 0.3. Below this limit a name says too little to be worth keeping in a run."""
MAX_AUTOCORRELATION = 0.5
"""Of the mean targets of neighbouring values. Stores have about 0, and the hours of bike hire 0.8."""


def panel_keys(data: Labelled, cut: Cut, numbers: Collection[str] = ()) -> list[str]:
    """Return the categorical columns, and those of the `numbers`, that name the members of a panel.

    The values of such a column all recur equally often at each date, or else in each domain, and they decide
    much of the target. Numbers must also be whole, with neighbours that are no more alike than any two.
    A column that follows from another name or from the --group, as a store's size or a person's address does,
    is no key.
    """
    rows = all_rows(cut)
    moments = _moments(data, cut)
    if moments.max() + 1 < MIN_MOMENTS:
        return []
    y = data.y[rows]
    if data.classes:
        y = y == np.bincount(y).argmax()
    y = y.astype(np.float64)
    columns = list(zip(data.inputs.columns or (), values_of(data.x).T, strict=True))
    categories = {column.name: values[rows] for column, values in columns if column.categories}
    groups = [] if data.groups is None else [data.groups[rows]]
    named = {name: codes for name, codes in categories.items() if _is_key(codes, moments, y, is_number=False)}
    numbered = {
        column.name: values[rows]
        for column, values in columns
        if column.name in numbers
        and _are_whole(values[:FIRST_ROWS])
        and _is_key(values[rows], moments, y, is_number=True)
    }
    return _independent(named, groups) + _independent(numbered, [*categories.values(), *groups])


def names_a_panel(hashes: Hashes, data: Labelled, cut: Cut) -> bool:
    """Tell whether a column that is no input has the members of a panel with a numeric target."""
    rows = all_rows(cut)
    members = np.unique(hashes[rows], return_inverse=True)[1].astype(np.float64)
    y = data.y[rows].astype(np.float64)
    return not data.classes and _is_key(members, _moments(data, cut), y, is_number=False)


def _moments(data: Labelled, cut: Cut) -> Indices:
    """Number the dates of the rows of `cut`, or else their domains."""
    if data.dates is None:
        return np.arange(len(cut)).repeat([len(own) for _, own in cut])
    return np.unique(data.dates[all_rows(cut)].view(np.int64), return_inverse=True)[1]


def _independent(candidates: Mapping[str, NDArray[Any]], others: Sequence[NDArray[Any]]) -> list[str]:
    """Return the candidates that follow neither from the `others` nor from each other."""

    def rank(name: str) -> tuple[int, float]:
        """The key itself has the most values, and of those the closest together."""
        return -len(np.unique(candidates[name])), float(np.nanstd(candidates[name]))

    keys: dict[str, NDArray[Any]] = {}
    for name in sorted(candidates, key=rank):
        if not any(_follows_from(candidates[name], other) for other in [*others, *keys.values()]):
            keys[name] = candidates[name]
    return list(keys)


def _follows_from(values: NDArray[Any], names: NDArray[Any]) -> bool:
    """Tell whether all rows of each name have the same value."""
    _, first_rows, codes = np.unique(names, return_index=True, return_inverse=True)
    return np.array_equal(values, values[first_rows][codes], equal_nan=True)


def _is_key(values: NDArray[Any], moments: Indices, y: NDArray[np.float64], is_number: bool) -> bool:
    is_filled = ~np.isnan(values)
    if is_number and not _are_whole(values):
        return False
    members = pd.factorize(values[is_filled], sort=True)[0]
    counts = np.bincount(members)
    if not (MIN_MEMBERS if is_number else 2) <= len(counts) <= limits.CATEGORIES:
        return False
    rows_each = np.median(counts)
    presence = MIN_PRESENCE if rows_each >= FEWEST_ROWS else MIN_PRESENCE_IN_SHORT_PANEL
    if rows_each < MIN_MOMENTS:
        return False
    y = y[is_filled]
    means = np.bincount(members, y) / counts
    variance_within = ((y - means[members]) ** 2).sum() / (len(y) - len(means))
    if variance_within >= (1 - MIN_EXPLAINED) * y.var() or (is_number and _is_smooth(means)):
        return False
    return _is_balanced(members, moments[is_filled], presence)


def _are_whole(values: NDArray[Any]) -> bool:
    return not (values % 1 > 0).any()


def _is_balanced(members: Indices, moments: Indices, presence: float) -> bool:
    """Tell whether the share `presence` of the members is there at a moment, all with as many rows."""
    size = members.max() + 1
    cells, counts = np.unique(moments * size + members, return_counts=True)
    moment_count = len(np.unique(moments))
    if moment_count < MIN_MOMENTS or len(cells) < presence * size * moment_count:
        return False
    by_moment = np.split(counts, np.flatnonzero(np.diff(cells // size)) + 1)
    usual = sum(np.bincount(own).max() for own in by_moment)
    return bool(usual >= MIN_BALANCE * len(cells))


def _is_smooth(means: NDArray[np.float64]) -> bool:
    """Tell whether the mean targets of neighbouring numbers are alike, as those of a quantity are."""
    # Von Neumann's ratio estimates 2 (1 - autocorrelation), and is small for any smooth curve.
    ratio = (np.diff(means) ** 2).mean() / means.var(ddof=1)
    return bool(1 - ratio / 2 >= MAX_AUTOCORRELATION)
