"""UDIL, unified domain-incremental learning (Shi and Wang, NeurIPS 2023).

A step lowers three losses, each with its own parameters. The model lowers the prediction loss V_l and works
against a domain discriminator, the discriminator lowers its loss V_d, and the replay coefficients α, β and γ
lower V_01, a bound on the error over all domains. Equation numbers are those of the paper.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from cltool.config.methods import UdilSettings, UdilTermsSettings
from cltool.neural.methods.base import Pass, Setup
from cltool.neural.methods.parts.optimizers import Adam, Optimizer
from cltool.neural.methods.parts.rehearsal import PerDomainRehearsal
from cltool.neural.methods.parts.samples import Domain, Samples
from cltool.neural.methods.parts.teacher import Teacher
from cltool.neural.methods.udil.bound import Bound
from cltool.neural.methods.udil.contrastive import contrastive_loss
from cltool.neural.methods.udil.discriminator import Discriminator
from cltool.neural.methods.udil.fixed import fixed_coefficients
from cltool.neural.training.products import faster_products

U = TypeVar("U", bound=UdilTermsSettings)
MIN_BETA_SUM = 1e-12
"""A floor that prevents division by zero where fixed coefficients set every β to 0."""


class Losses(NamedTuple):
    """The losses of one step, each of which is lowered by the parameters that it is named after."""

    model: Tensor
    discriminator: Tensor
    bound: Tensor


@dataclass(frozen=True)
class OldDomains:
    """The previous model, the coefficients and the discriminator, as used while one new domain is learned."""

    teacher: Teacher
    bound: Bound
    discriminator: Discriminator
    coefficient_optimizer: Adam
    discriminator_optimizer: Adam


class Udil(PerDomainRehearsal[U]):
    """UDIL replays a memory and distils the previous model, with weights that adapt to each old domain.

    As in any method, `loss` returns the model's loss. It leaves its by-products in `computed` and
    `teacher_outputs`, so that `step` does not compute them again.
    """

    settings_of = "udil"
    """A subclass from a plugin takes this method's settings, and its values in the presets."""

    def __init__(self, setup: Setup[U]) -> None:
        super().__init__(setup)
        has_terms = self.settings.coefficients != "off"
        self.discriminator = Discriminator(self.model.encoder.width, self.settings) if has_terms else None
        self.two_updates = isinstance(self.settings, UdilSettings) and self.settings.two_updates
        self.bfloat16_products = setup.bfloat16_products
        self.past: OldDomains | None = None
        self.computed: Losses | None = None
        self.teacher_outputs: tuple[Tensor, Tensor] | None = None

    @property
    def replayed_rows(self) -> int:
        """The number of old samples that each step replays."""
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
            self.past = OldDomains(
                self.previous_model(domain),
                bound,
                self.discriminator,
                Adam([bound.logits], self.settings.coefficient_lr if adaptive else 0),
                self.discriminator.begin(domain.number + 1),
            )

    def step(self, batch: Samples, optimizer: Optimizer) -> Tensor:
        if not (past := self.past):
            return super().step(batch, optimizer)
        update_model = self._update_twice if self.two_updates else self._update_once
        model_loss = update_model(batch, past, optimizer)
        past.discriminator_optimizer.step()
        past.coefficient_optimizer.step()
        self.computed = self.teacher_outputs = None
        return model_loss.detach()

    def _products(self, in_bfloat16: bool = False) -> AbstractContextManager[object]:
        """Return a context that speeds up the step's matrix products."""
        rows = self.row_weights
        return faster_products(rows.device, len(rows), self.model.encoder.width, in_bfloat16)

    def _update_once(self, batch: Samples, past: OldDomains, optimizer: Optimizer) -> Tensor:
        """Update the model on the sum of its losses, and return that sum."""
        with self._products():
            step = self.run_with_replay(batch)
            model_loss = self.loss(step) + step.aux
            losses = self.computed or self.losses(step, past)
            self._backward(losses._replace(model=model_loss), past)
            self.update(step, optimizer)
        return model_loss

    def _update_twice(self, batch: Samples, past: OldDomains, optimizer: Optimizer) -> Tensor:
        """Update the model on its prediction loss, run it again, and update it on its alignment loss.

        Adam normalises each update, so this differs from one update on the sum, which is returned.
        """
        with self._products(self.bfloat16_products):
            step = self.run_with_replay(batch)
        # The feature anchor is a small difference between the teacher's features and those of the second
        # pass. Rounding to bfloat16 would swamp it, so both stay in float32.
        with self._products():
            self.teacher_outputs = past.teacher(step)
        with self._products(self.bfloat16_products):
            prediction_loss = self.loss(step) + step.aux
            prediction_loss.backward()
        self.update(step, optimizer)

        with self._products():
            step = replace(step, out=self.model(step.x, step.task))
        with self._products(self.bfloat16_products):
            losses = self._alignment_losses(step, past, *self.teacher_outputs)
            self._backward(losses, past)
        # The authors' torch 1.12 leaves the head a gradient of zero, so Adam's momentum moves it again.
        for parameter in optimizer.updated:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        optimizer.step()
        return prediction_loss + losses.model

    def _backward(self, losses: Losses, past: OldDomains) -> None:
        """Compute the gradient of each loss for its own parameters only."""
        of_discriminator = past.discriminator_optimizer.parameters
        losses.discriminator.backward(inputs=of_discriminator, retain_graph=True)
        trainable = {parameter for parameter in self.parameters() if parameter.requires_grad}
        others = [*(trainable - set(of_discriminator)), past.bound.logits]
        (losses.model + losses.bound).backward(inputs=others)

    def loss(self, step: Pass) -> Tensor:
        if not self.past:
            return self.objective.loss(step.split(step.out.logits)[0], step.batch.y) + self._contrast(step)
        if self.two_updates:
            teacher_logits, _ = self.teacher_outputs or self.past.teacher(step)
            return self._prediction_loss(step, self.past, teacher_logits) + self._contrast(step)
        self.computed = self.losses(step, self.past)
        return self.computed.model

    def losses(self, step: Pass, past: OldDomains) -> Losses:
        """Return all three losses from one pass of the model, with the model's terms summed."""
        teacher_logits, teacher_features = past.teacher(step)
        prediction_loss = self._prediction_loss(step, past, teacher_logits)
        losses = self._alignment_losses(step, past, teacher_logits, teacher_features)
        return losses._replace(model=prediction_loss + losses.model + self._contrast(step))

    def _prediction_loss(self, step: Pass, past: OldDomains, teacher_logits: Tensor) -> Tensor:
        """Return V_l (equation 14): cross-entropy and distillation on the new and the replayed samples."""
        assert step.replay
        coefficients = past.bound.coefficients().detach()
        # Every Σ_i coefficient_i · (mean over the memory of domain i) is one weighted sum over replayed rows.
        alpha, _, gamma = coefficients @ past.bound.shares(step.replay.index).T
        beta_sum = coefficients[1].sum()

        log_p = step.out.logits.log_softmax(1)
        ce, replay_ce = step.split(F.nll_loss(log_p, step.y, reduction="none"))
        kd, replay_kd = step.split(-(teacher_logits.softmax(1) * log_p).sum(1))
        kd = kd.mean()
        threshold = self.settings.kd_threshold
        kd_weight = beta_sum if threshold is None else beta_sum * (kd < threshold)
        return ce.mean() + kd_weight * kd + gamma @ replay_ce + alpha @ replay_kd

    def _alignment_losses(
        self, step: Pass, past: OldDomains, teacher_logits: Tensor, teacher_features: Tensor
    ) -> Losses:
        """Return the losses that need the discriminator: the encoder's, V_d (equation 16) and V_01 (15).

        The encoder's loss is the adversarial term plus the distance of the replayed samples' features from
        those of the previous model.
        """
        assert step.replay
        settings = self.settings
        slots = step.replay.index
        coefficients = past.bound.coefficients()
        shares = past.bound.shares(slots)
        _, beta, _ = coefficients.detach() @ shares.T
        beta_sum = coefficients.detach()[1].sum()

        weights = torch.cat([(beta_sum / len(step.batch)).expand(len(step.batch)), beta])
        if settings.normalise_beta:
            weights = weights / beta_sum.clamp(min=MIN_BETA_SUM)
        domain_logits = past.discriminator(step.out.features)
        log_d = domain_logits.log_softmax(1)
        domains = torch.cat([self.batch_domain[: len(step.batch)], self.memory.domain[slots]])
        discriminator = weights @ F.nll_loss(log_d, domains, reduction="none")

        encoder = torch.zeros_like(discriminator)
        if settings.adversarial:
            opposed = discriminator
            if settings.confidence_target:
                opposed = weights @ F.nll_loss(log_d, log_d.argmax(1), reduction="none")
            encoder = encoder - settings.adversarial * opposed
        if settings.feature_anchor:
            drift = F.mse_loss(step.out.features[len(step.batch) :], teacher_features, reduction="sum")
            encoder = encoder + settings.feature_anchor / len(slots) * drift

        costs = past.bound.costs(step, shares, teacher_logits, domain_logits)
        return Losses(encoder, discriminator, past.bound.value(coefficients, costs))

    def _contrast(self, step: Pass) -> Tensor | float:
        """Return the weighted supervised contrastive loss, or 0 if its weight is 0."""
        weight = self.settings.contrastive
        lacking = len(self.batch_domain) - len(step.batch)  # The last batch of an exact epoch is short.
        return weight and weight * contrastive_loss(step.out.features, step.y, self.row_weights[lacking:])

    def details(self) -> dict[str, Any]:
        if not self.past:
            return {}
        alpha, beta, gamma = self.past.bound.coefficients().tolist()
        old_domains = (self.past.bound.domains + 1).tolist()
        return {"coefficients": {"old_domains": old_domains, "alpha": alpha, "beta": beta, "gamma": gamma}}
