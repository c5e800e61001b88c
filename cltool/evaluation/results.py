"""What a run achieved."""

from dataclasses import dataclass
from typing import Any

from cltool.evaluation.class_scores import Baseline
from cltool.evaluation.current import ClassFigures
from cltool.evaluation.gates import Gated
from cltool.evaluation.number_scores import NumberBaseline


@dataclass(frozen=True)
class Results(Gated):
    """Accuracies are in percent, over the domains learned so far. None is a value that is undefined.

    With a numeric `target`, `matrix` and the figures that follow from it are in MAE. Transfer is still
    positive where it helps, and forgetting where it harms.
    """

    run: str
    method: str
    seed: int
    domains: list[str]
    forgotten: list[str]
    """Domains that were erased. No figure counts them."""
    estimated: list[str]
    """Domains whose current scores come from stand-ins."""
    generated_data: bool
    """Whether the stream is a generated look-alike of a data set."""
    learned: int
    complete: bool
    target: str | None
    acc: float | None
    auc: float | None
    mae: float | None
    rmse: float | None
    r2: float | None
    rare_class: ClassFigures | None
    baseline: Baseline | NumberBaseline | None
    next: float | None
    """The mean score on each domain just before it was learned."""
    test_only: float | None
    """The mean score on the domains that are only tested on."""
    bwt: float | None
    fwt: float | None
    forgetting: float | None
    validation_acc: float | None
    validation_mae: float | None
    matrix: list[list[float | None]]
    untrained: list[float | None]
    coefficients: list[dict[str, Any]]
    parameters: int
    trainable_parameters: int | None
    flops: float | None
    state_bytes: int
    steps: int
    train_seconds: float

    @property
    def score(self) -> float | None:
        return self.mae if self.target else self.acc
