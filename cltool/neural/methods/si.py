"""Synaptic intelligence (Zenke et al., ICML 2017)."""

import torch

from cltool.config.methods import SiSettings
from cltool.neural.methods.base import Pass, Setup
from cltool.neural.methods.parts.optimizers import Optimizer
from cltool.neural.methods.parts.penalty import PenaltyMethod
from cltool.neural.methods.parts.samples import Domain


class Si(PenaltyMethod[SiSettings]):
    """L = CE(B) + c Σ Ω (θ - θ*)², where Ω grows with each weight's part ω in lowering CE."""

    objectives, adopts = ("classes", "representations"), False

    def __init__(self, setup: Setup[SiSettings]) -> None:
        super().__init__(setup, setup.settings.strength)

    def begin(self, domain: Domain) -> None:
        super().begin(domain)
        self.paths = [torch.zeros_like(weight) for weight in self.penalty.weights]

    @torch.no_grad()
    def update(self, step: Pass, optimizer: Optimizer) -> None:
        weights = self.penalty.weights
        before = [(weight.grad, weight.clone()) for weight in weights]  # the gradient of CE alone
        super().update(step, optimizer)
        for path, weight, (gradient, old) in zip(self.paths, weights, before, strict=True):
            if gradient is not None:
                path.addcmul_(gradient, old.sub_(weight))

    @torch.no_grad()
    def end(self, domain: Domain) -> None:
        for path, (weight, anchor, importance) in zip(self.paths, self.penalty.terms(), strict=True):
            # A negative importance would reward drift.
            importance.add_(path / ((weight - anchor).square() + self.settings.damping)).clamp_(min=0)
