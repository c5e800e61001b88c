"""What makes CoSCL's learners work together: a gate for each task and feature, and a loss for disagreeing."""

import torch
from torch import Tensor, nn


class TaskGates(nn.Module):
    """At a `scale` of 100 each task starts with, and mostly keeps, a random half of a learner's features."""

    def __init__(self, tasks: int, learners: int, width: int, scale: float = 100) -> None:
        super().__init__()
        self.scale = scale
        self.weight = nn.Parameter(torch.randn(tasks, learners, width))

    def forward(self, parts: Tensor, task: Tensor) -> Tensor:
        return parts * (self.scale * self.weight).sigmoid().index_select(0, task).transpose(0, 1)


def cooperation_loss(logits: Tensor) -> Tensor:
    """For each row of (learners, rows, classes), Σ_k Σ_l KL(p_l ‖ p_k), where p_l takes no gradient."""
    log_p = logits.log_softmax(-1)
    p = log_p.detach().exp()
    return len(logits) * (p * log_p.detach() - p.mean(0) * log_p).sum((0, 2))
