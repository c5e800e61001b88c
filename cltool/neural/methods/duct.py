"""Dual consolidation (Zhou et al., CVPR 2025), with a low-rank adapter as each domain's change of weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.config.methods import DuctSettings
from cltool.neural.methods.base import Setup
from cltool.neural.methods.parts.on_backbone import BackboneMethod
from cltool.neural.methods.parts.probe import class_sums, minimise
from cltool.neural.methods.parts.samples import Domain, Samples
from cltool.neural.networks.network import padded
from cltool.neural.networks.tasks import RULED_OUT

INVERSE_TEMPERATURE = 16
ENTROPY, SINKHORN_ROUNDS = 0.02, 200
HEAD_DECAY = 1e-2
"""Towards the class means."""


class Duct(BackboneMethod[DuctSettings]):
    """φ = φ₀ + α Σ Sim_i δ_i, where δ_i is what domain i alone makes of the pretrained weights φ₀.

    Each domain has a cosine head, and the largest logit of any head wins. After a merge the new head is
    fitted again, and each old one moves towards it, class by class as optimal transport matches them.
    """

    adopts = False
    heads: Tensor
    """(domains, classes, width). The row of a class that a domain lacks is 0."""
    centres: Tensor
    """Likewise: the class means under φ₀."""

    def __init__(self, setup: Setup[DuctSettings]) -> None:
        super().__init__(setup)
        for name in ("current", "merged"):
            self.backbone.add_adapter(name)
        shape = len(self.model.head), self.backbone.width
        self.head = nn.Parameter(torch.zeros(shape))
        for name in ("heads", "centres"):
            self.register_buffer(name, torch.empty(0, *shape))

    def add_classes(self, classes: int) -> None:
        self.heads, self.centres = padded(self.heads, 1, classes), padded(self.centres, 1, classes)

    def begin(self, domain: Domain) -> None:
        self.backbone.add_adapter("current")
        features = self.backbone.features(domain.samples.x)
        self.centres = torch.cat([self.centres, self._class_means(features, domain)[None]])
        self.head = nn.Parameter(self._fitted_head(features, domain))

    def training_logits(self, batch: Samples) -> Tensor:
        return _cosine_logits(self.backbone(batch.x, "current"), self.head)

    def forward(self, x: Tensor) -> Tensor:
        return _cosine_logits(self.backbone(x, "merged"), self.heads).amax(0)

    def end(self, domain: Domain) -> None:
        x, new = domain.samples.x, self.centres[-1]
        present, adapted = new.any(1), self._class_means(self.backbone.features(x, "current"), domain)
        self.similarity = float(F.cosine_similarity(new[present], adapted[present]).mean())
        shares = {"merged": 1.0} if domain.number else {}
        self.backbone.merge(shares | {"current": self.settings.merge * self.similarity}, into="merged")
        head = self._fitted_head(self.backbone.features(x, "merged"), domain)
        for old_head, old in zip(self.heads, self.centres, strict=False):
            known = old.any(1)
            if known.any() and present.any():
                carried = transport_shares(old[known], new[present]) @ head[present]
                old_head[known] = old_head[known].lerp(carried, self.settings.transport)
        self.heads = torch.cat([self.heads, head[None]])

    def details(self) -> dict[str, float]:
        return {"similarity": self.similarity}

    def disclosure(self) -> str:
        return "The method stores class means of features, which give away a class with few samples."

    def _class_means(self, features: Tensor, domain: Domain) -> Tensor:
        sums, counts = class_sums(features, domain.samples.y, self.heads.shape[1])
        return sums / counts.clamp(min=1)[:, None]

    def _fitted_head(self, features: Tensor, domain: Domain) -> Tensor:
        y, means = domain.samples.y, F.normalize(self._class_means(features, domain))
        shares = torch.ones_like(features[:, 0]) if domain.class_weights is None else domain.class_weights[y]
        head = means.clone().requires_grad_()

        def loss() -> Tensor:
            errors = F.cross_entropy(_cosine_logits(features, head), y, reduction="none")
            return (shares * errors).mean() + HEAD_DECAY * (head - means).square().sum()

        minimise(loss, [head])
        return F.normalize(head.detach())


def _cosine_logits(features: Tensor, heads: Tensor) -> Tensor:
    logits = INVERSE_TEMPERATURE * F.normalize(features) @ F.normalize(heads, dim=-1).mT
    return torch.where(heads.abs().sum(-1)[..., None, :] > 0, logits, RULED_OUT)


def transport_shares(old: Tensor, new: Tensor) -> Tensor:
    """For each old class centre, the share that each new one sends it under entropic optimal transport."""
    log_plan = -torch.cdist(old, new).double() / ENTROPY
    for _ in range(SINKHORN_ROUNDS):
        log_plan = log_plan.log_softmax(0).log_softmax(1)
    return log_plan.exp().float()
