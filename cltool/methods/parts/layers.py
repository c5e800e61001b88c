"""What a model's linear layers see of each sample, from which their curvature follows."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.models.encoders.learners import GroupedLinear
from cltool.models.network import Head, Network

Linear = nn.Linear | Head | GroupedLinear


class Call(NamedTuple):
    """One use of a layer. A sample's weight gradient is the outer product of `slopes` and `inputs`.

    Those of a grouped layer have the learners in front.
    """

    layer: nn.Module
    inputs: Tensor
    slopes: Tensor


def trace(model: Network, layers: Iterable[nn.Module], x: Tensor, y: Tensor, weights: Tensor) -> list[Call]:
    """Each use of `layers`, with the gradient of the weighted sum of cross-entropies at its output."""
    seen: list[tuple[nn.Module, Tensor, Tensor]] = []

    def note(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        seen.append((layer, inputs[0].detach(), output))
        return output.clone()  # the activation that follows works in place

    hooks = [layer.register_forward_hook(note) for layer in layers]
    loss = weights @ F.cross_entropy(model(x, model.tasks_of(y)).logits, y, reduction="none")
    for hook in hooks:
        hook.remove()
    slopes = torch.autograd.grad(loss, [output for *_, output in seen], materialize_grads=True)
    return [Call(layer, a.float(), d.float()) for (layer, a, _), d in zip(seen, slopes, strict=True)]
