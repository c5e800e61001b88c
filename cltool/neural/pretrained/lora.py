"""Low-rank adapters (Hu et al., ICLR 2022).

They change a weight itself and not its layer's output, so they also hold where a model reads the weight
without calling the layer, as torch's attention does.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from cltool.config.networks import ModelSettings
from cltool.data.names import some
from cltool.errors import InputError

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


class NamedAdapters(nn.ModuleDict):
    """The adapters of one weight. Those apply that are named in `active`, a list that all weights share."""

    def __init__(self, active: list[str]) -> None:
        super().__init__()
        self.active = active

    def forward(self, weight: Tensor) -> Tensor:
        for name in self.active:
            weight = self[name](weight)
        return weight

    @torch.no_grad()
    def merge(self, shares: Mapping[str, float], into: str) -> None:
        """The factors are set side by side, until the change itself is smaller."""
        up = torch.cat([share * self[name].get_parameter("up") for name, share in shares.items()], 1)
        down = torch.cat([self[name].get_parameter("down") for name in shares])
        if len(down) > (rank := min(len(up), down.shape[1])):
            unit = torch.eye(rank, device=up.device)
            up, down = (unit, up @ down) if rank == len(up) else (up @ down, unit)
        self[into].up, self[into].down = nn.Parameter(up), nn.Parameter(down)


def adaptable_weights(
    model: nn.Module, settings: ModelSettings, spared: nn.Module | None = None
) -> list[tuple[nn.Module, str]]:
    """Each matrix or convolution that the settings give an adapter, as its layer and its name there."""
    layers = {
        path: layer
        for path, layer in model.named_modules()
        # Conv1D is GPT-2's linear layer.
        if (isinstance(layer, LAYERS) or type(layer).__name__ == "Conv1D") and layer is not spared
    }
    endings = (settings.adapted_layers or "").replace(",", " ").split()
    for ending in endings:
        if not any(f".{path}".endswith(f".{ending}") for path in layers):
            known = list(dict.fromkeys(path.rpartition(".")[2] for path in layers))
            raise InputError(f"model.adapted_layers names '{ending}', but the layers are {some(known, 12)}.")
    return [
        (layer, name)
        for path, layer in layers.items()
        if not endings or any(f".{path}".endswith(f".{ending}") for ending in endings)
        for name, _ in layer.named_parameters(recurse=False)
        if name.endswith("weight")
    ]


def add_adapters(model: nn.Module, settings: ModelSettings, spared: nn.Module | None = None) -> None:
    for layer, name in adaptable_weights(model, settings, spared):
        adapter = LowRank(layer.get_parameter(name), settings.rank)
        parametrize.register_parametrization(layer, name, adapter, unsafe=True)


def merge_adapters(model: nn.Module) -> None:
    """Into the weights, which copies of the model share: those are of no use afterwards."""
    for layer in list(model.modules()):
        for name in adapted_weights(layer):
            parametrize.remove_parametrizations(layer, name)


def adapted_weights(layer: nn.Module) -> dict[str, LowRank]:
    """The adapter that model.adapter has given each of the layer's weights."""
    changes = getattr(layer, "parametrizations", {})
    return {name: chain[0] for name, chain in changes.items() if isinstance(chain[0], LowRank)}
