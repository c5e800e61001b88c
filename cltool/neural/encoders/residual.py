"""Residual networks for small images, as one learner or several."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from cltool.config.networks import ModelSettings
from cltool.neural.encoders.learners import by_learner

WRN_STEM, WRN_BLOCKS = 16, 4


class WideResNet(nn.Module):
    """WRN-28: three stages of four pre-activation blocks, of w, 2w and 4w channels. WRN-28-2 has w = 32."""

    needs_images = mixed_precision = True

    def __init__(self, shape: tuple[int, ...], settings: ModelSettings) -> None:
        super().__init__()
        channels, learners = settings.units, settings.learners
        self.width, self.learners = 4 * channels, learners
        self.body = nn.Sequential(nn.Conv2d(shape[2], learners * WRN_STEM, 3, padding=1, bias=False))
        for stage, (inputs, outputs) in enumerate(pairwise([WRN_STEM, channels, 2 * channels, self.width])):
            self.body.append(_PreActivated(inputs, outputs, 2 if stage else 1, learners))
            self.body.extend(_PreActivated(outputs, outputs, 1, learners) for _ in range(WRN_BLOCKS - 1))
        self.body.append(_activation(learners * self.width)).to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        return by_learner(self.body(x.permute(0, 3, 1, 2)).mean((2, 3)), self.learners)


class _PreActivated(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, learners: int) -> None:
        super().__init__()
        self.activation = _activation(learners * inputs)
        self.residual = nn.Sequential(
            _convolution(inputs, outputs, 3, stride, learners),
            _activation(learners * outputs),
            _convolution(outputs, outputs, 3, 1, learners),
        )
        keeps_shape = (inputs, stride) == (outputs, 1)
        self.shortcut = None if keeps_shape else _convolution(inputs, outputs, 1, stride, learners)

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activation(x)
        return self.residual(activated) + (self.shortcut(activated) if self.shortcut else x)


class CifarResNet(nn.Module):
    """ResNet-18 with a stem that keeps the resolution: four stages of two blocks, of n to 8n channels."""

    needs_images = mixed_precision = True

    def __init__(self, shape: tuple[int, ...], settings: ModelSettings) -> None:
        super().__init__()
        channels, learners = settings.units, settings.learners
        self.width, self.learners = 8 * channels, learners
        stem = nn.Conv2d(shape[2], learners * channels, 3, padding=1, bias=False)
        self.body = nn.Sequential(stem, _activation(learners * channels))
        for stage, (inputs, outputs) in enumerate(pairwise(channels * factor for factor in (1, 1, 2, 4, 8))):
            self.body.append(_Basic(inputs, outputs, 2 if stage else 1, learners))
            self.body.append(_Basic(outputs, outputs, 1, learners))
        self.body.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        return by_learner(self.body(x.permute(0, 3, 1, 2)).mean((2, 3)), self.learners)


class _Basic(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, learners: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            _convolution(inputs, outputs, 3, stride, learners),
            _activation(learners * outputs),
            _convolution(outputs, outputs, 3, 1, learners),
            nn.BatchNorm2d(learners * outputs),
        )
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.append(_convolution(inputs, outputs, 1, stride, learners))
            self.shortcut.append(nn.BatchNorm2d(learners * outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.residual(x).add_(self.shortcut(x)).relu_()


class _NarrowShortcut(nn.Conv2d):
    """A 1 x 1 convolution of stride 2. With few channels, torch's own backward pass can crash on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x[:, :, ::2, ::2])


def _convolution(inputs: int, outputs: int, size: int, stride: int, learners: int) -> nn.Conv2d:
    if (size, stride, learners) == (1, 2, 1) and inputs < 16:
        return _NarrowShortcut(inputs, outputs, 1, bias=False)
    return nn.Conv2d(
        learners * inputs, learners * outputs, size, stride, size // 2, groups=learners, bias=False
    )


def _activation(channels: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))
