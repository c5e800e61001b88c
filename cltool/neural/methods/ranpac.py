"""RanPAC (McDonnell et al., NeurIPS 2023): ridge regression on randomly lifted features.

A pretrained encoder that is not frozen, or its adapter, learns the first domain under a head of its own.
"""

from math import prod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.config.methods import RanpacSettings
from cltool.errors import InputError, RunError
from cltool.neural.encoders.mlp import MLP
from cltool.neural.methods.base import CLASSES_AND_NUMBERS, Method, Setup
from cltool.neural.methods.parts.lifts import ColumnFeatures, RandomFeatures
from cltool.neural.methods.parts.probe import fit_model_head
from cltool.neural.methods.parts.samples import Domain
from cltool.neural.networks.network import Head, padded

RIDGES = [10.0**power for power in range(-4, 6)]
INVERSE_TEMPERATURES = [2 ** (quarter / 4) for quarter in range(-4, 25)]
"""Factors that turn the regression's scores into logits."""
HELD_OUT, MOST_HELD_OUT = 0.2, 4096
CHUNK_ROWS = 4096
FAILED = torch.finfo(torch.float64).max / 2
"""The error of a λ that was once too small to solve with."""


class Ranpac(Method[RanpacSettings]):
    """W = (G + λI)⁻¹ C, with G = Σ hhᵀ and C = Σ h yᵀ over all samples so far, where a label is one-hot.

    Each domain first tries every λ and temperature on its held-out end. Their losses add up over domains, so
    that a small or odd domain does not decide alone.
    """

    objectives, takes_steps, calibrates, adopts = CLASSES_AND_NUMBERS, False, True, False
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
        if is_bare := isinstance(model.encoder, MLP):  # untrained, it would only lose information
            model.embedding, model.encoder = None, MLP(prod(model.preprocess.shape), 0, depth=0)
        has_columns = model.inputs.kind == "table" and not model.inputs.features
        if is_bare and (self.settings.lift == "columns" or (self.settings.lift == "auto" and has_columns)):
            model.encoder = ColumnFeatures(model.encoder, model.preprocess.sources, width)
        else:
            model.encoder = RandomFeatures(model.encoder, model.encoder.width, width)
        model.head = Head(width, classes)
        learning = model.trained.parameters() if model.trained else ()
        self.adapted = [weight for weight in learning if weight.requires_grad]
        self.set_aside: tuple[nn.Module, Head] | None = None
        model.requires_grad_(False)
        self.objective.use_least_squares()
        self.has_classes = self.objective.kind == "classes"
        self.ridges = [self.settings.ridge] if self.settings.ridge else RIDGES
        stored_as = getattr(torch, self.settings.statistics)
        self.register_buffer("gram", torch.zeros(width * (width + 1) // 2, dtype=stored_as))
        for name, shape in {
            "targets": [width, classes],
            "squared_errors": [len(self.ridges)],
            "log_losses": [len(self.ridges), len(INVERSE_TEMPERATURES)],
        }.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def add_classes(self, classes: int) -> None:
        self.targets = padded(self.targets, 1, classes)

    def takes_steps_in(self, domain: Domain) -> bool:
        return bool(self.adapted) and not domain.number

    def begin(self, domain: Domain) -> None:
        if not self.takes_steps_in(domain):
            return
        model = self.model
        self.set_aside = model.encoder, model.head
        model.encoder = model.encoder.body
        model.head = Head(model.encoder.width, len(model.head)).to(model.head.weight.device)
        fit_model_head(model, domain)
        for weight in self.adapted:
            weight.requires_grad_()

    def end(self, domain: Domain) -> None:
        if self.set_aside:
            (self.model.encoder, self.model.head), self.set_aside = self.set_aside, None
            self.model.requires_grad_(False)
        x, y = domain.samples.x, domain.samples.y
        w = (torch.ones_like(y) if domain.class_weights is None else domain.class_weights[y]).double()
        cut = len(y) - min(int(HELD_OUT * len(y)), MOST_HELD_OUT)
        upper = torch.ones(2 * [self.settings.width], dtype=torch.bool, device=y.device).triu_()
        gram = torch.zeros_like(upper, dtype=torch.float64).masked_scatter_(upper, self.gram.double())
        self._absorb(gram, x[:cut], y[:cut], w[:cut])
        if cut < len(y):
            self._try_choices(gram, x[cut:], y[cut:], w[cut:])
            self._absorb(gram, x[cut:], y[cut:], w[cut:])
        self.gram = gram.masked_select(upper).to(self.gram.dtype)
        ridge, inverse_temperature = self._choice()
        if (weights := self._solve(gram, ridge)) is None:
            raise RunError(
                f"method.ridge = {ridge:g} is too small for this data. Raise it, or set it to none."
            )
        self.model.head.weight.copy_(inverse_temperature * weights.T)
        self.model.head.bias.zero_()

    def disclosure(self) -> str:
        return (
            "The method stores sums over its samples' random features. Those of a small domain, or of a "
            "class with few samples, can give the samples away."
        )

    def details(self) -> dict[str, float]:
        return dict(zip(("ridge", "gain"), self._choice(), strict=True))

    def _absorb(self, gram: Tensor, x: Tensor, y: Tensor, w: Tensor) -> None:
        chunks = (tensor.split(CHUNK_ROWS) for tensor in (x, y, w.sqrt()[:, None]))
        for inputs, labels, roots in zip(*chunks, strict=True):
            h = self.model.features(inputs) * roots
            gram.addmm_(h.T, h)
            self.targets.addmm_(h.T, self._regression_targets(labels) * roots)

    def _try_choices(self, gram: Tensor, x: Tensor, y: Tensor, w: Tensor) -> None:
        h = self.model.features(x).double()
        label_smoothing = 1 / (len(y) + 2)  # Platt's: a few rows without a mistake do not justify certainty
        for number, ridge in enumerate(self.ridges):
            if self.squared_errors[number] == FAILED or (weights := self._solve(gram, ridge)) is None:
                self.squared_errors[number] = FAILED
                continue
            scores = h @ weights
            self.squared_errors[number] += w @ (scores - self._regression_targets(y)).square().sum(1)
            if self.has_classes:
                losses = [
                    F.cross_entropy(
                        inverse_temperature * scores, y, reduction="none", label_smoothing=label_smoothing
                    )
                    for inverse_temperature in INVERSE_TEMPERATURES
                ]
                self.log_losses[number] += torch.stack(losses) @ w

    def _choice(self) -> tuple[float, float]:
        """λ and the inverse temperature. Until there are rows enough to hold some out, the middle ones."""
        if self.squared_errors.any():
            is_good = self.squared_errors <= (1 + self.settings.tolerance) * self.squared_errors.min()
            ridge = int(is_good.nonzero()[-1])
            temperature = int(self.log_losses[ridge].argmin())
        else:
            ridge, temperature = len(self.ridges) // 2, len(INVERSE_TEMPERATURES) // 2
        return self.ridges[ridge], INVERSE_TEMPERATURES[temperature] if self.has_classes else 1

    def _solve(self, gram: Tensor, ridge: float) -> Tensor | None:
        """From G's upper triangle alone. None where rounding outweighs λ."""
        system = gram.clone()
        system.diagonal().add_(ridge)
        factor, failed = torch.linalg.cholesky_ex(system.T)
        return None if failed else torch.cholesky_solve(self.targets, factor)

    def _regression_targets(self, y: Tensor) -> Tensor:
        return self.objective.regression_targets(y, self.targets.shape[1]).double()
