"""Task-incremental streams: each domain has classes of its own, and is known at test time."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

RULED_OUT = -1e4
"""The logit of another task's class. It is finite, so that losses on differences of logits see 0 there."""


class Tasks(nn.Module):
    """A task's head is the rows of the one head that belong to its classes."""

    owner: Tensor

    def __init__(self, tasks: Sequence[Sequence[int]], classes: int) -> None:
        super().__init__()
        self.register_buffer("owner", torch.full([classes], -1), persistent=False)
        for number, labels in enumerate(tasks):
            self.owner[list(labels)] = number

    def forward(self, logits: Tensor, task: Tensor) -> Tensor:
        return logits.masked_fill(self.owner != task[:, None], RULED_OUT)
