"""Weights that a domain may not change."""

from collections.abc import Iterable

import torch
from torch import Tensor


class LockedWeights:
    """They are put back after each step. Unlike a masked gradient, that also undoes weight decay."""

    def __init__(self, flagged: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Takes parameters, each with flags that broadcast to its shape."""
        self.parts = [
            (weight, torch.empty_like(weight, dtype=torch.bool).copy_(flags), weight.detach().clone())
            for weight, flags in flagged
            if flags.any()
        ]

    @torch.no_grad()
    def restore(self) -> None:
        for weight, flags, values in self.parts:
            torch.where(flags, values, weight, out=weight)
