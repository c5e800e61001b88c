"""What a model's linear layers see of each sample, from which their curvature follows."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cltool.neural.encoders.learners import GroupedLinear
from cltool.neural.methods.parts.samples import Samples
from cltool.neural.networks.network import Head, Network

Linear = nn.Linear | Head | GroupedLinear


class Call(NamedTuple):
    """One use of a layer. A sample's weight gradient is the outer product of `gradients` and `inputs`.

    Those of a grouped layer have the learners in front.
    """

    layer: nn.Module
    inputs: Tensor
    gradients: Tensor


def trace(model: Network, layers: Iterable[nn.Module], samples: Samples, weights: Tensor) -> list[Call]:
    """Each use of `layers`, with the gradient of the weighted sum of losses at its output."""
    seen: list[tuple[nn.Module, Tensor, Tensor]] = []

    def note(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if output.requires_grad:  # not where the encoder turns gradients off
            seen.append((layer, inputs[0].detach(), output))
        return output.clone()  # the activation that follows works in place

    hooks = [layer.register_forward_hook(note) for layer in layers]
    loss = weights @ model.objective.loss(model(samples.x, samples.task).logits, samples.y, reduction="none")
    for hook in hooks:
        hook.remove()
    gradients = torch.autograd.grad(loss, [output for *_, output in seen], materialize_grads=True)
    return [Call(layer, a.float(), d.float()) for (layer, a, _), d in zip(seen, gradients, strict=True)]
