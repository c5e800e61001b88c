"""Views: fresh inputs in the neighbourhood of the memory, on which the previous model can be asked."""

import torch
from torch import Tensor
from torch.nn import functional as F

from cltool.methods.memory import Memory
from cltool.methods.samples import Samples
from cltool.methods.settings import UdilPlusSettings
from cltool.models.network import Network


class Views:
    """Lasts for one domain. A view is a stored sample, blended with a partner from the same old domain."""

    def __init__(self, memory: Memory, model: Network, settings: UdilPlusSettings) -> None:
        self.settings, self.inputs, self.unlevel = settings, model.inputs, model.preprocess.unlevel
        self.x, self.y = model.preprocess.level(memory.x), memory.y
        self.counts = memory.domain.unique_consecutive(return_counts=True)[1]
        self.starts = self.counts.cumsum(0) - self.counts
        wanted = memory.settings.batch_size
        self.turns = torch.arange(len(memory) if wanted == "all" else wanted, device=self.y.device)
        columns = self.inputs.columns or []
        self.is_category = torch.tensor(
            [each.categories is not None for each in columns], device=self.y.device
        )
        # The noise is alike in all directions, so it also reaches those in which no stored sample varies.
        self.noise = settings.noise * (
            1 if columns else float((self.x - self.x.mean()).square().mean().sqrt())
        )

    def draw(self) -> Samples:
        """Views with their samples' labels and slots, spread evenly over the old domains."""
        device = self.y.device
        domains = (self.turns + torch.randint(len(self.counts), (), device=device)) % len(self.counts)
        places = torch.randint(2**31, (2, len(domains)), device=device) % self.counts[domains]
        slots, partners = self.starts[domains] + places
        x = self._blend(self.x.index_select(0, slots), self.x.index_select(0, partners))
        if self.inputs.kind == "image" and self.settings.shift:
            x = moved(x, self.settings.shift)
        if self.noise:
            noise = torch.randn_like(x)
            x.add_(
                noise.masked_fill_(self.is_category, 0) if self.inputs.columns else noise, alpha=self.noise
            )
        return Samples(self.unlevel(x), self.y[slots], slots)

    def _blend(self, x: Tensor, partner: Tensor) -> Tensor:
        share = self.settings.mix * torch.rand(len(x), *[1] * (x.dim() - 1), device=x.device)
        blend = x.lerp(partner, share)
        if self.inputs.columns:  # nothing lies between two categories, or between a number and a gap
            either = torch.where(torch.rand_like(x) < share, partner, x)
            blend = torch.where(self.is_category | blend.isnan(), either, blend)
        if self.settings.swap:
            draws = torch.rand_like(x[..., :1] if self.inputs.kind == "image" else x)  # a pixel goes whole
            blend = torch.where(draws < self.settings.swap, partner, blend)
        return blend


def moved(images: Tensor, shift: float) -> Tensor:
    """Each one moved by up to `shift` pixels on each axis, and stretched so that its edges move as far."""
    count, height, width, channels = images.shape
    draws = (2 * torch.rand(2, count, 2, device=images.device) - 1) * 2 * shift
    draws[..., 0] /= width
    draws[..., 1] /= height
    stretch, offset = draws
    theta = torch.cat([torch.diag_embed(1 + stretch), offset[..., None]], 2)
    grid = F.affine_grid(theta, [count, channels, height, width], align_corners=False)
    sampled = F.grid_sample(images.permute(0, 3, 1, 2), grid, padding_mode="border", align_corners=False)
    return sampled.permute(0, 2, 3, 1)
