"""Random changes to images, drawn on their device."""

import torch
from torch import Tensor
from torch.nn import functional as F


def flipped(images: Tensor) -> Tensor:
    mirrored = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
    return torch.where(mirrored, images.flip(2), images)


def moved(images: Tensor, shift: float) -> Tensor:
    """Each one moved by up to `shift` pixels on each axis, and stretched so that its edges move as far."""

    def positions(side: int) -> Tensor:
        centres = (2 * torch.arange(side, device=images.device) + 1) / side - 1
        stretch, offset = (2 * torch.rand(2, len(images), 1, device=images.device) - 1) * (2 * shift / side)
        return (1 + stretch) * centres + offset

    across, down = positions(images.shape[2])[:, None], positions(images.shape[1])[..., None]
    grid = torch.stack(torch.broadcast_tensors(across, down), -1)
    planes = images.float().permute(0, 3, 1, 2)
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False).permute(0, 2, 3, 1)
