"""Gradient episodic memory (Lopez-Paz and Ranzato, NeurIPS 2017)."""

import logging
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cltool.config.methods import GemSettings
from cltool.neural.encoders.mlp import MLP
from cltool.neural.methods.base import Pass
from cltool.neural.methods.parts.layers import Linear, trace
from cltool.neural.methods.parts.optimizers import Optimizer
from cltool.neural.methods.parts.rehearsal import PerDomainRehearsal
from cltool.neural.methods.parts.samples import Domain, Samples
from cltool.neural.training.switches import without_tf32

log = logging.getLogger(__name__)

ROUNDS = 10
TOLERANCE = 1e-4


class Gem(PerDomainRehearsal[GemSettings]):
    """Steps along the gradient nearest to ∇CE(B) that raises no old domain's loss on its memory."""

    def begin(self, domain: Domain) -> None:
        _, owners, counts = self.memory.domain.unique_consecutive(return_inverse=True, return_counts=True)
        self.counts, self.row_weights = counts.tolist(), 1 / counts[owners]
        size = sum(weight.numel() for weight in self.model.parameters() if weight.requires_grad)
        self.gradients = torch.empty(len(counts) + 1, size, device=counts.device)
        self.worst_residual = torch.zeros((), dtype=torch.float64, device=counts.device)

    def replay(self, batch: Samples | None = None) -> None:
        """The memory runs apart from the batch, for gradients of its own."""

    def update(self, step: Pass, optimizer: Optimizer) -> None:
        if self.counts:
            current = optimizer.gradients()
            sizes = [weight.numel() for weight in current]
            rows = self.gradients[:, : sum(sizes)]
            if isinstance(self.model.encoder, MLP):
                self._in_one_pass(dict(zip(current, rows[:-1].split(sizes, 1), strict=True)))
            else:
                self._in_turn(list(current), rows[:-1])
            torch.cat([part.flatten() for part in current.values()], out=rows[-1])
            change, residual = correction(rows, self.settings.margin, self.settings.ridge)
            for gradient, part in zip(current.values(), change.split(sizes), strict=True):
                gradient += part.view(gradient.shape)
            self.worst_residual.clamp_(min=residual)
        optimizer.step()

    def _in_turn(self, weights: list[Tensor], rows: Tensor) -> None:
        """Write each old domain's gradient to its row."""
        stored = self.memory.samples
        for row, slots in zip(rows, stored.index.split(self.counts), strict=True):
            # BatchNorm needs two rows, and a lone sample taken twice has the same mean loss.
            old = stored.take(slots.expand(max(len(slots), 2)))
            parts = torch.autograd.grad(self.loss(self.run_model(old, None)), weights, materialize_grads=True)
            torch.cat([part.flatten() for part in parts], out=row)

    def _in_one_pass(self, columns: dict[Tensor, Tensor]) -> None:
        """The same for an MLP, which treats each row alone: a domain's gradient comes from its own rows."""
        stored = self.memory.samples
        stored = replace(stored, x=self.augment(stored.x)) if self.augment else stored
        layers = [layer for layer in self.model.modules() if isinstance(layer, Linear)]
        for layer, inputs, gradients in trace(self.model, layers, stored, self.row_weights):
            weights, biases = (columns[parameter] for parameter in layer.parameters())
            for number, (a, d) in enumerate(
                zip(inputs.split(self.counts), gradients.split(self.counts), strict=True)
            ):
                torch.mm(d.T, a, out=weights[number].view(d.shape[1], -1))
                torch.sum(d, 0, out=biases[number])

    def end(self, domain: Domain) -> None:
        super().end(domain)
        if self.worst_residual > TOLERANCE:
            log.warning("GEM's programme was not solved exactly in some steps. A larger method.ridge helps.")

    def details(self) -> dict[str, Any]:
        return {"worst_residual": self.worst_residual.item()}


@without_tf32()
def correction(gradients: Tensor, margin: float, ridge: float) -> tuple[Tensor, Tensor]:
    """What to add to g, given the rows of G followed by g, and how far from optimal the solver ended.

    That is Gᵀv with v = argmin ½ vᵀ(GGᵀ + ridge·I)v + (Gg)ᵀv over v ≥ margin, or 0 if Gg ≥ 0 already.
    """
    old = gradients[:-1]
    products = (old @ gradients.T).double()
    p, overlaps = products[:, :-1], products[:, -1]
    p.diagonal().add_(ridge)
    c = overlaps + margin * p.sum(1)

    # Active sets on u = v - margin, for a fixed number of rounds, since a step cannot branch on a value.
    free = c < 0
    for _ in range(ROUNDS):
        u = _solve(p * (free[:, None] & free) + torch.diag_embed(~free), -c * free)
        free = torch.where(free, u > 0, p @ u + c < 0)
    u = u.clamp(min=0)
    violated = overlaps.amin() < 0
    return old.T @ (violated * (u + margin)).to(old.dtype), violated * u.minimum(p @ u + c).abs().amax()


def _solve(matrix: Tensor, target: Tensor) -> Tensor:
    """Gauss-Jordan elimination of a positive definite system. A library solver would wait for the host."""
    system = torch.cat([matrix, target[:, None]], dim=1)
    for i, pivot_row in enumerate(system):
        row = pivot_row / pivot_row[i]
        system -= system[:, i, None] * row
        pivot_row.copy_(row)
    return system[:, -1]
