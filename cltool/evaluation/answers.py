"""A model's predictions for some rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class ClassAnswers:
    """The most probable class wins, but a class with a threshold is predicted just from that probability up.

    Of several classes that reach their thresholds, the most probable wins.
    """

    logits: Floats
    thresholds: Mapping[int, float] = field(default_factory=dict)
    bias: Floats | None = None
    """Added to the logits to choose a class, but not for its probability."""

    @cached_property
    def log_p(self) -> Floats:
        """Confident answers still differ here, where their probabilities all round to 1."""
        shifted = self.logits - self.logits.max(1, keepdims=True)
        others = np.exp(shifted)
        others[np.arange(len(shifted)), shifted.argmax(1)] = 0
        return shifted - np.log1p(others.sum(1, keepdims=True))

    @cached_property
    def probabilities(self) -> Floats:
        return np.exp(self.log_p)

    @cached_property
    def predicted(self) -> NDArray[np.intp]:
        preference = self.logits if self.bias is None else self.logits + self.bias
        if not self.thresholds:
            return preference.argmax(1)
        limits = np.array([self.thresholds.get(label, np.inf) for label in range(self.logits.shape[1])])
        reached = self.probabilities >= limits
        most_probable = np.where(reached, self.probabilities, -1).argmax(1)
        return np.where(reached.any(1), most_probable, np.where(limits > 1, preference, -np.inf).argmax(1))

    @property
    def confidence(self) -> Floats:
        """The probability of each predicted class."""
        return self.probabilities[np.arange(len(self.logits)), self.predicted]


@dataclass(frozen=True)
class NumberAnswers:
    predicted: Floats
    """In the form in which a stream stores its target, which is less the `offset`."""
    offset: float = 0

    @property
    def values(self) -> Floats:
        """The predictions as users get them."""
        return self.predicted + self.offset
