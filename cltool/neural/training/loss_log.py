"""The record of a domain's steps."""

from dataclasses import dataclass
from math import ceil, isfinite

import torch

from cltool.errors import RunError
from cltool.neural.methods.parts.samples import Domain

LOSS_READINGS = 20
"""How often in a domain the host waits for the device to look at the loss."""


@dataclass(frozen=True)
class DomainResult:
    """The time of a domain's steps (or of its fit), and the mean loss over each twentieth of them."""

    steps: int
    seconds: float
    losses: list[float]
    flops: int = 0
    """Of the steps, and of the method's work before and after them."""
    trainable_parameters: int = 0


class LossLog:
    """Steps add their loss to `total`, on the device."""

    def __init__(self, domain: Domain, device: torch.device) -> None:
        self.domain, self.stretch = domain, ceil(domain.steps / LOSS_READINGS)
        self.total, self.steps = torch.zeros((), device=device), 0
        self.means: list[float] = []

    def count_step(self) -> None:
        self.steps += 1
        if self.steps % self.stretch and self.steps < self.domain.steps:
            return
        self.means.append(self.total.item() / (self.steps % self.stretch or self.stretch))
        if not isfinite(self.means[-1]):
            raise diverged("The loss", self.domain, self.steps)
        self.total.zero_()


def diverged(what: str, domain: Domain, step: int) -> RunError:
    return RunError(
        f"{what} is not finite by step {step} of domain {domain.number + 1}. Saved domains are intact.\n"
        "Lower train.lr or the method's weights, and start again with --force or another --out."
    )
