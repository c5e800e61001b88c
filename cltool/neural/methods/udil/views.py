"""Views: fresh inputs in the neighbourhood of the memory, on which to distil the previous model."""

from dataclasses import replace

import torch
from torch import Tensor

from cltool.config.methods import UdilPlusSettings
from cltool.neural.methods.parts.memory import Memory
from cltool.neural.methods.parts.samples import Samples
from cltool.neural.networks.augment import moved
from cltool.neural.networks.network import Network


class Views:
    """Lasts for one domain. A view is a stored sample, blended with a partner from the same old domain."""

    def __init__(self, memory: Memory, model: Network, settings: UdilPlusSettings) -> None:
        self.settings, self.inputs, self.preprocess = settings, model.inputs, model.preprocess
        self.stored = replace(memory.samples, x=model.preprocess.to_scaled(memory.x))
        x, device = self.stored.x, memory.y.device
        self.counts = memory.domain.unique_consecutive(return_counts=True)[1]
        self.starts = self.counts.cumsum(0) - self.counts
        wanted = memory.settings.batch_size
        self.turns = torch.arange(len(memory) if wanted == "all" else wanted, device=device)
        is_category = self.inputs.is_category
        self.has_codes, self.is_category = bool(is_category), torch.tensor(is_category, device=device)
        # The noise is alike in all directions, so it also reaches those in which no stored sample varies.
        self.noise = settings.noise * (1 if self.has_codes else float((x - x.mean()).square().mean().sqrt()))

    def __len__(self) -> int:
        return len(self.turns)

    def draw(self, times: int = 1) -> Samples:
        """Views with their samples' labels and slots. Each of `times` batches goes round the old domains."""
        device = self.turns.device
        first = torch.randint(len(self.counts), (), device=device)
        domains = ((self.turns + first) % len(self.counts)).repeat(times)
        places = torch.randint(2**31, (2, len(domains)), device=device) % self.counts[domains]
        slots, partners = self.starts[domains] + places
        drawn = self.stored.take(slots)
        x = self._blend(drawn.x, self.stored.x.index_select(0, partners))
        if self.inputs.kind == "image" and self.settings.shift:
            x = moved(x, self.settings.shift)
        if self.noise:
            noise = torch.randn_like(x)
            x.add_(noise.masked_fill_(self.is_category, 0) if self.has_codes else noise, alpha=self.noise)
        return replace(drawn, x=self.preprocess.from_scaled(x))

    def _blend(self, x: Tensor, partner: Tensor) -> Tensor:
        share = self.settings.mix * torch.rand(len(x), *[1] * (x.dim() - 1), device=x.device)
        blend = x.lerp(partner, share)
        if self.has_codes:  # nothing lies between two categories, or a number and a missing value
            either = torch.where(torch.rand_like(x) < share, partner, x)
            blend = torch.where(self.is_category | blend.isnan(), either, blend)
        if self.settings.swap:
            draws = torch.rand_like(x[..., :1] if self.inputs.kind == "image" else x)  # a pixel goes whole
            blend = torch.where(draws < self.settings.swap, partner, blend)
        return blend
