"""Encoders made of several narrow learners that run as one grouped network (CoSCL, Wang et al., ECCV 2022).

Each returns (learners, rows, `width`) features. With one learner it is the plain network.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.errors import InputError
from cltool.models.settings import ModelSettings

CNN_FEATURES, WRN_STEM, WRN_BLOCKS = 256, 16, 4


class GroupedLinear(nn.Module):
    """A linear layer for each learner, from (learners, rows, inputs), initialised as if it were alone."""

    def __init__(self, learners: int, inputs: int, outputs: int, xavier: bool = False) -> None:
        super().__init__()
        bound = (6 / (inputs + outputs) if xavier else 1 / inputs) ** 0.5
        bias_bound = 0 if xavier else bound
        self.weight = nn.Parameter(torch.empty(learners, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(learners, outputs).uniform_(-bias_bound, bias_bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias[:, None], x, self.weight.mT)


class GroupedMLP(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int, learners: int, leak: float = 0) -> None:
        super().__init__()
        self.width, self.learners, self.leak = width, learners, leak
        self.first = nn.Linear(inputs, learners * width)
        nn.init.xavier_uniform_(
            self.first.weight, gain=((inputs + learners * width) / (inputs + width)) ** 0.5
        )
        nn.init.zeros_(self.first.bias)
        self.layers = nn.ModuleList(
            GroupedLinear(learners, width, width, xavier=True) for _ in range(depth - 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = _by_learner(F.leaky_relu_(self.first(x.flatten(1)), self.leak), self.learners)
        for layer in self.layers:
            x = F.leaky_relu_(layer(x), self.leak)
        return x


class Cnn(nn.Module):
    """Three blocks of two convolutions, of n, 2n and 4n channels, and a dense layer."""

    width = CNN_FEATURES
    needs_images = True

    def __init__(self, shape: tuple[int, ...], settings: ModelSettings) -> None:
        super().__init__()
        channels, learners = settings.units, settings.learners
        if min(shape[:2]) < 8:
            raise InputError("model.encoder = cnn needs images of at least 8 pixels a side.")
        self.learners, self.blocks = learners, nn.Sequential()
        widths = [learners * channels * factor for factor in (1, 2, 4)]
        for number, (inputs, outputs) in enumerate(pairwise([shape[2], *widths])):
            self.blocks += nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, padding=1, groups=learners if number else 1),
                nn.ReLU(inplace=True),
                nn.Conv2d(outputs, outputs, 3, padding=1, groups=learners),
                nn.MaxPool2d(2),  # it commutes with the ReLU, which then has a quarter of the work
                nn.ReLU(),
                nn.Dropout(0.25),
            )
        self.blocks.to(memory_format=torch.channels_last)
        self.dense = GroupedLinear(learners, 4 * channels * (shape[0] // 8) * (shape[1] // 8), self.width)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x: Tensor) -> Tensor:
        maps = self.blocks(x.permute(0, 3, 1, 2))
        return self.dropout(self.dense(_by_learner(maps.flatten(1), self.learners)).relu_())


class WideResNet(nn.Module):
    """WRN-28: three stages of four pre-activation blocks, of w, 2w and 4w channels. WRN-28-2 has w = 32."""

    needs_images = mixed_precision = True

    def __init__(self, shape: tuple[int, ...], settings: ModelSettings) -> None:
        super().__init__()
        channels, learners = settings.units, settings.learners
        self.width, self.learners = 4 * channels, learners
        self.body = nn.Sequential(nn.Conv2d(shape[2], learners * WRN_STEM, 3, padding=1, bias=False))
        for stage, (inputs, outputs) in enumerate(pairwise([WRN_STEM, channels, 2 * channels, self.width])):
            self.body.append(_Block(inputs, outputs, 2 if stage else 1, learners))
            self.body.extend(_Block(outputs, outputs, 1, learners) for _ in range(WRN_BLOCKS - 1))
        self.body.append(_activation(learners * self.width)).to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        return _by_learner(self.body(x.permute(0, 3, 1, 2)).mean((2, 3)), self.learners)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, learners: int) -> None:
        super().__init__()

        def convolution(source: int, size: int, stride: int) -> nn.Conv2d:
            return nn.Conv2d(
                learners * source, learners * outputs, size, stride, size // 2, groups=learners, bias=False
            )

        self.activation = _activation(learners * inputs)
        self.residual = nn.Sequential(
            convolution(inputs, 3, stride), _activation(learners * outputs), convolution(outputs, 3, 1)
        )
        self.shortcut = convolution(inputs, 1, stride) if (inputs, stride) != (outputs, 1) else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activation(x)
        return self.residual(activated) + (self.shortcut(activated) if self.shortcut else x)


def _activation(channels: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


def _by_learner(x: Tensor, learners: int) -> Tensor:
    return x.unflatten(1, (learners, -1)).transpose(0, 1)
