"""The paper's metrics. Row t of a matrix holds the accuracy on every domain after learning domain t.

An accuracy that was not measured is None, and so is any metric that needs it.
The domains of `without` are left out.
"""

from collections.abc import Container, Iterable, Sequence
from statistics import fmean

Scores = Sequence[float | None]
Matrix = Sequence[Scores]


def average(values: Iterable[float | None]) -> float | None:
    known = _all_known(values)
    return fmean(known) if known else None


def negated(matrix: Matrix) -> Matrix:
    """Of errors, so that higher is better, as the metrics here expect."""
    return [[None if value is None else -value for value in row] for row in matrix]


def mean_of_known(values: Iterable[float | None]) -> float | None:
    return average(value for value in values if value is not None)


def backward_transfer(matrix: Matrix, without: Container[int] = ()) -> float | None:
    """How each old domain's accuracy has changed since it was learned."""
    return average(_minus(matrix[-1][i], matrix[i][i]) for i in range(len(matrix) - 1) if i not in without)


def forward_transfer(matrix: Matrix, untrained: Scores, without: Container[int] = ()) -> float | None:
    """How far above the untrained model each domain stood just before it was learned."""
    return average(_minus(matrix[i - 1][i], untrained[i]) for i in range(1, len(matrix)) if i not in without)


def next_accuracy(matrix: Matrix, without: Container[int] = ()) -> float | None:
    """Where each domain stood just before it was learned, which is what production saw."""
    return average(matrix[i - 1][i] for i in range(1, len(matrix)) if i not in without)


def transfer_over_scratch(matrix: Matrix, alone: Scores) -> float | None:
    """CoSCL's FWT: how much better each domain was learned after the earlier ones than alone."""
    return average(_minus(matrix[i][i], alone[i]) for i in range(1, len(matrix)))


def forgetting(matrix: Matrix, without: Container[int] = ()) -> float | None:
    return average(falls(matrix, without))


def falls(matrix: Matrix, without: Container[int] = ()) -> list[float | None]:
    """How far each old domain has fallen from its best. Negative if the last domain helped it."""
    return [
        _minus(max(_all_known(row[i] for row in matrix[i:-1]), default=None), matrix[-1][i])
        for i in range(len(matrix) - 1)
        if i not in without
    ]


def _minus(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first - second


def _all_known(values: Iterable[float | None]) -> list[float]:
    """The values, or nothing if one is missing."""
    known = []
    for value in values:
        if value is None:
            return []
        known.append(value)
    return known
