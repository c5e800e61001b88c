"""UDIL with two better estimates of its α term, the disagreement with H on old domains."""

import logging
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cltool.methods.base import Pass, Setup
from cltool.methods.optimizers import Optimizer
from cltool.methods.rehearsal import PerDomainRehearsal
from cltool.methods.samples import Domain, Samples
from cltool.methods.settings import UdilPlusSettings
from cltool.methods.teacher import Teacher
from cltool.methods.udil.anchor import Anchor
from cltool.methods.udil.views import Views
from cltool.streams.names import some

log = logging.getLogger(__name__)


class UdilPlus(PerDomainRehearsal[UdilPlusSettings]):
    """√t L = CE(B) + (t - 1) [w_kd MSE(V, H's logits) + w_ce CE(V) + κ anchor], on views V of the memory.

    The √t keeps one learning rate right for SGD as the old domains' weight grows. Adam does not notice it.
    """

    def __init__(self, setup: Setup[UdilPlusSettings]) -> None:
        super().__init__(setup)
        self.anchor = Anchor(self.model, self.settings.anchor_width) if self.settings.anchor else None

    def begin(self, domain: Domain) -> None:
        self.new_weight = (domain.number + 1) ** -0.5
        self.old_weight = domain.number * self.new_weight
        self.views = Views(self.memory, self.model, self.settings) if len(self.memory) else None
        self.teacher = Teacher(self.model)
        if self.anchor:
            self.anchor.begin(domain.number, self.old_weight * self.settings.anchor)
            if self.anchor.too_wide and not domain.number:
                log.warning(
                    "Layers wider than method.anchor_width = %d go without the curvature anchor: %s.",
                    self.settings.anchor_width,
                    some(self.anchor.too_wide),
                )

    def replay(self) -> Samples | None:
        return self.views.draw() if self.views else None

    def loss(self, step: Pass) -> Tensor:
        current, viewed = step.split(step.out.logits)
        loss = self.new_weight * F.cross_entropy(current, step.batch.y)
        if not step.replay:
            return loss
        old = self.settings.distillation * F.mse_loss(
            viewed, self.teacher.model(step.split(step.x)[1]).logits
        )
        if self.settings.labels:
            old = old + self.settings.labels * F.cross_entropy(viewed, step.replay.y)
        return loss + self.old_weight * old

    def update(self, step: Pass, optimizer: Optimizer) -> None:
        if self.anchor:
            self.anchor.add_gradient()
        optimizer.step()

    def end(self, domain: Domain) -> None:
        super().end(domain)
        if self.anchor:
            rows = torch.randperm(len(domain.samples), device=domain.samples.y.device)
            self.anchor.absorb(self.model, domain.samples.take(rows[: self.settings.anchor_samples]).x)

    def details(self) -> dict[str, Any]:
        return {"layers_without_anchor": self.anchor.too_wide} if self.anchor else {}
