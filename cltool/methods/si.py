"""Synaptic intelligence (Zenke et al., ICML 2017)."""

import torch

from cltool.methods.base import Method, Pass, Setup
from cltool.methods.optimizers import Optimizer
from cltool.methods.penalty import Penalty
from cltool.methods.samples import Domain
from cltool.methods.settings import SiSettings


class Si(Method[SiSettings]):
    """L = CE(B) + c Σ Ω (θ - θ*)², where Ω grows with each weight's part ω in lowering CE."""

    def __init__(self, setup: Setup[SiSettings]) -> None:
        super().__init__(setup)
        self.penalty = Penalty(self.model, self.settings.strength)

    def begin(self, domain: Domain) -> None:
        self.penalty.begin(self.model)
        self.paths = [torch.zeros_like(weight) for weight in self.penalty.weights]

    @torch.no_grad()
    def update(self, step: Pass, optimizer: Optimizer) -> None:
        weights = self.penalty.weights
        before = [(weight.grad, weight.clone()) for weight in weights]  # the gradient of CE alone
        self.penalty.add_gradient()
        optimizer.step()
        for path, weight, (gradient, old) in zip(self.paths, weights, before, strict=True):
            if gradient is not None:
                path.addcmul_(gradient, old.sub_(weight))

    @torch.no_grad()
    def end(self, domain: Domain) -> None:
        penalty = self.penalty
        for importance, path, weight, anchor in zip(
            penalty.importance, self.paths, penalty.weights, penalty.anchors, strict=True
        ):
            # A negative importance would reward drift.
            importance.add_(path / ((weight - anchor).square() + self.settings.damping)).clamp_(min=0)
