"""Encoders: each maps preprocessed samples to `width` features."""

from itertools import pairwise
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.errors import InputError
from cltool.models.encoders.learners import Cnn, GroupedMLP, WideResNet, matched_width
from cltool.models.encoders.pretrained import Backbone
from cltool.models.settings import PLUGIN_ENCODERS, ModelSettings


def encoder_for(settings: ModelSettings, shape: tuple[int, ...], classes: int) -> Any:
    """A module with the number of its features in `width`."""
    if settings.encoder in PLUGIN_ENCODERS:
        return PLUGIN_ENCODERS[settings.encoder](shape, settings)
    if settings.pretrained and not settings.frozen:
        return Backbone(settings, shape)
    if not settings.is_mlp and len(shape) != 3:
        raise InputError(
            f"model.encoder = {settings.encoder} needs a stream of images. Set model.encoder=mlp."
        )
    if settings.encoder == "resnet18":
        return ResNet18(shape[2])

    def build(width: int, learners: int) -> nn.Module:
        if not settings.is_mlp:
            return (Cnn if settings.encoder == "cnn" else WideResNet)(shape, width, learners)
        if learners == 1:
            return MLP(prod(shape), width, settings.depth, settings.leak)
        return GroupedMLP(prod(shape), width, settings.depth, learners, settings.leak)

    width, learners = settings.width if settings.is_mlp else settings.channels, settings.learners
    chosen = settings.learner_width if learners > 1 else None
    return build(chosen or matched_width(build, width, learners, classes), learners)


def linear(inputs: int, outputs: int) -> nn.Linear:
    """A layer with Xavier weights and no initial bias, as in the UDIL paper."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class MLP(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int, leak: float = 0) -> None:
        super().__init__()
        self.width, self.leak = width if depth else inputs, leak
        self.layers = nn.ModuleList(linear(*sizes) for sizes in pairwise([inputs] + [width] * depth))

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        for layer in self.layers:
            x = F.leaky_relu_(layer(x), self.leak)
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
