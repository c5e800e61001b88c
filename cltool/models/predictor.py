"""The model as a user calls it."""

import torch
from torch import Tensor, nn

from cltool.models.encoders.pretrained import FrozenEncoder
from cltool.models.network import Network


class Predictor(nn.Module):
    """From raw inputs, through any frozen encoder and the network, to outputs and features.

    `forward` is one traceable pass. The other methods take any number of samples, on any device.
    """

    def __init__(self, network: Network, frozen: FrozenEncoder | None) -> None:
        super().__init__()
        self.network, self.frozen, self.objective = network, frozen, network.objective
        self.front = frozen.module if frozen else nn.Identity()

    def forward(self, x: Tensor, task: int | None = None) -> Tensor:
        return self.network(self.front(x), self._for_each(x, task)).logits

    def outputs(self, x: Tensor, task: int | None = None) -> Tensor:
        return self.network.logits(self._encoded(x), self._for_each(x, task))

    def features(self, x: Tensor) -> Tensor:
        return self.network.features(self._encoded(x))

    def _encoded(self, x: Tensor) -> Tensor:
        return self.frozen(x) if self.frozen else x

    def _for_each(self, x: Tensor, task: int | None) -> Tensor | None:
        return None if task is None else torch.full([x.shape[0]], task, device=x.device)
