"""What is predicted: classes or a number. All that differs between the two in answers and scores is here."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import atanh, sqrt, tanh
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cltool.arrays import average_ranks
from cltool.data.manifest import Manifest
from cltool.data.names import position_of
from cltool.errors import InputError
from cltool.evaluation.answers import ClassAnswers, Floats, NumberAnswers
from cltool.evaluation.class_scores import Baseline, Scores
from cltool.evaluation.metrics import mean_of_known
from cltool.evaluation.number_scores import NumberBaseline, NumberScores
from cltool.evaluation.uncertainty import Estimate, Z
from cltool.named_numbers import NamedNumbers, named_numbers

Answers = ClassAnswers | NumberAnswers
AnyScores = Scores | NumberScores

CHANCE = 50
"""The skill of a model that cannot rank rows."""
MIN_ROWS_FOR_A_CORRELATION = 10


class Answered(NamedTuple):
    """A model's predictions for some rows, with the truth."""

    answers: Any
    y: NDArray[Any]
    weights: NDArray[Any] | None = None


class Target(ABC):
    kind: ClassVar[str]
    """The name by which a learner declares that it can learn this."""
    metric: ClassVar[str]
    """What a run's matrix holds."""
    sign: ClassVar[int]
    """1 where a higher `metric` is better, and -1 where a lower one is."""
    metrics: ClassVar[tuple[str, ...]]
    figures: ClassVar[tuple[str, ...]]
    """The metrics that results show."""

    @abstractmethod
    def answers(self, outputs: Floats, bias: Floats | None = None) -> Answers: ...

    @abstractmethod
    def score(self, rows: Answered) -> float:
        """Compute the `metric` alone, which is cheaper than all `scores`."""

    @abstractmethod
    def skill(self, answers: Any, y: NDArray[Any]) -> Estimate | None:
        """Measure how well the rows are ranked, from CHANCE to 100: the AUC, or a scaled rank correlation."""

    @abstractmethod
    def scores(self, domains: Sequence[Answered]) -> Sequence[AnyScores]: ...

    @abstractmethod
    def baseline(self, domains: Sequence[Any]) -> Baseline | NumberBaseline: ...

    @abstractmethod
    def with_thresholds(self, given: NamedNumbers) -> "Target":
        """With a user's --threshold, in place of the run's own."""

    def with_classes(self, names: Sequence[str]) -> "Target":
        """The same, scored among these classes, which begin with its own."""
        return replace(self, names=names) if isinstance(self, Classes) else self

    def means(self, domains: Sequence[AnyScores]) -> dict[str, Any]:
        """Over the domains, under every name that the results of either kind of target have."""
        return {
            name: mean_of_known(getattr(scores, name) for scores in domains) if name in self.figures else None
            for name in (*Classes.figures, *Number.figures)
        }


@dataclass(frozen=True)
class Classes(Target):
    names: Sequence[str]
    thresholds: Mapping[int, float] = field(default_factory=dict)

    kind, metric, sign = "classes", "acc", 1
    metrics, figures = ("acc", "balanced_acc", "auc", "recall", "precision"), ("acc", "auc")

    def answers(self, outputs: Floats, bias: Floats | None = None) -> ClassAnswers:
        return ClassAnswers(outputs, self.thresholds, bias)

    def score(self, rows: Answered) -> float:
        return float(np.average(100.0 * (rows.answers.predicted == rows.y), weights=rows.weights))

    def scores(self, domains: Sequence[Answered]) -> list[Scores]:
        return [Scores.of(answers, y, len(self.names), weights) for answers, y, weights in domains]

    def skill(self, answers: ClassAnswers, y: NDArray[Any]) -> Estimate | None:
        classes = answers.logits.shape[1]
        if not (is_known := y < classes).any():
            return None
        known = replace(answers, logits=answers.logits[is_known])
        return Scores.of(known, y[is_known], classes).estimate("auc")

    def baseline(self, domains: Sequence[Scores]) -> Baseline:
        return Baseline.of(domains, self.names)

    def with_thresholds(self, given: NamedNumbers) -> "Classes":
        usage, thresholds = "--threshold takes CLASS=P, with a probability from 0 to 1", {}
        for name, probability in named_numbers(given, usage):
            if not 0 <= probability <= 1:
                raise InputError(f"{usage}, not {probability:g}.")
            thresholds[position_of("class", name, self.names)] = probability
        if len(thresholds) == len(self.names):
            raise InputError("Leave one class without a --threshold, for the rows that reach none.")
        return replace(self, thresholds=thresholds or self.thresholds)


@dataclass(frozen=True)
class Number(Target):
    name: str
    signs: Sequence[int] = (-1, 1)
    """Those that its values have had. No prediction takes another."""
    offset: float = 0
    """Of the stored values, which all answers and scores are in."""

    kind, metric, sign = "numbers", "mae", -1
    metrics = figures = ("mae", "rmse", "r2")

    @property
    def bounds(self) -> tuple[float, float]:
        if self.offset:
            return -np.inf, np.inf
        return -np.inf if -1 in self.signs else 0, np.inf if 1 in self.signs else 0

    def answers(self, outputs: Floats, bias: Floats | None = None) -> NumberAnswers:
        return NumberAnswers(outputs.clip(*self.bounds), self.offset)

    def score(self, rows: Answered) -> float:
        return float(np.average(np.abs(rows.y - rows.answers.predicted), weights=rows.weights))

    def scores(self, domains: Sequence[Answered]) -> list[NumberScores]:
        """They share the baseline's constant."""
        median = _median(domains) if domains else 0
        return [
            NumberScores.against(median, answers.predicted, y, weights) for answers, y, weights in domains
        ]

    def skill(self, answers: NumberAnswers, y: NDArray[Any]) -> Estimate | None:
        if len(y) < MIN_ROWS_FOR_A_CORRELATION or not np.ptp(y):
            return None
        ranks = average_ranks(np.column_stack([answers.predicted, y]))
        correlation = float(np.corrcoef(ranks.T).flat[1]) if np.ptp(answers.predicted) else 0
        # Fisher's transformation, with the variance that Fieller et al. (1957) give for ranks.
        centre = atanh(0.999999 * correlation)
        margin = Z * sqrt(1.06 / (len(y) - 3))
        return Estimate(*(CHANCE + 50 * tanh(centre + shift) for shift in (0, -margin, margin)))

    def baseline(self, domains: Sequence[NumberScores]) -> NumberBaseline:
        baseline = NumberBaseline.of(domains)
        return replace(baseline, prediction=baseline.prediction + self.offset)

    def with_thresholds(self, given: NamedNumbers) -> "Number":
        if given:
            raise InputError(f"--threshold is about classes, and this run predicts the number '{self.name}'.")
        return self


def _median(domains: Sequence[Answered]) -> float:
    y = np.concatenate([rows.y for rows in domains], dtype=np.float64)
    weights = [rows.weights for rows in domains if rows.weights is not None]
    if len(weights) < len(domains):
        return float(np.median(y))
    return float(np.quantile(y, 0.5, weights=np.concatenate(weights), method="inverted_cdf"))


def target_of(
    manifest: Manifest, thresholds: Mapping[str, float] | None = None, signs: Sequence[int] = (-1, 1)
) -> Target:
    if manifest.target:
        return Number(manifest.target, signs, manifest.target_offset)
    return Classes(
        manifest.classes, {manifest.classes.index(name): p for name, p in (thresholds or {}).items()}
    )
