"""The curvature anchor for low-rank adapters: the change of old domains' logits, to second order."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from cltool.neural.networks.network import Network
from cltool.neural.pretrained.lora import SCALE, adapted_weights

BATCH_ROWS = 32


class AdapterFactors(nn.Module):
    a: Tensor
    """The second moment of a layer's inputs. A token counts by the squared gradient at its output."""
    g: Tensor
    """The share of those squared gradients that falls to each output."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.register_buffer("a", torch.zeros(layer.in_features, layer.in_features))
        self.register_buffer("g", torch.zeros(layer.out_features))


class AdapterAnchor(nn.Module):
    """Σ tr(Δ A Δᵀ diag g) over the adapted linear layers, with A summed and g averaged over old domains."""

    def __init__(self, model: Network, widest: int) -> None:
        super().__init__()
        self.layers = [
            layer
            for layer in model.modules()
            if isinstance(layer, nn.Linear) and adapted_weights(layer) and layer.in_features <= widest
        ]
        self.adapters = [adapted_weights(layer)["weight"] for layer in self.layers]
        self.sums = [AdapterFactors(layer) for layer in self.layers]
        self.factors = nn.ModuleList(self.sums)

    def begin(self) -> None:
        """Hold the adapters where they are now."""
        self.starts = [
            (adapter.up.detach().clone(), adapter.down.detach().clone()) for adapter in self.adapters
        ]

    def forward(self) -> Tensor | float:
        """Δ = 2 (BA - B₀A₀) is never formed: it is a product of two thin matrices."""
        total: Tensor | float = 0
        for adapter, (up, down), sums in zip(self.adapters, self.starts, self.sums, strict=True):
            left, right = torch.cat([adapter.up, -up], 1), torch.cat([adapter.down, down])
            shares = sums.g / sums.g.sum().clamp(min=1e-12)
            total = total + ((right @ sums.a @ right.T) * ((left.T * shares) @ left)).sum()
        return SCALE**2 * total

    def absorb(self, model: Network, x: Tensor) -> None:
        """Add a domain's factors, from one random projection of each sample's centred logits."""
        squares = {
            layer: torch.zeros_like(sums.g) for layer, sums in zip(self.layers, self.sums, strict=True)
        }
        factors = dict(zip(self.layers, self.sums, strict=True))
        with model.evaluating():
            for batch in x.split(BATCH_ROWS):
                for layer, inputs, gradients in self._trace(model, batch):
                    factors[layer].a.addmm_(inputs.T * gradients.square().sum(1), inputs, alpha=1 / len(x))
                    squares[layer] += gradients.square().sum(0)
        for layer, square in squares.items():
            factors[layer].g += square / square.sum().clamp(min=1e-30)

    def _trace(self, model: Network, x: Tensor) -> list[tuple[nn.Linear, Tensor, Tensor]]:
        """Each use of a layer, with a row of inputs and a row of output gradients for each token."""
        calls: list[tuple[nn.Linear, Tensor, Tensor]] = []

        def note(layer: nn.Linear, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            calls.append((layer, inputs[0].detach(), output))
            return output.clone()  # the activation that follows may work in place

        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_hook(note))
            logits = model(x).logits
        if not calls:
            return []
        signs = 2 * torch.randint_like(logits, 2) - 1
        projection = (signs * (logits - logits.mean(1, keepdim=True))).sum() / logits.shape[1] ** 0.5
        gradients = torch.autograd.grad(projection, [output for *_, output in calls], materialize_grads=True)
        return [
            (layer, inputs.flatten(0, -2).float(), gradient.flatten(0, -2).float())
            for (layer, inputs, _), gradient in zip(calls, gradients, strict=True)
        ]
