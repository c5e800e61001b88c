"""A moving average of a model's weights."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from cltool.models.network import Network


class MovingAverage(nn.Module):
    """Averages BatchNorm's statistics too, so that they fit the averaged weights."""

    updates: Tensor

    def __init__(self, model: Network, decay: float) -> None:
        super().__init__()
        self.model = deepcopy(model).requires_grad_(False)
        self.decay = decay
        self.register_buffer("updates", torch.zeros((), dtype=torch.long))

    @torch.no_grad()
    def update(self, model: Network) -> None:
        """The first 1 / (1 - decay) updates take a plain mean, so the untrained weights leave no trace."""
        self.updates += 1
        rate = self.updates.reciprocal().clamp(min=1 - self.decay)
        for mine, theirs in zip(_floats(self.model), _floats(model), strict=True):
            mine.lerp_(theirs, rate)


def _floats(model: Network) -> list[Tensor]:
    return [tensor for tensor in (*model.parameters(), *model.buffers()) if tensor.is_floating_point()]
