"""Online elastic weight consolidation (Schwarz et al., ICML 2018)."""

from cltool.config.methods import OewcSettings
from cltool.neural.methods.base import Setup
from cltool.neural.methods.parts.fisher import diagonal_fisher
from cltool.neural.methods.parts.penalty import PenaltyMethod
from cltool.neural.methods.parts.samples import Domain


class Oewc(PenaltyMethod[OewcSettings]):
    """L = CE(B) + λ Σ F (θ - θ*)², and after each domain F ← γ F + its Fisher diagonal."""

    def __init__(self, setup: Setup[OewcSettings]) -> None:
        super().__init__(setup, setup.settings.strength)

    def end(self, domain: Domain) -> None:
        samples = domain.samples.shuffled(self.settings.fisher_samples)
        fisher = diagonal_fisher(self.model, samples, self.settings.fisher)
        for importance, new in zip(self.penalty.importance, fisher, strict=True):
            importance.mul_(self.settings.decay).add_(new)
