"""UDIL with two better estimates of its α term, the disagreement with H on old domains."""

import logging
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from cltool.methods.base import Pass, Setup
from cltool.methods.parts.herding import renew_by_herding
from cltool.methods.parts.memory import Memory
from cltool.methods.parts.optimizers import Optimizer
from cltool.methods.parts.samples import Domain, Samples
from cltool.methods.parts.teacher import Teacher
from cltool.methods.settings import UdilPlusSettings
from cltool.methods.udil.anchor import Anchor
from cltool.methods.udil.method import Losses, Past, Udil
from cltool.methods.udil.views import Views
from cltool.streams.names import some

log = logging.getLogger(__name__)


class UdilPlus(Udil[UdilPlusSettings]):
    """√t L = CE(B) + (t - 1) [w_kd MSE(V, H's logits) + w_ce CE(V) + κ anchor], on views V of the memory.

    The √t keeps one learning rate right for SGD as the old domains' weight grows. Adam does not notice it.
    """

    def __init__(self, setup: Setup[UdilPlusSettings]) -> None:
        super().__init__(setup)
        self.anchor = Anchor(self.model, self.settings.anchor_width) if self.settings.anchor else None

    @property
    def replayed_rows(self) -> int:
        return len(self.views or ())

    def begin(self, domain: Domain) -> None:
        self.new_weight = (domain.number + 1) ** -0.5
        self.old_weight = domain.number * self.new_weight
        self.views = Views(self.memory, self.model, self.settings) if len(self.memory) else None
        self.teacher = Teacher(self.model)
        super().begin(domain)
        if self.anchor:
            self.anchor.begin(domain.number, self.old_weight * self.settings.anchor)
            if self.anchor.too_wide and not domain.number:
                log.warning(
                    "Layers wider than method.anchor_width = %d go without the curvature anchor: %s.",
                    self.settings.anchor_width,
                    some(self.anchor.too_wide),
                )

    def previous_model(self, domain: Domain) -> Teacher:
        return self.teacher

    def replay(self) -> Samples | None:
        if not self.views:
            return None
        drawn = self.views.draw(times := self.settings.candidates)
        if times == 1:
            return drawn
        task = self.model.tasks_of(drawn.y)
        strays = (self.model.logits(drawn.x, task) - self.teacher.model.logits(drawn.x, task)).square().sum(1)
        rows = strays.view(times, -1).argmax(0) * len(self.views) + self.views.turns
        return Samples(drawn.x.index_select(0, rows), drawn.y[rows], drawn.index[rows])

    def loss(self, step: Pass) -> Tensor:
        return self.new_weight * super().loss(step) + self._on_views(step)

    def losses(self, step: Pass, past: Past) -> Losses:
        losses = super().losses(step, past)
        return losses._replace(model=self.new_weight * losses.model + self._on_views(step))

    def _on_views(self, step: Pass) -> Tensor | float:
        if not step.replay:
            return 0
        viewed, before = step.split(step.out.logits)[1], step.replayed_by(self.teacher.model)
        loss = self.settings.distillation * F.mse_loss(viewed, before)
        if self.settings.labels:
            loss = loss + self.settings.labels * F.cross_entropy(viewed, step.replay.y)
        return self.old_weight * loss

    def renew(self, memory: Memory, domain: Domain) -> None:
        if self.settings.herding:
            renew_by_herding(memory, domain, self.model)
        else:
            memory.renew(domain)

    def update(self, step: Pass, optimizer: Optimizer) -> None:
        if self.anchor:
            self.anchor.add_gradient()
        optimizer.step()

    def end(self, domain: Domain) -> None:
        super().end(domain)
        if self.anchor:
            self.anchor.absorb(self.model, domain.samples.shuffled(self.settings.anchor_samples))

    def details(self) -> dict[str, Any]:
        return super().details() | ({"layers_without_anchor": self.anchor.too_wide} if self.anchor else {})
