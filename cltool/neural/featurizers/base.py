"""The featurizers that are made of torch modules."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cltool.data.manifest import Inputs
from cltool.neural.pretrained.base import Pretrained, digest_of
from cltool.neural.training.state import load_state

Raw = Tensor | NDArray[Any]
"""Samples as a stream stores them. Rows with text can only be an array."""


class Featurizer(ABC):
    """A `cltool.learners.base.Featurizer` that can also be called on tensors, and traced.

    It is not a module, so that no checkpoint repeats it. A run stores its `state` once.
    """

    name: str
    module: nn.Module
    outputs: Inputs
    """For the inputs that it was built for."""
    recipe: str
    """Whatever else the outputs depend on."""
    slab_rows = 256
    """Samples whose outputs are computed and kept together."""

    def outputs_for(self, inputs: Inputs) -> Inputs:
        """The form of its outputs, for a table that may have gained columns or categories since."""
        return self.outputs

    @abstractmethod
    def __call__(self, x: Raw) -> Tensor:
        """Featurize any number of samples."""

    @torch.no_grad()
    def encode(self, x: NDArray[Any]) -> NDArray[Any]:
        return self(x).cpu().numpy()

    def trace(self, values: Tensor | None, tokens: Sequence[Tensor]) -> Tensor:
        """The same in one traceable pass, with the tokens of each column of text."""
        return self.module(values)

    def fetch(self) -> None:
        for module in self.module.modules():
            if isinstance(module, Pretrained):
                module.fetch()

    def state(self) -> dict[str, NDArray[Any]]:
        return {key: tensor.cpu().contiguous().numpy() for key, tensor in self.module.state_dict().items()}

    def load(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Raises StateMismatch unless `state` has just the keys that `state()` gives."""
        load_state(self.module, {key: torch.tensor(array) for key, array in state.items()})

    def warn_if_truncated(self) -> None:
        """Log what the user should know of the samples since the last call."""
        return

    def digest(self) -> str:
        """Equal for featurizers that give the same outputs."""
        return digest_of(self.module, self.recipe)
