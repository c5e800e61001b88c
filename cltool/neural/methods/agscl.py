"""Adaptive group sparsity (AGS-CL, Jung et al., NeurIPS 2020), in the form of CoSCL's code."""

from collections.abc import Iterator

import torch
from torch import Tensor

from cltool.config.methods import AgsclSettings
from cltool.neural.methods.base import Method, Pass, Setup
from cltool.neural.methods.parts.locked import LockedWeights
from cltool.neural.methods.parts.optimizers import Optimizer
from cltool.neural.methods.parts.samples import Domain, Samples
from cltool.neural.networks.units import Layer, require_layers, visiting

DECAY = 0.9


class Agscl(Method[AgsclSettings]):
    """Steps lower CE(B) alone. After each epoch a proximal step draws every unit's incoming weights, as one
    group, back to their old values by λ Ω, or to 0 by μ where no domain has used the unit.
    """

    adopts = False
    importance: Tensor
    """Ω, a decaying sum of each unit's mean activation on the old domains."""

    def __init__(self, setup: Setup[AgsclSettings]) -> None:
        super().__init__(setup)
        self.layers = require_layers(self.model.encoder, "agscl")
        self.sizes = [layer.units for layer in self.layers]
        self.register_buffer("importance", torch.zeros(sum(self.sizes)))

    def begin(self, domain: Domain) -> None:
        self.anchors = [layer.rows() * (importance > 0) for layer, importance, _ in self._by_layer()]
        self.locked = LockedWeights(
            pair
            for layer, importance, from_unused in self._by_layer()
            for pair in zip(layer.weights, layer.split(from_unused & (importance > 0)), strict=True)
        )

    def update(self, step: Pass, optimizer: Optimizer) -> None:
        optimizer.step()
        self.locked.restore()

    def end_epoch(self, optimizer: Optimizer) -> None:
        layers = zip(self.layers, self.importance.split(self.sizes), self.anchors, strict=True)
        for layer, importance, anchor in layers:
            strength = torch.where(
                importance > 0, self.settings.strength * importance, self.settings.sparsity
            )
            layer.set_rows(anchor + shrunk(layer.rows() - anchor, optimizer.lr * strength))

    @torch.no_grad()
    def end(self, domain: Domain) -> None:
        """Cut the unused units off from the rest, and give some of them a fresh start."""
        self.importance.mul_(DECAY).add_(self._mean_activation(domain.samples))
        last, head, is_cut_off = self.layers[-1], self.model.head.weight, self.importance == 0
        # The learners share the head, which can only drop a feature that none of them uses.
        of_last = is_cut_off[-last.units :].view(last.learners, -1)
        of_last.copy_(of_last.all(0))
        classes = domain.samples.y.unique() if self.model.tasks else slice(None)
        head[classes] *= ~of_last[0]
        is_reborn = is_cut_off & (torch.rand_like(self.importance) < self.settings.rebirth)
        for (layer, _, from_unused), reborn in zip(
            self._by_layer(), is_reborn.split(self.sizes), strict=True
        ):
            rows = layer.rows().masked_fill(from_unused, 0)
            layer.set_rows(torch.where(reborn[:, None], layer.fresh_rows(), rows))

    def _by_layer(self) -> Iterator[tuple[Layer, Tensor, Tensor]]:
        """Each with its Ω as a column, and which places in its rows come from an unused unit."""
        below = None
        for layer, importance in zip(self.layers, self.importance.split(self.sizes), strict=True):
            yield layer, importance[:, None], layer.by_source(below, False)
            below = importance == 0

    def _mean_activation(self, samples: Samples) -> Tensor:
        sums = torch.zeros_like(self.importance)

        def add(number: int, _: Tensor, output: Tensor) -> None:
            sums.split(self.sizes)[number].add_(self.layers[number].by_unit(output.float().relu()).sum(0))

        with visiting(self.layers, add):
            self.model.logits(samples.x, samples.task)
        return sums / len(samples)


def shrunk(rows: Tensor, lengths: Tensor) -> Tensor:
    """Each row shortened by its length, or to 0: the proximal step of the group lasso."""
    return rows * (1 - lengths / rows.norm(dim=1).clamp(min=1e-30)).clamp(min=0)[:, None]
