"""Fitting a head to features that stay as they are."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from cltool.neural.methods.parts.samples import Domain
from cltool.neural.networks.network import Head, Network

PROBE_ROWS = 2048
"""Enough for a head that goes on learning."""
DECAY, ITERATIONS = 0.01, 50


def minimise(loss: Callable[[], Tensor], parameters: Sequence[Tensor]) -> None:
    optimizer = torch.optim.LBFGS(parameters, max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        (value := loss()).backward(inputs=parameters)
        return value.detach()

    optimizer.step(evaluate)
    optimizer.zero_grad()


def fit_head(head: Head, features: Tensor, y: Tensor, class_weights: Tensor | None = None) -> None:
    """By logistic regression. A backbone that learns under a random head loses much of what it knew."""
    centre = features.mean(0)
    spread = (features - centre).square().mean().sqrt().clamp(min=1e-6)
    scaled = (features - centre) / spread
    shares = torch.ones_like(scaled[:, 0]) if class_weights is None else class_weights[y]
    weight, bias = (torch.zeros_like(tensor).requires_grad_() for tensor in (head.weight, head.bias))

    def loss() -> Tensor:
        errors = F.cross_entropy(F.linear(scaled, weight, bias), y, reduction="none")
        return (shares * errors).mean() + DECAY * (weight.square().sum() + bias.square().sum())

    minimise(loss, [weight, bias])
    with torch.no_grad():
        head.weight.copy_(weight / spread)
        head.bias.copy_(bias - head.weight @ centre)


def fit_model_head(model: Network, domain: Domain) -> None:
    """A numeric target's head starts at zero, and so needs no fit."""
    if model.objective.kind == "classes" and not model.tasks:
        samples = domain.samples.shuffled(PROBE_ROWS)
        fit_head(model.head, model.features(samples.x), samples.y, domain.class_weights)


def class_sums(features: Tensor, y: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The sum of each class's features, and its number of samples."""
    members = F.one_hot(y, classes).to(features.dtype)
    return members.T @ features, members.sum(0)
