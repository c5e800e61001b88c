"""udil-plus, our extension of UDIL that distils the previous model on far more than the stored samples.

UDIL measures the disagreement with the previous model on an old domain from its few stored samples.
udil-plus measures it on augmented copies of those (views), on synthetic samples from Gaussian mixtures (draws
from sketches), and by a curvature penalty (the anchor).
"""

import logging
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from cltool.config.methods import UdilPlusSettings
from cltool.data.names import some
from cltool.errors import InputError
from cltool.neural.methods.base import CLASSES_AND_NUMBERS, Method, Pass, Setup
from cltool.neural.methods.parts.herding import renew_by_herding
from cltool.neural.methods.parts.memory import Memory
from cltool.neural.methods.parts.optimizers import Optimizer
from cltool.neural.methods.parts.samples import Domain, Samples
from cltool.neural.methods.parts.teacher import Teacher
from cltool.neural.methods.udil.adapted import AdaptedUdilPlus
from cltool.neural.methods.udil.anchor import Anchor
from cltool.neural.methods.udil.draws import Draws
from cltool.neural.methods.udil.method import Udil
from cltool.neural.methods.udil.sketches import sketches_for
from cltool.neural.methods.udil.subspace import FlatRows
from cltool.neural.methods.udil.views import Views

log = logging.getLogger(__name__)


class UdilPlus(Udil[UdilPlusSettings]):
    """Learn a domain while distilling the previous model H on augmented and synthetic old samples V.

    In domain t, with the batch B, the loss L is given by

        √t L = CE(B) + (t - 1) [w_kd MSE(logits on V, H's logits on V) + w_ce CE(V) + κ anchor]

    The factor √t keeps one learning rate right for SGD as the old domains' weight grows. It does not affect
    Adam.
    """

    settings_of = "udil-plus"
    objectives = CLASSES_AND_NUMBERS

    @classmethod
    def of(cls, setup: Setup[UdilPlusSettings]) -> Method[Any]:
        return AdaptedUdilPlus(setup) if cls is UdilPlus and AdaptedUdilPlus.suits(setup) else cls(setup)

    def __init__(self, setup: Setup[UdilPlusSettings]) -> None:
        super().__init__(setup)
        if self.objective.kind != "classes" and (self.discriminator or self.settings.contrastive):
            raise InputError(
                "method.coefficients and method.contrastive are about classes, not a numeric target. "
                "Leave both out."
            )
        self.anchor = Anchor(self.model, self.settings.anchor_width) if self.settings.anchor else None
        self.sketches = sketches_for(setup)

    @property
    def replayed_rows(self) -> int:
        return len(self.views or ()) + len(self.draws or ())

    def begin(self, domain: Domain) -> None:
        self.new_weight = (domain.number + 1) ** -0.5
        self.old_weight = domain.number * self.new_weight
        self.views = Views(self.memory, self.model, self.settings) if len(self.memory) else None
        self.subspace = self.draws = None
        if self.sketches is not None:
            flat_rows = FlatRows(self.model, self.settings, self.memory.y.device)
            self.subspace = self.sketches.subspace_for(domain, flat_rows)
            if self.sketches:
                self.draws = Draws(self.sketches, flat_rows, self.memory.has_tasks, domain.class_weights)
        self.teacher = Teacher(self.model)
        super().begin(domain)
        if self.anchor:
            self.anchor.begin(domain.number, self.old_weight * self.settings.anchor)
            if self.anchor.too_wide and not domain.number:
                log.warning(
                    "Layers wider than method.anchor_width = %d go without the curvature anchor, the penalty "
                    "that protects old domains: %s.",
                    self.settings.anchor_width,
                    some(self.anchor.too_wide),
                )

    def previous_model(self, domain: Domain) -> Teacher:
        return self.teacher

    def replay(self, batch: Samples | None = None) -> Samples | None:
        viewed = self._hardest(self.views) if self.views else None
        drawn = self.draws.draw() if self.draws else None
        return Samples.joined([viewed, drawn], drawn.y.device) if viewed and drawn else viewed or drawn

    def _hardest(self, views: Views) -> Samples:
        """Draw several candidates for each view, and keep the one on which the two models disagree most."""
        times = self.settings.candidates
        drawn = views.draw(times)
        if times == 1:
            return drawn
        now, before = (model.logits(drawn.x, drawn.task) for model in (self.model, self.teacher.model))
        worst = (now - before).square().sum(1).view(times, -1).argmax(0)
        return drawn.take(worst * len(views) + views.positions)

    def run_model(self, batch: Samples, replay: Samples | None) -> Pass:
        return super().run_model(self.subspace.projected(batch) if self.subspace else batch, replay)

    def loss(self, step: Pass) -> Tensor:
        return self.new_weight * super().loss(step) + self._on_views(step)

    def _on_views(self, step: Pass) -> Tensor | float:
        """Return the distillation and label losses on the replayed views and synthetic samples."""
        if not step.replay:
            return 0
        viewed = step.split(step.out.logits)[1]
        before = step.replayed_by(self.teacher.model)
        loss = self.settings.distillation * self.objective.output_weight * F.mse_loss(viewed, before)
        if self.settings.labels:
            loss = loss + self.settings.labels * self.objective.loss(viewed, step.replay.y)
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
        if self.sketches is not None and self.subspace:
            self.sketches.add(domain, self.subspace)

    def forget(self, domain: int, is_of_domain: Callable[[Tensor], Tensor]) -> None:
        super().forget(domain, is_of_domain)
        if self.sketches:
            self.sketches.forget(domain)

    def details(self) -> dict[str, Any]:
        return super().details() | ({"layers_without_anchor": self.anchor.too_wide} if self.anchor else {})
