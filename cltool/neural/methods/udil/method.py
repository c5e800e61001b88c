"""UDIL's step: three losses from one encoder pass, each lowered by its own parameters."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from cltool.config.methods import UdilTermsSettings
from cltool.neural.methods.base import Pass, Setup
from cltool.neural.methods.parts.optimizers import Adam, Optimizer
from cltool.neural.methods.parts.rehearsal import PerDomainRehearsal
from cltool.neural.methods.parts.samples import Domain, Samples
from cltool.neural.methods.parts.teacher import Teacher
from cltool.neural.methods.udil.bound import Bound
from cltool.neural.methods.udil.contrastive import contrastive_loss
from cltool.neural.methods.udil.discriminator import Discriminator
from cltool.neural.methods.udil.fixed import fixed_coefficients

U = TypeVar("U", bound=UdilTermsSettings)


class Losses(NamedTuple):
    model: Tensor
    discriminator: Tensor
    bound: Tensor


@dataclass(frozen=True)
class Past:
    """What stands for the old domains while a new one is learned."""

    teacher: Teacher
    bound: Bound
    discriminator: Discriminator
    coefficient_optimizer: Adam
    discriminator_optimizer: Adam


class Udil(PerDomainRehearsal[U]):
    """`loss` is the model's, as in any method. It leaves the other two losses in `computed`, for `step`."""

    settings_of = "udil"
    """A subclass from a plugin takes this method's settings, and its values in the presets."""

    def __init__(self, setup: Setup[U]) -> None:
        super().__init__(setup)
        has_terms = self.settings.coefficients != "off"
        self.discriminator = Discriminator(self.model.encoder.width, self.settings) if has_terms else None
        self.past: Past | None = None
        self.computed: Losses | None = None

    @property
    def replayed_rows(self) -> int:
        return self.memory.batch_size

    def begin(self, domain: Domain) -> None:
        self.past = None
        replayed = self.replayed_rows
        self.row_weights = torch.ones(domain.batch_size + replayed, device=self.memory.y.device)
        self.batch_domain = torch.full_like(domain.samples.index[:1], domain.number).expand(domain.batch_size)
        if not replayed:
            return
        # In the contrastive loss, the whole batch weighs as much as one domain's part of the replay.
        chunk = max(1, replayed // (domain.number + 1))
        self.row_weights[: domain.batch_size] = min(1, chunk / domain.batch_size)
        if self.discriminator:
            bound = Bound(self.memory, len(domain.samples), self.settings.complexity, replayed)
            adaptive = self.settings.coefficients == "adaptive"
            if not adaptive:
                bound.set(fixed_coefficients(self.settings.coefficients, domain.number + 1))
            self.past = Past(
                self.previous_model(domain),
                bound,
                self.discriminator,
                Adam([bound.logits], self.settings.coefficient_lr if adaptive else 0),
                self.discriminator.begin(domain.number + 1),
            )

    def step(self, batch: Samples, optimizer: Optimizer) -> Tensor:
        if not (past := self.past):
            return super().step(batch, optimizer)
        step = self.run_with_replay(batch)
        model_loss = self.loss(step) + step.aux
        losses, self.computed = self.computed or self.losses(step, past), None
        of_discriminator = past.discriminator_optimizer.parameters
        losses.discriminator.backward(inputs=of_discriminator, retain_graph=True)
        others = {parameter for parameter in self.parameters() if parameter.requires_grad} - set(
            of_discriminator
        )
        torch.autograd.backward([model_loss, losses.bound], inputs=[*others, past.bound.logits])
        self.update(step, optimizer)
        past.discriminator_optimizer.step()
        past.coefficient_optimizer.step()
        return model_loss.detach()

    def loss(self, step: Pass) -> Tensor:
        if not self.past:
            return self.objective.loss(step.split(step.out.logits)[0], step.batch.y) + self._contrast(step)
        self.computed = self.losses(step, self.past)
        return self.computed.model

    def losses(self, step: Pass, past: Past) -> Losses:
        assert step.replay
        settings, slots = self.settings, step.replay.index
        coefficients, shares = past.bound.coefficients(), past.bound.shares(slots)
        teacher_logits, teacher_features = past.teacher(step)
        domain_logits = past.discriminator(step.out.features)

        # Every Σ_i coefficient_i · (mean over M_i) becomes one weighted sum over the replayed rows.
        alpha, beta, gamma = coefficients.detach() @ shares.T
        beta_sum = coefficients.detach()[1].sum()

        # V_l (eq. 14)
        log_p = step.out.logits.log_softmax(1)
        ce, replay_ce = step.split(F.nll_loss(log_p, step.y, reduction="none"))
        kd, replay_kd = step.split(-(teacher_logits.softmax(1) * log_p).sum(1))
        kd = kd.mean()
        kd_weight = beta_sum if settings.kd_threshold is None else beta_sum * (kd < settings.kd_threshold)
        model = ce.mean() + kd_weight * kd + gamma @ replay_ce + alpha @ replay_kd

        # V_d (eq. 16)
        weights = torch.cat([(beta_sum / len(step.batch)).expand(len(step.batch)), beta])
        if settings.normalise_beta:
            weights = weights / beta_sum.clamp(min=1e-12)
        log_d = domain_logits.log_softmax(1)
        domains = torch.cat([self.batch_domain[: len(step.batch)], self.memory.domain[slots]])
        discriminator = weights @ F.nll_loss(log_d, domains, reduction="none")

        if settings.adversarial:
            opposed = discriminator
            if settings.confidence_target:
                opposed = weights @ F.nll_loss(log_d, log_d.argmax(1), reduction="none")
            model = model - settings.adversarial * opposed
        if settings.feature_anchor:
            drift = F.mse_loss(step.out.features[len(step.batch) :], teacher_features, reduction="sum")
            model = model + settings.feature_anchor / len(slots) * drift

        costs = past.bound.costs(step, shares, teacher_logits, domain_logits)
        return Losses(model + self._contrast(step), discriminator, past.bound.value(coefficients, costs))

    def _contrast(self, step: Pass) -> Tensor | float:
        weight = self.settings.contrastive
        lacking = len(self.batch_domain) - len(step.batch)  # an exact epoch's last batch is short
        return weight and weight * contrastive_loss(step.out.features, step.y, self.row_weights[lacking:])

    def details(self) -> dict[str, Any]:
        if not self.past:
            return {}
        alpha, beta, gamma = self.past.bound.coefficients().tolist()
        old_domains = (self.past.bound.domains + 1).tolist()
        return {"coefficients": {"old_domains": old_domains, "alpha": alpha, "beta": beta, "gamma": gamma}}
