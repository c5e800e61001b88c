"""An encoder as layers of units, for the methods that protect or connect whole units.

A unit is a channel or a neuron. Those of all learners are numbered through, one learner after another.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from cltool.errors import Unsuited
from cltool.neural.encoders.learners import Chain, GroupedLinear

Weighted = nn.Conv2d | nn.Linear | GroupedLinear


@dataclass(frozen=True)
class Layer:
    module: Weighted
    learners: int

    @property
    def weights(self) -> tuple[Tensor, Tensor]:
        """With the biases."""
        assert self.module.bias is not None
        return self.module.weight, self.module.bias

    @property
    def units(self) -> int:
        return self.weights[1].numel()

    @property
    def fan_in(self) -> int:
        return self.module.weight.numel() // self.units

    def rows(self) -> Tensor:
        """A copy of each unit's incoming weights, and last its bias."""
        return torch.cat([weight.detach().reshape(self.units, -1) for weight in self.weights], 1)

    def set_rows(self, rows: Tensor) -> None:
        for weight, values in zip(self.weights, self.split(rows), strict=True):
            weight.detach().copy_(values)

    def fresh_rows(self) -> Tensor:
        """As torch initialises a layer."""
        return self.rows().uniform_(-(self.fan_in**-0.5), self.fan_in**-0.5)

    def split(self, rows: Tensor) -> list[Tensor]:
        """Anything of the shape of `rows`, in the shapes of `weights`."""
        parts = rows.split(self.fan_in, 1)
        return [part.reshape(weight.shape) for part, weight in zip(parts, self.weights, strict=True)]

    def by_source(self, below: Tensor | None, otherwise: bool) -> Tensor:
        """For each place in `rows`, the flag of the unit `below` that feeds it, if there is one."""
        flags = torch.full_like(self.rows(), otherwise, dtype=torch.bool)
        if below is not None:
            sources = below.view(self.learners, 1, -1)
            sources = sources.repeat_interleave(self.fan_in // sources.shape[2], 2)
            flags.view(self.learners, -1, self.fan_in + 1)[..., :-1] = sources
        return flags

    def over_output(self, values: Tensor) -> Tensor:
        """(samples, units), shaped to multiply the layer's output."""
        if isinstance(self.module, GroupedLinear):
            return values.unflatten(1, (self.learners, -1)).transpose(0, 1)
        return values[..., None, None] if isinstance(self.module, nn.Conv2d) else values

    def by_unit(self, output: Tensor) -> Tensor:
        """(samples, units): the layer's output, averaged over any map."""
        if isinstance(self.module, GroupedLinear):
            return output.transpose(0, 1).flatten(1)
        return output.mean((2, 3)) if isinstance(self.module, nn.Conv2d) else output


def layers_of(encoder: nn.Module) -> list[Layer]:
    """In order. Empty unless the encoder is a chain."""
    if not isinstance(encoder, Chain):
        return []
    return [Layer(module, encoder.learners) for module in encoder.modules() if isinstance(module, Weighted)]


def require_layers(encoder: nn.Module, method: str) -> list[Layer]:
    if not (layers := layers_of(encoder)):
        raise Unsuited(
            f"{method} protects single units, so it needs hidden layers with no shortcut or BatchNorm. "
            "Set model.encoder to cnn, alexnet, mlp or a frozen one."
        )
    return layers


@contextmanager
def visiting(
    layers: Sequence[Layer], visit: Callable[[int, Tensor, Tensor], Tensor | None]
) -> Iterator[None]:
    """Meanwhile `visit` gets each layer's number, input and output before the ReLU. It may replace that."""

    def hook(number: int, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor | None:
        return visit(number, inputs[0], output)

    with ExitStack() as hooks:
        for number, layer in enumerate(layers):
            hooks.enter_context(layer.module.register_forward_hook(partial(hook, number)))
        yield
