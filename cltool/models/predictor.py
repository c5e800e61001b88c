"""The model as a user calls it."""

from collections.abc import Iterable, Sequence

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
        return torch.cat([self.network.logits(slab, self._for_each(slab, task)) for slab in self._slabs(x)])

    def encoded(self, x: Raw) -> Tensor:
        """As the network takes them."""
        return torch.cat(list(self._slabs(x)))

    def tell(self) -> None:
        if self.front:
            self.front.tell()

    def _slabs(self, x: Raw) -> Iterable[Tensor]:
        if not (front := self.front):
            return [torch.as_tensor(x)]
        return (front(x[start : start + front.slab_rows]) for start in range(0, len(x) or 1, front.slab_rows))

    def _for_each(self, x: Tensor, task: int | None) -> Tensor | None:
        return None if task is None else torch.full([x.shape[0]], task, device=x.device)
