"""What a run achieved."""

from dataclasses import dataclass
from typing import Any

from cltool.evaluation.class_scores import Baseline


@dataclass(frozen=True)
class Results:
    """Accuracies are in percent, over the domains learned so far. None is a value that is undefined."""

    run: str
    method: str
    seed: int
    domains: list[str]
    forgotten: list[str]
    """Domains whose samples were erased. No figure counts them."""
    learned: int
    complete: bool
    acc: float | None
    auc: float | None
    baseline: Baseline | None
    next: float | None
    """The mean accuracy on each domain just before it was learned."""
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
