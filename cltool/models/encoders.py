"""Encoders: each maps preprocessed samples to `width` features."""

from itertools import pairwise

import torch
from torch import Tensor, nn


def linear(inputs: int, outputs: int) -> nn.Linear:
    """A layer with Xavier weights and no initial bias, as in the UDIL paper."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class MLP(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.width = width if depth else inputs
        self.layers = nn.ModuleList(linear(*sizes) for sizes in pairwise([inputs] + [width] * depth))

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        for layer in self.layers:
            x = layer(x).relu_()
        return x


class ResNet18(nn.Module):
    width = 512

    def __init__(self, channels: int) -> None:
        from torchvision.models import resnet18  # takes seconds, which an MLP should not pay

        super().__init__()
        self.body = resnet18()
        self.body.fc = nn.Identity()
        if channels != 3:
            self.body.conv1 = nn.Conv2d(channels, 64, kernel_size=7, stride=2, padding=3, bias=False)
        self.body.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x.permute(0, 3, 1, 2))  # stored pixels are channels-last already
