"""Random changes to images of (rows, height, width, channels), drawn for each one on its device."""

from math import log, pi, sqrt

import torch
from torch import Tensor
from torch.nn import functional as F

WIDEST_CROP = 4 / 3
JITTER, HUE_TURN = 0.4, 0.1


def flipped(images: Tensor) -> Tensor:
    return _with_chance(0.5, images.flip(2), images)


def moved(images: Tensor, shift: float) -> Tensor:
    """Each one moved by up to `shift` pixels on each axis, and stretched so that its edges move as far."""

    def positions(side: int) -> Tensor:
        stretch, offset = (2 * torch.rand(2, len(images), 1, device=images.device) - 1) * (2 * shift / side)
        return (1 + stretch) * _centres(side, images) + offset

    return _resampled(images, positions(images.shape[2]), positions(images.shape[1]))


def padded_crop(images: Tensor, padding: int) -> Tensor:
    """A window of the image's own size, anywhere within a black border of `padding` pixels."""

    def positions(side: int) -> Tensor:
        shift = torch.randint(-padding, padding + 1, (len(images), 1), device=images.device)
        return _centres(side, images) + 2 * shift / side

    return _resampled(images, positions(images.shape[2]), positions(images.shape[1]), "nearest", "zeros")


def resized_crop(images: Tensor, least_area: float) -> Tensor:
    """A part with at least that share of the area and sides of up to 4 : 3, enlarged to the whole."""
    area, shape, left, top = torch.rand(4, len(images), 1, device=images.device)
    side = (least_area + (1 - least_area) * area).sqrt()
    stretch = ((shape - 0.5) * log(WIDEST_CROP)).exp().clamp(side, 1 / side)

    def positions(pixels: int, share: Tensor, place: Tensor) -> Tensor:
        return share * _centres(pixels, images) + (1 - share) * (2 * place - 1)

    height, width = images.shape[1:3]
    return _resampled(images, positions(width, side * stretch, left), positions(height, side / stretch, top))


def recoloured(images: Tensor) -> Tensor:
    """Four in five change in brightness, contrast, saturation and hue. One in five then turns grey."""
    brightness, contrast, saturation, hue = 2 * torch.rand(4, len(images), 1, 1, 1, device=images.device) - 1
    x = (images * (1 + JITTER * brightness)).clamp_(0, 255)
    x = _grey(x).mean((1, 2), keepdim=True).lerp(x, 1 + JITTER * contrast).clamp_(0, 255)
    x = _grey(x).lerp(x, 1 + JITTER * saturation).clamp_(0, 255)
    angle = 2 * pi * HUE_TURN * hue  # about the axis of greys
    x = x.mean(3, keepdim=True).lerp(x, angle.cos()) + angle.sin() / sqrt(3) * (x.roll(1, 3) - x.roll(-1, 3))
    x = _with_chance(0.8, x.clamp_(0, 255), images)
    return _with_chance(0.2, _grey(x), x)


def _with_chance(chance: float, changed: Tensor, images: Tensor) -> Tensor:
    return torch.where(torch.rand(len(images), 1, 1, 1, device=images.device) < chance, changed, images)


def _grey(images: Tensor) -> Tensor:
    if images.shape[3] != 3:
        return images.mean(3, keepdim=True)
    red, green, blue = images.split(1, 3)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _centres(side: int, images: Tensor) -> Tensor:
    """Of the pixels along a side that runs from -1 to 1."""
    return (2 * torch.arange(side, device=images.device) + 1) / side - 1


def _resampled(
    images: Tensor, across: Tensor, down: Tensor, mode: str = "bilinear", outside: str = "border"
) -> Tensor:
    grid = torch.stack(torch.broadcast_tensors(across[:, None], down[..., None]), -1)
    planes = images.float().permute(0, 3, 1, 2)
    return F.grid_sample(planes, grid, mode, outside, align_corners=False).permute(0, 2, 3, 1)
