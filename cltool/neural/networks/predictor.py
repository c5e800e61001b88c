"""The model as a user calls it."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from cltool.neural.featurizers.base import Featurizer, Raw
from cltool.neural.networks.network import Network


class Predictor(nn.Module):
    """From raw inputs, through any featurizer and the network, to outputs.

    `forward` is one traceable pass. The other methods take any number of samples, on any device.
    """

    def __init__(self, network: Network, featurizer: Featurizer | None) -> None:
        super().__init__()
        self.network, self.featurizer, self.objective = network, featurizer, network.objective
        self.featurizer_module = featurizer.module if featurizer else None

    def forward(
        self, values: Tensor | None, tokens: Sequence[Tensor] = (), task: int | None = None
    ) -> Tensor:
        x = self.featurizer.trace(values, tokens) if self.featurizer else values
        assert x is not None
        return self.network(x, self._for_each(x, task)).logits

    def outputs(self, x: Raw, task: int | None = None) -> Tensor:
        return torch.cat([self.network.logits(slab, self._for_each(slab, task)) for slab in self._slabs(x)])

    def encoded(self, x: Raw) -> Tensor:
        """As the network takes them."""
        return torch.cat(list(self._slabs(x)))

    def warn_if_truncated(self) -> None:
        if self.featurizer:
            self.featurizer.warn_if_truncated()

    def _slabs(self, x: Raw) -> Iterable[Tensor]:
        if not (featurizer := self.featurizer):
            return [torch.as_tensor(x)]
        return (
            featurizer(x[start : start + featurizer.slab_rows])
            for start in range(0, len(x) or 1, featurizer.slab_rows)
        )

    def _for_each(self, x: Tensor, task: int | None) -> Tensor | None:
        return None if task is None else torch.full([x.shape[0]], task, device=x.device)
