"""The quadratic penalty of EWC and its kin, which holds important weights near their old values."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from cltool.neural.methods.base import Method, Pass, S, Setup
from cltool.neural.methods.parts.optimizers import Optimizer
from cltool.neural.methods.parts.samples import Domain
from cltool.neural.networks.network import Network, padded


class PerWeight(nn.ParameterList):
    """State with a number for each weight of a model."""

    def __init__(self, model: Network) -> None:
        super().__init__(map(torch.zeros_like, model.parameters()))
        self.requires_grad_(False)

    def follow(self, model: Network) -> None:
        """The head may have gained classes."""
        for tensor, weight in zip(self, model.parameters(), strict=True):
            if tensor.shape != weight.shape:
                tensor.data = padded(tensor.data, 0, len(weight))


class Penalty(nn.Module):
    """strength · Σ importance · (θ - θ*)², where θ* are the weights with which the domain began."""

    def __init__(self, model: Network, strength: float) -> None:
        super().__init__()
        self.strength, self.importance = strength, PerWeight(model)

    def begin(self, model: Network) -> None:
        self.importance.follow(model)
        self.weights = list(model.parameters())
        self.anchors = [weight.detach().clone() for weight in self.weights]
        self.active = self.strength > 0 and any(importance.any() for importance in self.importance)

    def terms(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        return zip(self.weights, self.anchors, self.importance, strict=True)

    @torch.no_grad()
    def value(self) -> Tensor | float:
        terms = self.terms() if self.active else ()
        return self.strength * sum(
            (importance * (weight - anchor).square()).sum() for weight, anchor, importance in terms
        )

    @torch.no_grad()
    def add_gradient(self) -> None:
        """Give each weight a new gradient with the penalty's added. The old tensor is left as it was."""
        for weight, anchor, importance in self.terms() if self.active else ():
            if weight.grad is not None:
                drift = weight - anchor
                weight.grad = torch.addcmul(
                    weight.grad, importance, drift, value=2 * self.strength, out=drift
                )


class PenaltyMethod(Method[S]):
    """The base of the methods that differ in how they find the penalty's importance."""

    def __init__(self, setup: Setup[S], strength: float) -> None:
        super().__init__(setup)
        self.penalty = Penalty(self.model, strength)

    def begin(self, domain: Domain) -> None:
        self.penalty.begin(self.model)

    def update(self, step: Pass, optimizer: Optimizer) -> None:
        self.penalty.add_gradient()
        optimizer.step()

    def added_loss(self) -> Tensor | float:
        return self.penalty.value()
