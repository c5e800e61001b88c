"""Learning without forgetting (Li and Hoiem, ECCV 2016), with one shared head."""

from torch import Tensor

from cltool.config.methods import LwfSettings
from cltool.neural.methods.base import Method, Pass
from cltool.neural.methods.parts.samples import Domain
from cltool.neural.methods.parts.teacher import Teacher


class Lwf(Method[LwfSettings]):
    """L = CE(B) + λ_t KD_τ(B)."""

    def begin(self, domain: Domain) -> None:
        self.weight = self.settings.strength * (
            domain.number if self.settings.grows else min(domain.number, 1)
        )
        self.teacher = Teacher(self.model, None if self.augment else domain) if self.weight else None

    def loss(self, step: Pass) -> Tensor:
        if not self.teacher:
            return super().loss(step)
        old_logits, _ = self.teacher(step)
        return super().loss(step) + self.weight * self.objective.distillation(
            step.out.logits, old_logits, self.settings.temperature
        )
