"""The paper's metrics. Row t of a matrix holds the accuracy on every domain after learning domain t."""

from collections.abc import Iterable, Sequence
from statistics import fmean

Matrix = Sequence[Sequence[float]]


def backward_transfer(matrix: Matrix) -> float | None:
    """How each old domain's accuracy has changed since it was learned."""
    return mean(matrix[-1][i] - matrix[i][i] for i in range(len(matrix) - 1))


def forward_transfer(matrix: Matrix, untrained: Sequence[float]) -> float | None:
    """How far above the untrained model each domain stood just before it was learned."""
    return mean(matrix[i - 1][i] - untrained[i] for i in range(1, len(matrix)))


def forgetting(matrix: Matrix) -> float | None:
    """How far each old domain has fallen from its best. Negative if the last domain helped the others."""
    return mean(max(row[i] for row in matrix[i:-1]) - matrix[-1][i] for i in range(len(matrix) - 1))


def mean(values: Iterable[float | None]) -> float | None:
    """Of the values that are defined, if any are."""
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None
