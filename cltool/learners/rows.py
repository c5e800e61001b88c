"""Rows ready to be fitted, in a form that does not depend on the order of a run's columns or classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import FEWEST_ROWS, aligned, without_rare
from cltool.data.manifest import Column, Inputs
from cltool.data.names import loose

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]

FEWEST_OF_A_CLASS = 3
"""Of a class with fewer rows only its share is learned, since a model of it would give the rows away."""
ABSURD = 10
"""A few targets are mistakes if they lie this many times as far from the median as any other."""


@dataclass(frozen=True)
class Rows:
    inputs: Inputs
    classes: list[str]
    x: Floats
    y: Floats
    """(rows, classes) of probabilities, or (rows, 1) of numbers."""
    weights: Floats
    """How many real rows each one stands for."""

    @classmethod
    def of(cls, x: NDArray[Any], y: NDArray[Any], inputs: Inputs, classes: Sequence[str]) -> Self:
        """Real rows, without what must not be learned: rare categories and absurd targets."""
        x = flat(x)
        own = by_name(without_rare(inputs, x))
        x = aligned(x, inputs, own)
        if not classes:
            sound = is_sound(y)
            return cls(own, [], x[sound], y[sound, None].astype(np.float64), np.ones(sound.sum()))
        present = sorted(np.unique(y), key=lambda label: name_order(classes[label]))
        targets = _without_lone_classes((y[:, None] == present).astype(np.float64))
        return cls(own, [classes[label] for label in present], x, targets, np.ones(len(x)))

    def __len__(self) -> int:
        return len(self.x)

    @property
    def mean(self) -> Floats:
        return np.asarray(np.average(self.y, axis=0, weights=self.weights))

    def sample(self, most: int, rng: np.random.Generator) -> "Rows":
        """About so many at most, which stand for them all. A heavy row is likelier to be drawn."""
        if len(self) <= most:
            return self
        chances = np.minimum(1, self.weights * most / self.weights.sum())
        kept = rng.random(len(self)) < chances
        return Rows(self.inputs, self.classes, self.x[kept], self.y[kept], (self.weights / chances)[kept])


def flat(x: NDArray[Any]) -> Floats:
    return x.reshape(len(x), np.prod(x.shape[1:], dtype=int)).astype(np.float32, copy=False)


def name_order(name: str) -> tuple[str, str]:
    return loose(name), name


def by_name(inputs: Inputs) -> Inputs:
    """With its columns and their categories sorted."""
    if inputs.columns is None:
        return inputs
    columns = [
        Column(
            name=column.name,
            categories=column.categories and sorted(column.categories, key=name_order),
            offset=column.offset,
        )
        for column in sorted(inputs.columns, key=lambda column: name_order(column.name))
    ]
    return inputs.model_copy(update={"columns": columns})


def is_sound(y: NDArray[Any]) -> NDArray[np.bool_]:
    """Which numbers are not absurd. A long tail has no such gap, so it keeps its weight in the mean."""
    distances = np.abs(y.astype(np.float64) - np.median(y))
    ordinary = np.sort(distances[distances > 0])
    if len(ordinary) < FEWEST_ROWS:
        return np.ones(len(y), bool)
    farthest = ordinary[-min(FEWEST_ROWS, 2 + len(ordinary) // 20) :]
    before_gaps = farthest[:-1][farthest[1:] > ABSURD * farthest[:-1]]
    return np.asarray(distances <= before_gaps.min(initial=np.inf))


def _without_lone_classes(targets: Floats) -> Floats:
    lone, shares = targets.sum(axis=0) < FEWEST_OF_A_CLASS, targets.mean(axis=0)
    hidden = targets[:, lone].any(axis=1)
    targets *= 1 - shares[lone].sum()
    targets[:, lone] = shares[lone]
    targets[hidden] = shares
    return targets


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))
