"""The authors' supervised contrastive loss, on squared distances between unnormalised features."""

from typing import Any

import torch
from torch import Tensor

TEMPERATURE = 0.07
FLOOR = 1e-6
"""The sum of exponentials mostly underflows to this, which leaves a plain pull within each class."""
NEGLIGIBLE = -40
"""exp of this is lost beside FLOOR. Lower exponents only send a CPU down its slow path for underflow."""


def contrastive_loss(features: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The mean over anchors j of ln(FLOOR + Σ_{k≠j} exp s_jk) - (mean of s_jk over j's class mates).

    Here s_jk = -‖f_j - f_k‖² / TEMPERATURE. Each row counts with its weight, as anchor and as partner. An
    anchor with no class mate is left out.
    """
    return _Contrastive.apply(features, labels, weights)


class _Contrastive(torch.autograd.Function):
    """The gradient in closed form takes one matrix product; autograd needs two, and dozens of kernels."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        gram = features @ features.T
        norms = gram.diagonal()
        similarity = (norms[:, None] + norms).sub_(gram, alpha=2).mul_(-1 / TEMPERATURE)

        partners = weights.repeat(len(weights), 1)
        partners.diagonal().zero_()
        mates = partners * (labels[:, None] == labels)
        mate_weight = mates.sum(1, keepdim=True)
        mates /= mate_weight.clamp(min=FLOOR)
        anchors = weights[:, None] * (mate_weight > 0)
        anchors /= anchors.sum().clamp(min=FLOOR)

        nearness = similarity.clamp(NEGLIGIBLE, 0).exp_().mul_(partners)
        total = nearness.sum(1, keepdim=True).add_(FLOOR)
        pull = similarity.mul_(mates).sum(1, keepdim=True)
        ctx.save_for_backward(features, nearness.div_(total).sub_(mates).mul_(anchors))  # ∂loss/∂s
        return (anchors * (total.log() - pull)).sum()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None]:
        features, gradients = ctx.saved_tensors
        # Row j's gradient is 2/T Σ_k (∂_jk + ∂_kj)(f_k - f_j).
        coupling = gradients + gradients.T
        coupling.diagonal().sub_(coupling.sum(1))
        return coupling.mul_(upstream[0] * (2 / TEMPERATURE)) @ features, None, None
