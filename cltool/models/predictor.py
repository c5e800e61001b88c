"""The model as a user calls it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cltool.models.fronts.base import Front, Raw
from cltool.models.network import Network


class Predictor(nn.Module):
    """From raw inputs, through any front and the network, to outputs.

    `forward` is one traceable pass. The other methods take any number of samples, on any device.
    """

    def __init__(self, network: Network, front: Front | None) -> None:
        super().__init__()
        self.network, self.front, self.objective = network, front, network.objective
        self.front_module = front.module if front else None

    def forward(
        self, values: Tensor | None, tokens: Sequence[Tensor] = (), task: int | None = None
    ) -> Tensor:
        x = self.front.trace(values, tokens) if self.front else values
        assert x is not None
        return self.network(x, self._for_each(x, task)).logits

    def outputs(self, x: Raw, task: int | None = None) -> Tensor:
        return self.network.logits(encoded := self.encoded(x), self._for_each(encoded, task))

    def encoded(self, x: Raw) -> Tensor:
        """As the network takes them."""
        return self.front(x) if self.front else torch.as_tensor(x)

    def tell(self) -> None:
        if self.front:
            self.front.tell()

    def _for_each(self, x: Tensor, task: int | None) -> Tensor | None:
        return None if task is None else torch.full([x.shape[0]], task, device=x.device)
