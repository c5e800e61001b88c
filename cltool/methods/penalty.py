"""The quadratic penalty of EWC and its kin, which holds important weights near their old values."""

import torch
from torch import nn

from cltool.models.network import Network, padded


class Penalty(nn.Module):
    """strength · Σ importance · (θ - θ*)², where θ* are the weights with which the domain began."""

    def __init__(self, model: Network, strength: float) -> None:
        super().__init__()
        self.strength = strength
        self.importance = nn.ParameterList(map(torch.zeros_like, model.parameters())).requires_grad_(False)

    def begin(self, model: Network) -> None:
        self.weights = list(model.parameters())
        for importance, weight in zip(self.importance, self.weights, strict=True):
            if importance.shape != weight.shape:  # the head has gained classes
                importance.data = padded(importance.data, 0, len(weight))
        self.anchors = [weight.detach().clone() for weight in self.weights]
        self.active = self.strength > 0 and any(importance.any() for importance in self.importance)

    @torch.no_grad()
    def add_gradient(self) -> None:
        """Give each weight a new gradient with the penalty's added. The old tensor is left as it was."""
        if not self.active:
            return
        for weight, anchor, importance in zip(self.weights, self.anchors, self.importance, strict=True):
            if weight.grad is not None:
                drift = weight - anchor
                weight.grad = torch.addcmul(
                    weight.grad, importance, drift, value=2 * self.strength, out=drift
                )
