"""Samples on the device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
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
    task: Tensor | None = None
    """Each sample's task, on a stream of tasks."""

    @classmethod
    def of(cls, x: Tensor, y: Tensor, task: Tensor | None = None) -> Self:
        return cls(x, y, torch.arange(len(y), device=y.device), task)

    @classmethod
    def joined(cls, parts: Sequence[Self], device: torch.device) -> Self:
        x, y = (torch.cat([getattr(part, name) for part in parts]).to(device) for name in "xy")
        tasks = [part.task for part in parts if part.task is not None]
        return cls.of(x, y, torch.cat(tasks).to(device) if tasks else None)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def strata(self) -> Tensor:
        """The groups that a memory balances: the classes, or one for all numeric targets."""
        return torch.zeros_like(self.index) if self.y.is_floating_point() else self.y

    def take(self, rows: Tensor) -> Self:
        x, y, index = (tensor.index_select(0, rows) for tensor in (self.x, self.y, self.index))
        return type(self)(x, y, index, None if self.task is None else self.task.index_select(0, rows))

    def batches(self, size: int) -> Iterator[Self]:
        return map(self.take, torch.arange(len(self), device=self.y.device).split(size))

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
    class_weights: Tensor | None = field(default=None, kw_only=True)
    """By label, if classes are weighted. The batches of a step are drawn by them already."""
    people: Tensor | None = field(default=None, kw_only=True)
    """A number for each sample's person, if some people have several rows of a user's table."""
