"""k-means, with no cluster so small that it would give its samples away."""

import torch
from torch import Tensor
from torch.nn import functional as F

KMEANS_ROUNDS = 15


def clusters(
    z: Tensor, most: int, least_rows: int, people: Tensor | None = None, least_people: int = 0
) -> list[Tensor]:
    """Return masks. The smallest cluster is shared out until none has too few rows or `people`."""
    centres = z[torch.randperm(len(z), device=z.device)[:most]]
    while len(centres):
        for _ in range(KMEANS_ROUNDS):
            members = F.one_hot(torch.cdist(z, centres).argmin(1), len(centres)).T.float()
            counts = members.sum(1)
            centres = members @ z / counts.clamp(min=1)[:, None]
        if people is not None:
            counts = counts * counts.new_tensor(
                [len(people[own].unique()) >= least_people for own in members.bool()]
            )
        if counts.min() >= least_rows:
            return list(members.bool())
        centres = centres[counts.argsort(stable=True)[1:]]
    return []
