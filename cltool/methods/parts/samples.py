"""Samples on the device."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Samples:
    x: Tensor
    """Inputs as the stream stores them."""
    y: Tensor
    index: Tensor
    """Each sample's row in its domain, or its slot in the memory: the key to whatever is cached for it."""

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Tensor) -> Self:
        """Some rows of a whole domain or memory."""
        return type(self)(self.x.index_select(0, rows), self.y.index_select(0, rows), rows)

    def shuffled(self, most: int | None = None) -> Self:
        """All rows in random order, or the first `most` of those."""
        return self.take(torch.randperm(len(self), device=self.y.device)[:most])


@dataclass(frozen=True)
class Domain:
    """All that a method may know of the domain that it is learning."""

    number: int
    """From 0."""
    samples: Samples
    steps: int
    batch_size: int
