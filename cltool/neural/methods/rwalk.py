"""Riemannian walk (Chaudhry et al., ECCV 2018), in the form of CoSCL's code."""

import torch

from cltool.config.methods import RwalkSettings
from cltool.neural.methods.base import Pass, Setup
from cltool.neural.methods.parts.optimizers import Optimizer
from cltool.neural.methods.parts.penalty import PenaltyMethod, PerWeight
from cltool.neural.methods.parts.samples import Domain


class Rwalk(PenaltyMethod[RwalkSettings]):
    """L = CE(B) + λ Σ (F + S) (θ - θ*)², with F and S as they were when the domain began.

    F is a running mean of squared gradients. S adds up each step's gain in loss over its length under F.
    """

    objectives, adopts = ("classes", "representations"), False

    def __init__(self, setup: Setup[RwalkSettings]) -> None:
        super().__init__(setup, setup.settings.strength)
        self.fisher, self.score = PerWeight(self.model), PerWeight(self.model)

    def add_classes(self, classes: int) -> None:
        self.fisher.follow(self.model)
        self.score.follow(self.model)

    @torch.no_grad()
    def update(self, step: Pass, optimizer: Optimizer) -> None:
        weights = self.penalty.weights
        self.penalty.add_gradient()
        before = [(weight.grad, weight.clone()) for weight in weights]
        optimizer.step()
        for fisher, score, weight, (gradient, old) in zip(
            self.fisher, self.score, weights, before, strict=True
        ):
            if gradient is not None:
                fisher.mul_(1 - self.settings.rate).addcmul_(gradient, gradient, value=self.settings.rate)
                back = old.sub_(weight)
                length = back.square().mul_(fisher).add_(2 * self.settings.damping)
                score.addcdiv_(back.mul_(gradient), length, value=2)

    def end(self, domain: Domain) -> None:
        for importance, fisher, score in zip(self.penalty.importance, self.fisher, self.score, strict=True):
            torch.add(fisher, score.div_(2), out=importance)
