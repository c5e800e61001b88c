"""Low-rank adapters (Hu et al., ICLR 2022).

They change a weight itself and not its layer's output, so they also hold where a model reads the weight
without calling the layer, as torch's attention does.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

SCALE = 2
LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.MultiheadAttention)


class LowRank(nn.Module):
    """W + 2 BA, where B starts at zero."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        inputs = weight[0].numel()
        self.down = nn.Parameter((2 * torch.rand(rank, inputs) - 1) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(len(weight), rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight.add((self.up @ self.down).view(weight.shape), alpha=SCALE)


def add_adapters(model: nn.Module, rank: int, spared: nn.Module | None = None) -> None:
    for layer in list(model.modules()):
        is_adaptable = isinstance(layer, LAYERS) or type(layer).__name__ == "Conv1D"  # GPT-2's linear layer
        for name, weight in list(layer.named_parameters(recurse=False)) if is_adaptable else ():
            if name.endswith("weight") and layer is not spared:
                parametrize.register_parametrization(layer, name, LowRank(weight, rank), unsafe=True)


def merge_adapters(model: nn.Module) -> None:
    """Into the weights, which copies of the model share: those are of no use afterwards."""
    for layer in list(model.modules()):
        for name in adapted_weights(layer):
            parametrize.remove_parametrizations(layer, name)


def adapted_weights(layer: nn.Module) -> list[str]:
    changes = getattr(layer, "parametrizations", {})
    return [name for name, chain in changes.items() if isinstance(chain[0], LowRank)]
