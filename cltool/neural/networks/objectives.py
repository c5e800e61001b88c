"""What a model's outputs mean: the loss, distillation, decoding and score of one kind of target."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.neural.networks.preprocess import first_positive

NEAR_ZERO = 2
"""In spreads."""


class Objective(ABC):
    kind: ClassVar[str]
    """The name by which a method declares that it supports this."""
    dtype: ClassVar[torch.dtype]
    """Of targets."""
    output_weight: ClassVar[float] = 1
    """Makes a squared difference of outputs count as one of logits does."""

    def fit(self, y: Tensor) -> None:
        """To the first domain's training targets."""
        return

    @abstractmethod
    def regression_targets(self, y: Tensor, outputs: int) -> Tensor:
        """The outputs that a least-squares fit aims at."""

    @abstractmethod
    def loss(self, outputs: Tensor, y: Tensor, reduction: str = "mean") -> Tensor: ...

    @abstractmethod
    def distillation(self, logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
        """The mean loss against another model's outputs."""

    @abstractmethod
    def sample(self, outputs: Tensor) -> Tensor:
        """Targets drawn from the model's own distribution, as the Fisher information needs them."""

    @abstractmethod
    def decode(self, outputs: Tensor) -> Tensor:
        """The predicted targets."""

    @abstractmethod
    def score(self, predicted: Tensor, y: Tensor) -> float:
        """An entry of a run's matrix."""


class Classification(Objective):
    """Outputs are logits, targets are positions among the classes, and the score is accuracy in percent."""

    kind, dtype = "classes", torch.int64

    def regression_targets(self, y: Tensor, outputs: int) -> Tensor:
        return F.one_hot(y, outputs)

    def loss(self, outputs: Tensor, y: Tensor, reduction: str = "mean") -> Tensor:
        return F.cross_entropy(outputs, y, reduction=reduction)

    def distillation(self, logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
        """KD_τ: the mean cross-entropy against the teacher's softened softmax, with no τ² factor."""
        return F.cross_entropy(logits / temperature, (teacher_logits / temperature).softmax(1))

    def sample(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1).multinomial(1)[:, 0]

    def decode(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(-1)

    def score(self, predicted: Tensor, y: Tensor) -> float:
        return 100 * int((predicted == y).sum()) / len(y)


class Regression(Objective, nn.Module):
    """The one output is asinh((y - origin) / spread) - offset, which keeps far targets within reach.

    The origin is the median, or 0 for a quantity such as a count or a price, whose causes multiply.
    The loss is the absolute error on that scale, rounded off near 0. The score is the mean absolute error.
    """

    kind, dtype, output_weight = "numbers", torch.float32, 40
    origin: Tensor
    spread: Tensor
    offset: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, value in {"origin": 0.0, "spread": 1.0, "offset": 0.0}.items():
            self.register_buffer(name, torch.tensor(value))

    def fit(self, y: Tensor) -> None:
        median = y.median()
        self.spread.copy_(first_positive((y.double() - median).abs().mean().float(), median.abs()))
        self.origin.copy_(torch.where((y.min() >= 0) & (median < NEAR_ZERO * self.spread), 0, median))
        self.offset.copy_(((median - self.origin) / self.spread).asinh())

    def regression_targets(self, y: Tensor, outputs: int = 1) -> Tensor:
        return ((y[:, None] - self.origin) / self.spread).asinh() - self.offset

    def loss(self, outputs: Tensor, y: Tensor, reduction: str = "mean") -> Tensor:
        return F.smooth_l1_loss(
            outputs[:, 0], self.regression_targets(y)[:, 0], reduction=reduction, beta=0.1
        )

    def distillation(self, logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
        return F.mse_loss(logits, teacher_logits)

    def sample(self, outputs: Tensor) -> Tensor:
        return self.decode(outputs + torch.randn_like(outputs))

    def decode(self, outputs: Tensor) -> Tensor:
        return (outputs[..., 0] + self.offset).clamp(-30, 30).sinh() * self.spread + self.origin

    def score(self, predicted: Tensor, y: Tensor) -> float:
        return float((predicted.double() - y).abs().mean())
