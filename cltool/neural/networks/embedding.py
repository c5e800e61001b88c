"""Periodic embeddings of a table's numbers (Gorishniy, Rubachev and Babenko, NeurIPS 2022).

With them an MLP quickly learns a sharp curve of one column, such as the hours of a day.
"""

import torch
from torch import Tensor, nn

FREQUENCIES, FREQUENCY_SPREAD, FEATURES = 8, 2, 8
MOST_VALUES = 1024
"""A wide table gets fewer features for each column, or none, so that the curvature anchor still fits."""


class PeriodicEmbedding(nn.Module):
    """Appends relu(W [sin fx, cos fx] + b) for each of the first `columns` of `inputs` values. All learn."""

    def __init__(self, inputs: int, columns: int, features: int) -> None:
        super().__init__()
        self.columns, self.shape = columns, (inputs + columns * features,)
        self.frequencies = nn.Parameter(FREQUENCY_SPREAD * torch.randn(columns, 1, FREQUENCIES))
        self.weight = nn.Parameter(torch.randn(columns, 2 * FREQUENCIES, features) / (2 * FREQUENCIES) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(columns, 1, features))

    def forward(self, x: Tensor) -> Tensor:
        angles = x[:, : self.columns].T[..., None] * self.frequencies
        features = torch.baddbmm(self.bias, torch.cat([angles.sin(), angles.cos()], 2), self.weight).relu()
        return torch.cat([x, features.transpose(0, 1).flatten(1)], 1)


def embedding_for(inputs: int, columns: int) -> PeriodicEmbedding | None:
    features = min(FEATURES, (MOST_VALUES - inputs) // columns) if columns else 0
    return PeriodicEmbedding(inputs, columns, features) if features > 1 else None
