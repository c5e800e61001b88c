"""CoSCL's plain convolutional networks, as one learner or several."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.config.networks import ModelSettings
from cltool.errors import InputError
from cltool.neural.encoders.learners import Chain, GroupedLinear, by_learner

ALEXNET_MAP = 6


class Cnn(Chain):
    """Three blocks of two convolutions, of n, 2n and 4n channels, and a dense layer."""

    width = 256
    needs_images = True

    def __init__(self, shape: tuple[int, ...], settings: ModelSettings) -> None:
        super().__init__()
        channels, learners = settings.units, settings.learners
        _require_side(8, shape, settings)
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
        return self.dropout(self.dense(by_learner(maps.flatten(1), self.learners)).relu_())


class AlexNet(Chain):
    """Five convolutions of n to 6n channels, and dense layers of 64n units: two, or one in a learner."""

    needs_images = mixed_precision = True

    def __init__(self, shape: tuple[int, ...], settings: ModelSettings) -> None:
        super().__init__()
        channels, learners = settings.units, settings.learners
        _require_side(63, shape, settings)
        self.width, self.learners, n = 64 * channels, learners, learners * channels
        self.blocks = nn.Sequential(nn.Conv2d(shape[2], n, 11, 4, 2), nn.MaxPool2d(3, 2), nn.ReLU())
        for inputs, outputs, size, pools in [
            (1, 3, 5, True),
            (3, 6, 3, False),
            (6, 4, 3, False),
            (4, 4, 3, True),
        ]:
            self.blocks.append(nn.Conv2d(inputs * n, outputs * n, size, padding=size // 2, groups=learners))
            self.blocks.extend([nn.MaxPool2d(3, 2), nn.ReLU()] if pools else [nn.ReLU(inplace=True)])
        self.blocks.to(memory_format=torch.channels_last)
        self.dense = nn.Sequential()
        for sizes in pairwise([4 * channels * ALEXNET_MAP**2, *[self.width] * (1 if learners > 1 else 2)]):
            self.dense.extend([nn.Dropout(0.5), GroupedLinear(learners, *sizes), nn.ReLU(inplace=True)])

    def forward(self, x: Tensor) -> Tensor:
        maps = self.blocks(x.permute(0, 3, 1, 2))
        # The published sizes need no pooling, which has no deterministic gradient on a GPU.
        if {*maps.shape[2:]} - {1, ALEXNET_MAP}:
            maps = F.adaptive_avg_pool2d(maps, ALEXNET_MAP)
        return self.dense(by_learner(maps.expand(-1, -1, ALEXNET_MAP, ALEXNET_MAP).flatten(1), self.learners))


def _require_side(least: int, shape: tuple[int, ...], settings: ModelSettings) -> None:
    if min(shape[:2]) < least:
        raise InputError(
            f"model.encoder = {settings.encoder} needs images of at least {least} pixels a side."
        )
