"""The UDIL paper's multilayer perceptron."""

from itertools import pairwise
from math import prod

from torch import Tensor, nn
from torch.nn import functional as F

from cltool.config.networks import ModelSettings
from cltool.neural.encoders.learners import Chain, GroupedMLP


def mlp(shape: tuple[int, ...], settings: ModelSettings) -> nn.Module:
    if settings.learners == 1:
        return MLP(prod(shape), settings.units, settings.depth, settings.leak)
    return GroupedMLP(prod(shape), settings.units, settings.depth, settings.learners, settings.leak)


def linear(inputs: int, outputs: int) -> nn.Linear:
    """A layer with Xavier weights and no initial bias, as in the UDIL paper."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class MLP(Chain):
    def __init__(self, inputs: int, width: int, depth: int, leak: float = 0) -> None:
        super().__init__()
        self.width, self.leak = width if depth else inputs, leak
        self.layers = nn.ModuleList(linear(*sizes) for sizes in pairwise([inputs] + [width] * depth))

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        for layer in self.layers:
            x = F.leaky_relu_(layer(x), self.leak)
        return x
