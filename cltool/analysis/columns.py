"""How far each column of a table has moved."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cltool.data.manifest import Column


@dataclass(frozen=True)
class ColumnDrift:
    name: str
    drift: float
    """The share of rows that would have to change for the two to match, from 0 to 1."""
    missing_before: float
    missing_now: float


def column_drifts(columns: Sequence[Column], old: Tensor, new: Tensor) -> list[ColumnDrift]:
    """The most drifted first. Both samples are in random order. Missing counts as a value of its own.

    Any features of text, which follow the columns, are left aside.
    """
    drifts = []
    for column, before, now in zip(columns, old.T.contiguous(), new.T.contiguous(), strict=False):
        measure = _kolmogorov_smirnov if column.categories is None else _total_variation
        missing = (float(each.isnan().double().mean()) for each in (before, now))
        drifts.append(ColumnDrift(column.name, measure(before, now), *missing))
    return sorted(drifts, key=lambda each: -each.drift)


def _kolmogorov_smirnov(old: Tensor, new: Tensor) -> float:
    sides = [each.nan_to_num(torch.inf, torch.inf).sort().values for each in (old, new)]
    before, now = (
        torch.searchsorted(side, torch.cat(sides), right=True).double() / len(side) for side in sides
    )
    return float((before - now).abs().max())


def _total_variation(old: Tensor, new: Tensor) -> float:
    """Each half of the rows says which categories grew, and the other by how much.

    On the same rows, chance alone would make a column of many categories seem to drift.
    """
    codes = [each.nan_to_num(-1).long() + 1 for each in (old, new)]
    size = max(int(each.max()) for each in codes) + 1
    before, now = (
        torch.stack([half.bincount(minlength=size).double() / len(half) for half in each.tensor_split(2)])
        for each in codes
    )
    growth = now - before
    grew, shrank = (growth * (growth.flip(0) > 0)).sum(), -(growth * (growth.flip(0) < 0)).sum()
    return max(0.0, float(grew + shrank) / 4)
