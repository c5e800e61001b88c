"""From logits to an answer: a class, and each class's probability."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cltool.neural.networks.calibration import Calibration


class Answers(NamedTuple):
    predicted: Tensor
    log_p: Tensor

    @property
    def confidence(self) -> Tensor:
        """The probability of each predicted class."""
        return self.log_p.gather(1, self.predicted[:, None])[:, 0].exp()


class Decision(nn.Module):
    """The largest logit wins, but a class with a threshold is predicted just from that probability up.

    Of several classes that reach their thresholds, the most probable wins.
    """

    thresholds: Tensor | None

    def __init__(
        self, calibration: Calibration | None, classes: int, thresholds: Mapping[int, float]
    ) -> None:
        super().__init__()
        self.calibration = calibration or nn.Identity()
        limits = torch.tensor(
            [thresholds.get(label, torch.inf) for label in range(classes)], dtype=torch.float64
        )
        self.register_buffer("thresholds", limits if thresholds else None)

    def forward(self, logits: Tensor) -> Answers:
        log_p = self.calibration(logits).log_softmax(1)
        if self.thresholds is None:
            return Answers(logits.argmax(1), log_p)
        p, thresholds = log_p.exp(), self.thresholds.to(log_p)
        reached = p >= thresholds
        others = torch.where(thresholds > 1, logits, -torch.inf)
        return Answers(
            torch.where(reached.any(1, keepdim=True), torch.where(reached, p, -1), others).argmax(1), log_p
        )
