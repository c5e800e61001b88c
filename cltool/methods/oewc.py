"""Online elastic weight consolidation (Schwarz et al., ICML 2018)."""

import torch

from cltool.methods.base import Method, Pass, Setup
from cltool.methods.fisher import diagonal_fisher
from cltool.methods.optimizers import Optimizer
from cltool.methods.penalty import Penalty
from cltool.methods.samples import Domain
from cltool.methods.settings import OewcSettings


class Oewc(Method[OewcSettings]):
    """L = CE(B) + λ Σ F (θ - θ*)², and after each domain F ← γ F + its Fisher diagonal."""

    def __init__(self, setup: Setup[OewcSettings]) -> None:
        super().__init__(setup)
        self.penalty = Penalty(self.model, self.settings.strength)

    def begin(self, domain: Domain) -> None:
        self.penalty.begin(self.model)

    def update(self, step: Pass, optimizer: Optimizer) -> None:
        self.penalty.add_gradient()
        optimizer.step()

    def end(self, domain: Domain) -> None:
        rows = torch.randperm(len(domain.samples), device=domain.samples.y.device)
        samples = domain.samples.take(rows[: self.settings.fisher_samples])
        fisher = diagonal_fisher(self.model, samples, self.settings.fisher)
        for importance, new in zip(self.penalty.importance, fisher, strict=True):
            importance.mul_(self.settings.decay).add_(new)
