"""k-means, with no cluster so small that it would give its samples away."""

import torch
from torch import Tensor
from torch.nn import functional as F

KMEANS_ROUNDS = 15


def clusters(z: Tensor, most: int, least_rows: int) -> list[Tensor]:
    """Masks of the rows, by k-means. The smallest cluster is shared out until none is too small."""
    centres = z[torch.randperm(len(z), device=z.device)[:most]]
    while len(centres):
        for _ in range(KMEANS_ROUNDS):
            members = F.one_hot(torch.cdist(z, centres).argmin(1), len(centres)).T.float()
            counts = members.sum(1)
            centres = members @ z / counts.clamp(min=1)[:, None]
        if counts.min() >= least_rows:
            return list(members.bool())
        centres = centres[counts.argsort(stable=True)[1:]]
    return []
