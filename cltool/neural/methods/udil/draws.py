"""Draws: fresh inputs from the old domains' sketches."""

from math import ceil

import torch
from torch import Tensor

from cltool.neural.methods.parts.samples import Samples
from cltool.neural.methods.udil.sketch_tables import LEVELS
from cltool.neural.methods.udil.sketches import Sketches
from cltool.neural.methods.udil.subspace import FlatRows


class Draws:
    """Lasts for one domain, and holds the sketches unpacked. A part is drawn as often as its samples were."""

    def __init__(
        self, sketches: Sketches, flat_rows: FlatRows, has_tasks: bool, class_weights: Tensor | None
    ) -> None:
        self.flat_rows, self.has_tasks, self.discrete = flat_rows, has_tasks, sketches.discrete
        self.subspaces, self.parts = subspaces, parts = sketches.subspaces, sketches.parts
        rank, device = parts.mean.shape[1], parts.y.device
        self.axes = subspaces.axes * subspaces.scale[..., None]
        self.factors = torch.zeros(len(parts.y), rank, rank, device=device)
        self.factors[:, *torch.tril_indices(rank, rank)] = parts.factor * parts.scale[:, None]
        weights = parts.count
        if class_weights is not None:
            weights = (weights * class_weights.to(device)[parts.y]).ceil().long()
        self.ends = weights.cumsum(0)
        self.totals = torch.stack([weights[parts.domain == number].sum() for number in subspaces.domain])[
            :, None
        ]
        self.starts = self.totals.cumsum(0) - self.totals
        self.turns = torch.arange(sketches.settings.sketch_batch_size, device=device)

    def __len__(self) -> int:
        return len(self.turns)

    def draw(self) -> Samples:
        """As many rows of every domain come from one product. The batch then goes round the domains."""
        device, domains, rank = self.turns.device, *self.axes.shape[:2]
        per_domain = ceil(len(self) / domains)
        places = self.starts + torch.randint(2**62, (domains, per_domain), device=device) % self.totals
        parts = torch.searchsorted(self.ends, places.flatten(), right=True)
        unit = torch.randn(len(parts), 1, rank, device=device)
        z = (self.factors.index_select(0, parts) * unit).sum(2) + self.parts.mean.index_select(0, parts)
        x = torch.baddbmm(self.subspaces.centre[:, None], z.view(domains, per_domain, rank), self.axes)

        owners = (self.turns + torch.randint(domains, (), device=device)) % domains
        rows = owners * per_domain + self.turns // domains
        x, parts = x.flatten(0, 1).index_select(0, rows), parts[rows]
        x = self.flat_rows.as_samples(x, self.subspaces.residual.index_select(0, owners))
        task = self.parts.domain[parts] if self.has_tasks else None
        return Samples(
            self._with_levels(x, parts) if len(self.discrete) else x, self.parts.y[parts], parts, task
        )

    def _with_levels(self, x: Tensor, parts: Tensor) -> Tensor:
        """Within a part, each column's category or gap is drawn by itself."""
        quantiles = torch.randint(LEVELS, (len(parts), len(self.discrete), 1), device=x.device)
        levels = self.parts.levels.index_select(0, parts).gather(2, quantiles)[..., 0]
        return x.masked_fill(self.flat_rows.is_category, 0).index_add_(1, self.discrete, levels)
