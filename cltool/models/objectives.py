"""What a model's outputs mean: the loss, distillation, decoding and score of one kind of target."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor
from torch.nn import functional as F


class Objective(ABC):
    kind: ClassVar[str]
    """The name by which a method declares that it supports this."""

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

    kind = "classes"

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
