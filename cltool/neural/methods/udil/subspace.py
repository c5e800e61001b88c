"""The few directions in which a domain's inputs vary most."""

from dataclasses import replace

import torch
from torch import Tensor

from cltool.config.methods import UdilPlusSettings
from cltool.neural.methods.parts.samples import Samples
from cltool.neural.networks.augment import moved
from cltool.neural.networks.network import Network, padded
from cltool.neural.training.switches import without_tf32

FITTED_ROWS, FITTED_VALUES = 8192, 2**25
UNPROJECTED = ("table", "features")
"""Inputs that the model learns whole: any column or feature may be the one that decides."""


class FlatRows:
    """Samples as flat rows of numbers on one scale, and back. A category is no number, and so is missing."""

    def __init__(self, model: Network, settings: UdilPlusSettings, device: torch.device) -> None:
        self.inputs, self.preprocess, self.settings = model.inputs, model.preprocess, settings
        self.is_table = self.inputs.kind == "table"
        self.is_category = torch.tensor(self.inputs.is_category, dtype=torch.bool, device=device)

    def of(self, x: Tensor) -> Tensor:
        x = self.preprocess.to_scaled(x).flatten(1)
        return x.masked_fill(self.is_category, torch.nan) if self.is_table else x

    def as_samples(self, x: Tensor, residual: Tensor) -> Tensor:
        """Rows in a subspace, with noise in place of what lies outside it.

        Pixels are not clipped to their range: that would move them within the subspace, away from real ones.
        """
        if self.settings.sketch_noise:
            x = x.addcmul(torch.randn_like(x), residual, value=self.settings.sketch_noise)
        x = self.preprocess.from_scaled(x.view(-1, *self.inputs.shape))
        return moved(x, self.settings.shift) if self.inputs.kind == "image" and self.settings.shift else x


class Subspace:
    """A domain's mean, its leading principal directions, and each value's deviation outside them."""

    @without_tf32()
    def __init__(self, flat_rows: FlatRows, samples: Samples, rank: int) -> None:
        self.flat_rows = flat_rows
        self.rows = min(FITTED_ROWS, max(FITTED_VALUES // samples.x[0].numel(), 2 * rank))
        x = flat_rows.of(samples.shuffled(self.rows).x)
        self.centre = x.nanmean(0).nan_to_num()
        x = (x - self.centre).nan_to_num()
        directions = torch.svd_lowrank(x, min(rank + 8, *x.shape), niter=3)[2].T
        # As many directions as rows would span exactly those rows.
        self.directions = padded(directions[: min(rank, len(x) // 2)], 0, rank)
        self.residual = (x - x @ self.directions.T @ self.directions).square().mean(0).sqrt()

    def coordinates(self, x: Tensor) -> Tensor:
        parts = (self.flat_rows.of(part) - self.centre for part in x.split(self.rows))
        return torch.cat([part.nan_to_num_() @ self.directions.T for part in parts])

    def passed(self, batch: Samples) -> Samples:
        """The batch with no more detail than draws have, so that the model cannot tell the two apart."""
        if self.flat_rows.inputs.kind in UNPROJECTED:
            return batch
        projected = torch.addmm(self.centre, self.coordinates(batch.x), self.directions)
        return replace(batch, x=self.flat_rows.as_samples(projected, self.residual))
