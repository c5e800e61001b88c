"""The two tables in which sketches are stored, and what a row of each costs."""

from math import prod

import torch
from torch import Tensor, nn

from cltool.neural.networks.network import padded

LEVELS = 32


class Subspaces(nn.Module):
    """A row for each domain. An axis is a principal direction times its deviation, in 8 bits and a scale."""

    domain: Tensor
    centre: Tensor
    residual: Tensor
    axes: Tensor
    scale: Tensor

    def __init__(self, values: int) -> None:
        super().__init__()
        self.register_buffer("domain", torch.empty(0, dtype=torch.long))
        self.register_buffer("centre", torch.empty(0, values))
        self.register_buffer("residual", torch.empty(0, values))
        self.register_buffer("axes", torch.empty(0, 0, values, dtype=torch.int8))
        self.register_buffer("scale", torch.empty(0, 0))

    def row_bytes(self, rank: int) -> int:
        return 8 + (8 + rank) * self.centre.shape[1] + 4 * rank

    def resize(self, rank: int) -> None:
        """The variance along the axes that go joins the residual."""
        lost = (self.axes[:, rank:] * self.scale[:, rank:, None]).square().sum(1)
        self.residual = self.residual.hypot(lost.sqrt())
        self.axes, self.scale = _resized(self.axes, rank), _resized(self.scale, rank)


class Parts(nn.Module):
    """A row for each Gaussian, in the order of the domains."""

    domain: Tensor
    y: Tensor
    """Its class, or its mean target."""
    count: Tensor
    mean: Tensor
    factor: Tensor
    """Its covariance's Cholesky factor, row after row. That of fewer axes is then a prefix."""
    scale: Tensor
    levels: Tensor
    """Even quantiles of a table's categories, column by column. A number has NaN for a gap, and else 0."""

    def __init__(self, y_dtype: torch.dtype, columns: int) -> None:
        super().__init__()
        self.register_buffer("domain", torch.empty(0, dtype=torch.long))
        self.register_buffer("y", torch.empty(0, dtype=y_dtype))
        self.register_buffer("count", torch.empty(0, dtype=torch.long))
        self.register_buffer("mean", torch.empty(0, 0, dtype=torch.float16))
        self.register_buffer("factor", torch.empty(0, 0, dtype=torch.int8))
        self.register_buffer("scale", torch.empty(0))
        self.register_buffer("levels", torch.empty(0, columns, LEVELS))

    def row_bytes(self, rank: int) -> int:
        return 20 + self.y.itemsize + 2 * rank + _triangle(rank) + 4 * prod(self.levels.shape[1:])

    def resize(self, rank: int) -> None:
        self.mean, self.factor = _resized(self.mean, rank), _resized(self.factor, _triangle(rank))


def _resized(x: Tensor, columns: int) -> Tensor:
    return padded(x[:, :columns], 1, columns).contiguous()


def _triangle(rank: int) -> int:
    return rank * (rank + 1) // 2
