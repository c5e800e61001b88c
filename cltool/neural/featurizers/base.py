"""What every featurizer does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from torch import Tensor, nn

from cltool.data.manifest import Inputs
from cltool.neural.pretrained.base import Pretrained, digest_of

Raw = Tensor | NDArray[Any]
"""Samples as a stream stores them. Rows with text can only be an array."""


class Featurizer(ABC):
    """Not a module, so that no checkpoint repeats it. A run stores its `module` once."""

    name: str
    module: nn.Module
    outputs: Inputs
    recipe: str
    """Whatever else the outputs depend on."""
    slab_rows = 256
    """Samples whose outputs are computed and kept together."""

    def fetch(self) -> None:
        for module in self.module.modules():
            if isinstance(module, Pretrained):
                module.fetch()

    @abstractmethod
    def __call__(self, x: Raw) -> Tensor:
        """Of any number of samples."""

    def trace(self, values: Tensor | None, tokens: Sequence[Tensor]) -> Tensor:
        """The same in one traceable pass, with the tokens of each column of text."""
        return self.module(values)

    def warn_if_truncated(self) -> None:
        """Log what the user should know of the samples since the last call."""
        return

    def digest(self) -> str:
        """Equal for featurizers that give the same outputs."""
        return digest_of(self.module, self.recipe)
