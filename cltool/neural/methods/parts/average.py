"""A moving average of a model's weights."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from cltool.neural.networks.network import Network


class MovingAverage(nn.Module):
    """It stays in eval mode and averages BatchNorm's statistics too, so that they fit its weights.

    Until it has 1 / (1 - decay) terms it is their plain mean. Each update happens with probability `chance`.
    """

    terms: Tensor

    def __init__(self, model: Network, decay: float, chance: float = 1, counts_start: bool = False) -> None:
        super().__init__()
        self.model = deepcopy(model).eval().requires_grad_(False)
        self.decay, self.chance = decay, chance
        self.register_buffer("terms", torch.tensor(int(counts_start)))

    @torch.no_grad()
    def update(self, model: nn.Module) -> None:
        self.terms += 1
        rate = self.terms.reciprocal().clamp(min=1 - self.decay)
        if self.chance < 1:
            rate *= torch.rand_like(rate) < self.chance
        for mine, theirs in zip(_floats(self.model), _floats(model), strict=True):
            if mine is not theirs:  # fixed weights are shared
                mine.lerp_(theirs, rate)


def _floats(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in (*model.parameters(), *model.buffers()) if tensor.is_floating_point()]
