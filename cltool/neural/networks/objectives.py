"""What a model's outputs mean: the loss, distillation, decoding and score of one kind of target."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.neural.networks.preprocess import first_positive

NEAR_ZERO = 2
"""In spreads."""
FURTHEST_OUTPUT = 30
MEAN_WEIGHT = 4
"""Gives the loss for the mean gradients of about the size that the absolute error has."""
MOST_OUTLIERS, OUTLIER_LEAP = 0.02, 5
"""Among this share of the furthest targets, one that is so many times further than the next is absurd."""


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

    def without_outliers(self, y: Tensor) -> Tensor:
        """A domain's targets as they are learned."""
        return y

    def use_least_squares(self) -> None:
        """Called by a method that fits `regression_targets` directly, and not through `loss`."""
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
    For the median, the loss is the absolute error on that scale, rounded off near 0. For the mean, it is the
    deviance of a quasi-likelihood (Wedderburn 1974): the squared error near the origin, and the gamma
    deviance far from it. The score is the mean absolute error.
    """

    kind, dtype, output_weight = "numbers", torch.float32, 40
    origin: Tensor
    spread: Tensor
    offset: Tensor

    def __init__(self, statistic: Literal["mean", "median"] = "median") -> None:
        super().__init__()
        self.aims_at_mean, self.is_linear = statistic == "mean", False
        for name, value in {"origin": 0.0, "spread": 1.0, "offset": 0.0}.items():
            self.register_buffer(name, torch.tensor(value))

    def fit(self, y: Tensor) -> None:
        y = self.without_outliers(y)
        median = y.median()
        self.spread.copy_(first_positive((y.double() - median).abs().mean().float(), median.abs()))
        self.origin.copy_(torch.where((y.min() >= 0) & (median < NEAR_ZERO * self.spread), 0, median))
        self.offset.copy_(self._link(median))

    def without_outliers(self, y: Tensor) -> Tensor:
        """An absurd target, such as 9999999 for an unknown price, is pulled in to the others' range."""
        deviations = (y.double() - y.median()).abs()
        furthest = deviations[deviations > 0].sort().values
        furthest = furthest[-round(MOST_OUTLIERS * len(furthest)) - 1 :]
        before_leaps = furthest[:-1][furthest[1:] > OUTLIER_LEAP * furthest[:-1]]
        return y.clamp(*y[deviations <= before_leaps[0]].aminmax()) if len(before_leaps) else y

    def use_least_squares(self) -> None:
        """Least squares find the mean only on a linear scale."""
        self.is_linear = self.aims_at_mean

    def regression_targets(self, y: Tensor, outputs: int = 1) -> Tensor:
        return self._link(y[:, None]) - self.offset

    def _link(self, y: Tensor) -> Tensor:
        scaled = (y - self.origin) / self.spread
        return scaled if self.is_linear else scaled.asinh()

    def loss(self, outputs: Tensor, y: Tensor, reduction: str = "mean") -> Tensor:
        if not self.aims_at_mean:
            targets = self.regression_targets(y)[:, 0]
            return F.smooth_l1_loss(outputs[:, 0], targets, reduction=reduction, beta=0.1)
        scaled = (y - self.origin) / self.spread
        output = outputs[:, 0] + self.offset
        losses = MEAN_WEIGHT * (_quasi_loss(output, scaled) - _quasi_loss(scaled.asinh(), scaled))
        return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()

    def distillation(self, logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
        return F.mse_loss(logits, teacher_logits)

    def sample(self, outputs: Tensor) -> Tensor:
        noise = torch.randn_like(outputs)
        if not self.aims_at_mean:
            return self.decode(outputs + noise)
        # This noise gives the loss gradients of variance 1, as the absolute error has.
        slope = (outputs[..., 0] + self.offset).clamp(-FURTHEST_OUTPUT, FURTHEST_OUTPUT).cosh() * self.spread
        return self.decode(outputs) + slope * noise[..., 0] / MEAN_WEIGHT

    def decode(self, outputs: Tensor) -> Tensor:
        output = outputs[..., 0] + self.offset
        scaled = output if self.is_linear else output.clamp(-FURTHEST_OUTPUT, FURTHEST_OUTPUT).sinh()
        return scaled * self.spread + self.origin

    def score(self, predicted: Tensor, y: Tensor) -> float:
        return float((predicted.double() - y).abs().mean())


def _quasi_loss(output: Tensor, target: Tensor) -> Tensor:
    """Its slope is (sinh(output) - target) / cosh(output), so it is least where sinh(output) is the mean."""
    return torch.logaddexp(output, -output) - 2 * target * (output / 2).tanh().atan()
