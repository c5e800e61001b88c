"""HAT's hard attention: a mask for each task on every unit of the encoder."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

from cltool.neural.networks.units import Layer, visiting


class HardAttention(nn.Module):
    """a = sigmoid(s e). In training s is `annealed`, and otherwise `steepest`."""

    annealed: Tensor

    def __init__(self, layers: Sequence[Layer], tasks: int, steepest: float) -> None:
        super().__init__()
        self.layers, self.steepest = layers, steepest
        self.sizes = [layer.units for layer in layers]
        self.embedding = nn.Parameter(2 * torch.rand(tasks, sum(self.sizes)))
        self.register_buffer("annealed", torch.tensor(float(steepest)), persistent=False)

    def forward(self, task: Tensor, scale: Tensor | float) -> Tensor:
        return (scale * self.embedding).sigmoid().index_select(0, task)

    def masking(self, task: Tensor) -> AbstractContextManager[None]:
        """A mask is not negative, so it may come before the ReLU and the pooling."""
        masks = self(task, self.annealed if self.training else self.steepest).split(self.sizes, 1)
        shaped = [layer.over_output(mask) for layer, mask in zip(self.layers, masks, strict=True)]
        return visiting(self.layers, lambda number, _, output: output * shaped[number].to(output.dtype))
