"""The diagonal of the Fisher information: the mean square of single samples' gradients."""

from collections.abc import Iterator
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.methods.parts.layers import Call, Linear, trace
from cltool.methods.parts.samples import Samples
from cltool.models.network import Network

Variant = Literal["model", "empirical", "mammoth"]
CHUNK_ROWS = 2048


def diagonal_fisher(model: Network, samples: Samples, variant: Variant) -> list[Tensor]:
    """One tensor for each parameter, from the model in eval mode."""
    labels, weights = samples.y, torch.ones_like(samples.y, dtype=torch.float32)
    if variant != "empirical":
        p = model.logits(samples.x, model.tasks_of(samples.y)).softmax(1)
        if variant == "model":
            labels = p.multinomial(1)[:, 0]
        else:
            weights = p.gather(1, labels[:, None])[:, 0].sqrt()

    layers = [module for module in model.modules() if list(module.parameters(recurse=False))]
    sums = {parameter: torch.zeros_like(parameter) for parameter in model.parameters()}
    only_linear = all(isinstance(layer, Linear) for layer in layers)
    with model.evaluating():
        for chunk in zip(*(rows.split(CHUNK_ROWS) for rows in (samples.x, labels, weights)), strict=True):
            squares = _by_layers(model, layers, *chunk) if only_linear else None
            for parameter, square in squares or _by_samples(model, *chunk):
                sums[parameter] += square
    return [total / len(samples) for total in sums.values()]


def _by_layers(
    model: Network, layers: list[nn.Module], x: Tensor, y: Tensor, weights: Tensor
) -> list[tuple[nn.Parameter, Tensor]] | None:
    """A linear layer's gradient for one sample is an outer product d aᵀ, so the squares sum to (D²)ᵀ A².

    None if a layer serves a sample more than once, where that does not hold.
    """
    calls = trace(model, layers, x, y, weights)
    if len(calls) != len(layers) or any(call.inputs.shape[:-1] != _one_each(call, y) for call in calls):
        return None
    squares: list[tuple[nn.Parameter, Tensor]] = []
    for layer, inputs, slopes in calls:
        a, d = inputs.square(), slopes.square()
        squares += zip(layer.parameters(), (d.mT @ a, d.sum(-2)), strict=False)
    return squares


def _one_each(call: Call, y: Tensor) -> tuple[int, ...]:
    """The shape of one row for each sample and, in a grouped layer, each learner."""
    return *next(call.layer.parameters()).shape[:-2], len(y)


def _by_samples(
    model: Network, x: Tensor, y: Tensor, weights: Tensor
) -> Iterator[tuple[nn.Parameter, Tensor]]:
    """Any other model needs a backward pass for each sample."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for sample, label, weight in zip(x.split(1), y.split(1), weights, strict=True):
        loss = weight * F.cross_entropy(model(sample, model.tasks_of(label)).logits, label)
        for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
            yield parameter, gradient.square_()
