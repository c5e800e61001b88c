"""CLS-ER, replay with complementary learning systems (Arani et al., ICLR 2022)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from cltool.config.methods import ClserSettings
from cltool.neural.methods.base import Pass, Setup
from cltool.neural.methods.parts.average import MovingAverage
from cltool.neural.methods.parts.optimizers import Optimizer
from cltool.neural.methods.parts.rehearsal import Rehearsal
from cltool.neural.networks.network import Network


class Clser(Rehearsal[ClserSettings]):
    """L = CE(B ∪ R) + λ MSE(R, the logits of whichever average is more confident of each sample's label)."""

    def __init__(self, setup: Setup[ClserSettings]) -> None:
        super().__init__(setup)
        settings = self.settings
        self.plastic = MovingAverage(
            self.model, settings.plastic_decay, settings.plastic_chance, counts_start=True
        )
        self.stable = MovingAverage(
            self.model, settings.stable_decay, settings.stable_chance, counts_start=True
        )

    @property
    def deployed(self) -> Network:
        return self.stable.model

    def loss(self, step: Pass) -> Tensor:
        if not step.replay:
            return super().loss(step)
        stable, plastic = step.replayed_by(self.stable.model), step.replayed_by(self.plastic.model)
        prefers_stable = (stable.softmax(1) > plastic.softmax(1)).gather(1, step.replay.y[:, None])
        consistency = F.mse_loss(step.split(step.out.logits)[1], torch.where(prefers_stable, stable, plastic))
        return super().loss(step) + self.settings.consistency * consistency

    def update(self, step: Pass, optimizer: Optimizer) -> None:
        super().update(step, optimizer)
        self.plastic.update(self.model)
        self.stable.update(self.model)
