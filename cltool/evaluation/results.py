"""What a run achieved."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Results:
    """Accuracies are in percent, over the domains learned so far. None is a value that is undefined."""

    run: str
    method: str
    seed: int
    domains: list[str]
    learned: int
    complete: bool
    acc: float | None
    bwt: float | None
    fwt: float | None
    forgetting: float | None
    validation_acc: float | None
    matrix: list[list[float | None]]
    untrained: list[float | None]
    coefficients: list[dict[str, Any]]
    parameters: int
    state_bytes: int
    steps: int
    train_seconds: float
