"""Fixed random features, on which a linear model can learn a curved boundary."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

RAMP_SLOPE, RAMP_SPREAD = 4, 1.5
"""A ramp rises over a quarter of its column's spread, at a place that is normal with this deviation."""
WIDE_COLUMNS = 256
"""The share of dense features grows with the columns. From this many on, all are dense."""


class RandomFeatures(nn.Module):
    """h = relu(Pf + b). RanPAC has no b, without which h is linear along every ray."""

    projection: Tensor
    bias: Tensor

    def __init__(self, body: nn.Module, features: int, width: int) -> None:
        super().__init__()
        self.body, self.width = body, width
        self.register_buffer("projection", torch.randn(width, features) / features**0.5)
        self.register_buffer("bias", torch.randn(width) / 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(self.body(x), self.projection.to(self.bias.dtype), self.bias).relu_()


class ColumnFeatures(RandomFeatures):
    """For tables, where a few columns decide and each in its own way.

    Beside the dense features, three in five are ramps from 0 to 1 on one column, which add up to any curve
    of it. The others see two or three columns. `sources` holds each input's column.
    """

    ceiling: Tensor

    def __init__(self, body: nn.Module, sources: Tensor, width: int) -> None:
        super().__init__(body, len(sources), width)
        columns = int(sources.max()) + 1
        sparse = round(width * min(5 / 6, max(0, 1 - columns / WIDE_COLUMNS)))
        seen = torch.full([width], columns)
        seen[:sparse] = torch.tensor([1, 1, 1, 2, 3]).repeat(sparse)[:sparse]
        is_ramp = (seen == 1) & (torch.arange(width) < sparse)
        mask = (torch.rand(width, columns).argsort(1) < seen[:, None])[:, sources]
        weights = torch.randn(width, len(sources)) * mask
        ramps, units = RAMP_SLOPE * F.normalize(weights), weights / mask.sum(1, keepdim=True).sqrt()
        self.projection = torch.where(is_ramp[:, None], ramps, units).half()  # every version stores it
        self.bias = torch.where(is_ramp, RAMP_SLOPE * RAMP_SPREAD * torch.randn(width), self.bias)
        self.register_buffer("ceiling", torch.where(is_ramp, 1, torch.finfo().max))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).minimum(self.ceiling)
