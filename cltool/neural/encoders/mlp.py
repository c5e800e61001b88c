"""The multilayer perceptron encoder, as in the UDIL paper."""

from itertools import pairwise
from math import prod

from torch import Tensor, nn
from torch.nn import functional as F

from cltool.config.networks import ModelSettings
from cltool.neural.encoders.learners import Chain, GroupedMLP


def mlp(shape: tuple[int, ...], settings: ModelSettings) -> nn.Module:
    """Build an MLP encoder, or several narrow ones side by side if `model.learners` is above 1."""
    if settings.learners == 1:
        return MLP(prod(shape), settings.units, settings.depth, settings.leak)
    return GroupedMLP(prod(shape), settings.units, settings.depth, settings.learners, settings.leak)


def linear(inputs: int, outputs: int) -> nn.Linear:
    """Return a linear layer with Xavier weights and a zero bias, as in the UDIL paper."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class MLP(Chain):
    """A stack of `depth` linear layers with leaky ReLUs. With a depth of 0 it only flattens its inputs."""

    def __init__(self, inputs: int, width: int, depth: int, leak: float = 0) -> None:
        super().__init__()
        self.width = width if depth else inputs
        self.leak = leak
        self.layers = nn.ModuleList(linear(*sizes) for sizes in pairwise([inputs] + [width] * depth))

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        for layer in self.layers:
            x = layer(x)
            x = F.leaky_relu_(x, self.leak) if self.leak else x.relu_()  # ReLU has the faster kernels.
        return x
