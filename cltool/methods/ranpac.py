"""RanPAC (McDonnell et al., NeurIPS 2023): ridge regression on randomly lifted features.

The paper's first phase, which adapts a transformer to the first task, is left out.
"""

from math import prod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.errors import InputError, RunError
from cltool.methods.base import Method, Setup
from cltool.methods.parts.samples import Domain
from cltool.methods.settings import RanpacSettings
from cltool.models.encoders.mlp import MLP
from cltool.models.network import Head, padded

RIDGES = [10.0**power for power in range(-4, 6)]
GAINS = [2 ** (quarter / 4) for quarter in range(-4, 25)]
"""Factors that turn the regression's scores into logits."""
HELD_OUT, MOST_HELD_OUT = 0.2, 4096
CHUNK_ROWS = 4096


class Lift(nn.Module):
    """h = relu(Pf + b), fixed and random. The paper has no b, without which h is linear along every ray."""

    projection: Tensor
    bias: Tensor

    def __init__(self, body: nn.Module, features: int, width: int) -> None:
        super().__init__()
        self.body, self.width = body, width
        self.register_buffer("projection", torch.randn(width, features) / features**0.5)
        self.register_buffer("bias", torch.randn(width) / 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(self.body(x), self.projection, self.bias).relu_()


class Ranpac(Method[RanpacSettings]):
    """W = (G + λI)⁻¹ C, with G = Σ hhᵀ and C = Σ h onehot(y)ᵀ over all samples so far.

    Each domain first tries every λ and gain on its held-out end. Their losses add up over domains, so
    that a small or odd domain does not decide alone.
    """

    takes_steps = False
    gram: Tensor
    """G's upper triangle."""
    targets: Tensor
    squared_errors: Tensor
    log_losses: Tensor

    def __init__(self, setup: Setup[RanpacSettings]) -> None:
        super().__init__(setup)
        model, width, classes = self.model, self.settings.width, len(self.model.head)
        if getattr(model.encoder, "learners", 1) > 1:
            raise InputError("ranpac trains no encoder, so it has no use for model.learners. Set it to 1.")
        if isinstance(model.encoder, MLP):  # untrained, it would only lose information
            model.encoder = MLP(prod(model.preprocess.shape), 0, depth=0)
        model.encoder, model.head = Lift(model.encoder, model.encoder.width, width), Head(width, classes)
        model.requires_grad_(False)
        self.ridges = [self.settings.ridge] if self.settings.ridge else RIDGES
        for name, shape in {
            "gram": [width * (width + 1) // 2],
            "targets": [width, classes],
            "squared_errors": [len(self.ridges)],
            "log_losses": [len(self.ridges), len(GAINS)],
        }.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def add_classes(self, classes: int) -> None:
        self.targets = padded(self.targets, 1, classes)

    def end(self, domain: Domain) -> None:
        x, y = domain.samples.x, domain.samples.y
        cut = len(y) - min(int(HELD_OUT * len(y)), MOST_HELD_OUT)
        upper = torch.ones(2 * [self.settings.width], dtype=torch.bool, device=y.device).triu_()
        gram = torch.zeros_like(upper, dtype=torch.float64).masked_scatter_(upper, self.gram)
        self._absorb(gram, x[:cut], y[:cut])
        if cut < len(y):
            self._try_choices(gram, x[cut:], y[cut:])
            self._absorb(gram, x[cut:], y[cut:])
        self.gram = gram[upper]
        ridge, gain = self._choice()
        if (weights := self._solve(gram, ridge)) is None:
            raise RunError(
                f"method.ridge = {ridge:g} is too small for this data. Raise it, or set it to none."
            )
        self.model.head.weight.copy_(gain * weights.T)
        self.model.head.bias.zero_()

    def details(self) -> dict[str, float]:
        return dict(zip(("ridge", "gain"), self._choice(), strict=True))

    def _absorb(self, gram: Tensor, x: Tensor, y: Tensor) -> None:
        for inputs, labels in zip(x.split(CHUNK_ROWS), y.split(CHUNK_ROWS), strict=True):
            h = self.model.features(inputs).double()
            gram.addmm_(h.T, h)
            self.targets.addmm_(h.T, self._one_hot(labels))

    def _try_choices(self, gram: Tensor, x: Tensor, y: Tensor) -> None:
        h = self.model.features(x).double()
        for number, ridge in enumerate(self.ridges):
            if (weights := self._solve(gram, ridge)) is None:
                self.squared_errors[number] = torch.finfo(torch.float64).max / 2
                continue
            scores = h @ weights
            self.squared_errors[number] += (scores - self._one_hot(y)).square().sum()
            # Platt's smoothed targets: a few rows without a mistake do not justify certainty.
            self.log_losses[number] += torch.stack(
                [
                    F.cross_entropy(gain * scores, y, reduction="sum", label_smoothing=1 / (len(y) + 2))
                    for gain in GAINS
                ]
            )

    def _choice(self) -> tuple[float, float]:
        """λ and the gain. Until there are rows enough to hold some out, the middle ones."""
        if not self.squared_errors.any():
            return self.ridges[len(self.ridges) // 2], GAINS[len(GAINS) // 2]
        best = int(self.squared_errors.argmin())
        return self.ridges[best], GAINS[int(self.log_losses[best].argmin())]

    def _solve(self, gram: Tensor, ridge: float) -> Tensor | None:
        """From G's upper triangle alone. None where rounding outweighs λ."""
        system = gram.clone()
        system.diagonal().add_(ridge)
        factor, failed = torch.linalg.cholesky_ex(system.T)
        return None if failed else torch.cholesky_solve(self.targets, factor)

    def _one_hot(self, y: Tensor) -> Tensor:
        return F.one_hot(y, self.targets.shape[1]).double()
