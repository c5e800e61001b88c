"""Gradient Episodic Memory (GEM; Lopez-Paz and Ranzato, NeurIPS 2017).

GEM projects each gradient so that the step raises no earlier domain's loss on its stored samples.
"""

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
"""The active-set solver runs for this many rounds.

That matched an exact solver on all but one of 2,400 synthetic problems with 19 constraints.
"""
TOLERANCE = 1e-4
"""A residual of the solver above this value causes a warning. It was chosen by judgement."""


class Gem(PerDomainRehearsal[GemSettings]):
    """Step along the vector nearest to the batch's gradient that opposes no earlier domain's gradient.

    A step that needs this correction also adds at least `method.margin` times each earlier gradient.
    """

    def begin(self, domain: Domain) -> None:
        _, owners, counts = self.memory.domain.unique_consecutive(return_inverse=True, return_counts=True)
        self.counts = counts.tolist()
        self.row_weights = 1 / counts[owners]
        size = sum(weight.numel() for weight in self.model.parameters() if weight.requires_grad)
        self.gradients = torch.empty(len(counts) + 1, size, device=counts.device)
        self.worst_residual = torch.zeros((), dtype=torch.float64, device=counts.device)

    def replay(self, batch: Samples | None = None) -> None:
        """Replay nothing beside the batch, because `update` needs each old domain's gradient separately."""

    def update(self, step: Pass, optimizer: Optimizer) -> None:
        if self.counts:
            current = optimizer.gradients()
            sizes = [weight.numel() for weight in current]
            rows = self.gradients[:, : sum(sizes)]
            if isinstance(self.model.encoder, MLP):
                self._gradients_in_one_pass(dict(zip(current, rows[:-1].split(sizes, 1), strict=True)))
            else:
                self._gradients_by_domain(list(current), rows[:-1])
            torch.cat([piece.flatten() for piece in current.values()], out=rows[-1])
            change, residual = correction(rows, self.settings.margin, self.settings.ridge)
            for gradient, piece in zip(current.values(), change.split(sizes), strict=True):
                gradient += piece.view(gradient.shape)
            self.worst_residual.clamp_(min=residual)
        optimizer.step()

    def _gradients_by_domain(self, weights: list[Tensor], rows: Tensor) -> None:
        """Write each old domain's gradient into its row of `rows`, with one backward pass for each."""
        stored = self.memory.samples
        for row, slots in zip(rows, stored.index.split(self.counts), strict=True):
            # BatchNorm needs two rows, and a lone sample taken twice has the same mean loss.
            old = stored.take(slots.expand(max(len(slots), 2)))
            loss = self.loss(self.run_model(old, None))
            pieces = torch.autograd.grad(loss, weights, materialize_grads=True)
            torch.cat([piece.flatten() for piece in pieces], out=row)

    def _gradients_in_one_pass(self, columns: dict[Tensor, Tensor]) -> None:
        """Compute all old domains' gradients for an MLP in one pass, and write them into `columns`.

        An MLP treats each sample alone, so a domain's gradient follows from the activations of its own
        samples.
        """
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
            log.warning("GEM's quadratic programme was not solved exactly in some steps. Raise method.ridge.")

    def details(self) -> dict[str, Any]:
        return {"worst_residual": self.worst_residual.item()}


@without_tf32()
def correction(gradients: Tensor, margin: float, ridge: float) -> tuple[Tensor, Tensor]:
    """Solve GEM's quadratic programme, and return the gradient's correction and the solver's residual.

    The last row of `gradients` is the batch's gradient g, and the other rows G are the old domains'
    gradients. The correction is Gᵀv with v = argmin ½ vᵀ(GGᵀ + ridge·I)v + (Gg)ᵀv over v ≥ margin, or zero if
    Gg ≥ 0.
    """
    old = gradients[:-1]
    products = (old @ gradients.T).double()
    p = products[:, :-1]
    overlaps = products[:, -1]
    p.diagonal().add_(ridge)
    c = overlaps + margin * p.sum(1)

    # This is an active-set method on u = v - margin. It runs for a fixed number of rounds, because a step
    # in a CUDA graph cannot branch on a value.
    free = c < 0
    for _ in range(ROUNDS):
        u = _solve(p * (free[:, None] & free) + torch.diag_embed(~free), -c * free)
        free = torch.where(free, u > 0, p @ u + c < 0)
    u = u.clamp(min=0)
    violated = overlaps.amin() < 0
    return old.T @ (violated * (u + margin)).to(old.dtype), violated * u.minimum(p @ u + c).abs().amax()


def _solve(matrix: Tensor, target: Tensor) -> Tensor:
    """Solve a positive definite linear system by Gauss-Jordan elimination.

    A library solver would synchronise with the CPU, which a CUDA graph does not allow.
    """
    system = torch.cat([matrix, target[:, None]], dim=1)
    for i, pivot_row in enumerate(system):
        row = pivot_row / pivot_row[i]
        system -= system[:, i, None] * row
        pivot_row.copy_(row)
    return system[:, -1]
