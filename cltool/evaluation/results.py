"""What a run achieved."""

from dataclasses import dataclass
from typing import Any

from cltool.evaluation.class_scores import Baseline
from cltool.evaluation.number_scores import NumberBaseline


@dataclass(frozen=True)
class Results:
    """Accuracies are in percent, over the domains learned so far. None is a value that is undefined.

    With a numeric `target`, `matrix` and the figures that follow from it are in MAE. Transfer is still
    positive where it helps, and forgetting where it harms.
    """

    run: str
    method: str
    seed: int
    domains: list[str]
    forgotten: list[str]
    """Domains whose samples were erased. No figure counts them."""
    learned: int
    complete: bool
    target: str | None
    acc: float | None
    auc: float | None
    mae: float | None
    rmse: float | None
    r2: float | None
    baseline: Baseline | NumberBaseline | None
    next: float | None
    """The mean accuracy on each domain just before it was learned."""
    bwt: float | None
    fwt: float | None
    forgetting: float | None
    validation_acc: float | None
    validation_mae: float | None
    matrix: list[list[float | None]]
    untrained: list[float | None]
    coefficients: list[dict[str, Any]]
    parameters: int
    state_bytes: int
    steps: int
    train_seconds: float

    @property
    def score(self) -> float | None:
        return self.mae if self.target else self.acc
