"""From logits to probabilities that mean what they say. No prediction changes."""

import torch
from torch import Tensor, nn

from cltool.neural.networks.network import padded

INVERSE_TEMPERATURES = [2 ** (eighth / 8) for eighth in range(-64, 49)]
DECAY = 0.5
"""Of earlier domains' losses. They are of earlier models, but keep a small domain from deciding alone."""


class Calibration(nn.Module):
    """Temperature scaling (Guo et al., ICML 2017), with offsets that undo class weights."""

    gain: Tensor
    """The inverse temperature."""
    offsets: Tensor
    log_losses: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("gain", torch.ones(()))
        self.register_buffer("offsets", torch.zeros(classes))
        self.register_buffer("log_losses", torch.zeros(len(INVERSE_TEMPERATURES), dtype=torch.float64))

    @property
    def is_fitted(self) -> bool:
        return bool(self.log_losses.any())

    def forward(self, logits: Tensor) -> Tensor:
        return self.gain * logits + self.offsets

    def add_classes(self, classes: int) -> None:
        self.offsets = padded(self.offsets, 0, classes)

    def undo(self, class_weights: Tensor) -> None:
        """A weight multiplies the odds that a model learns for its class."""
        self.offsets = padded(-class_weights.log(), 0, len(self.offsets))

    def fit(self, logits: Tensor, y: Tensor) -> None:
        """On a domain's held-out samples."""
        rival = logits.scatter(1, y[:, None], -torch.inf).argmax(1)
        label_smoothing = 1 / (len(y) + 2)  # Platt's: a few rows without a mistake do not justify certainty
        targets, shares = (
            torch.stack([y, rival], 1),
            logits.new_tensor([1 - label_smoothing, label_smoothing]),
        )
        log_p = (
            (factor * logits + self.offsets).log_softmax(1).gather(1, targets)
            for factor in INVERSE_TEMPERATURES
        )
        self.log_losses.mul_(DECAY).sub_(torch.stack([(pair * shares).sum() for pair in log_p]))
        self.gain.fill_(INVERSE_TEMPERATURES[int(self.log_losses.argmin())])
