"""A target is what a model predicts: classes or a number.

This module holds all that differs between the two.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import atanh, floor, log2, sqrt, tanh
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cltool.arrays import average_ranks
from cltool.data.alignment import MIN_ROWS_PER_VALUE
from cltool.data.manifest import Manifest
from cltool.data.names import position_of
from cltool.errors import InputError
from cltool.evaluation.class_scores import Baseline, Scores
from cltool.evaluation.metrics import mean_of_known
from cltool.evaluation.number_scores import NumberBaseline, NumberScores
from cltool.evaluation.predictions import ClassPredictions, Floats, NumberPredictions
from cltool.evaluation.uncertainty import Estimate, Z
from cltool.named_numbers import NamedNumbers, named_numbers

AnyPredictions = ClassPredictions | NumberPredictions
AnyScores = Scores | NumberScores

CHANCE = 50
"""A model that ranks rows at random has this AUC, in percent."""
MIN_ROWS_FOR_A_CORRELATION = 10
"""No rank correlation is computed from fewer rows. The number was chosen by judgement, not tuned."""
MAX_ROUNDING_STEP = 0.5
"""Targets that are rounded for privacy have a step of at most this share of the model's MAE. By judgement,
as the rounding error is then under a fifth of the MAE's own standard error."""


class PredictedRows(NamedTuple):
    """This tuple holds a model's predictions for some rows, with their true targets and their weights."""

    predictions: Any
    y: NDArray[Any]
    weights: NDArray[Any] | None = None


class Target(ABC):
    """A target turns a model's raw outputs into predictions and scores them, for classes or for a number."""

    kind: ClassVar[str]
    """A learner lists this name among its abilities if it can learn this kind of target."""
    metric: ClassVar[str]
    """A run's matrix of scores holds this metric."""
    sign: ClassVar[int]
    """The sign is 1 if a higher `metric` is better, and -1 if a lower one is."""
    metrics: ClassVar[tuple[str, ...]]
    """Gates can check these metrics."""
    figures: ClassVar[tuple[str, ...]]
    """A run's results show the means of these metrics over the domains."""

    @abstractmethod
    def predictions(self, outputs: Floats, bias: Floats | None = None) -> AnyPredictions:
        """Turn a model's raw outputs into predictions. A classifier adds `bias` to its logits to choose a
        class.
        """

    @abstractmethod
    def score(self, rows: PredictedRows) -> float:
        """Compute only the main metric (accuracy or MAE), which is cheaper than computing all `scores`."""

    @abstractmethod
    def ranking_score(self, predictions: Any, y: NDArray[Any]) -> Estimate | None:
        """Measure how well the predictions rank the rows, from 50 for chance to 100.

        For classes this is the AUC. For a number it is the rank correlation, mapped to the same scale.
        """

    @abstractmethod
    def scores(self, domains: Sequence[PredictedRows]) -> Sequence[AnyScores]:
        """Compute all metrics for each domain's predictions."""

    @abstractmethod
    def baseline(self, domains: Sequence[Any]) -> Baseline | NumberBaseline:
        """Return the scores of the best constant prediction on the rows behind these domains' scores."""

    @abstractmethod
    def with_thresholds(self, given: NamedNumbers) -> "Target":
        """Return this target with the user's --threshold values, if any, in place of the run's own."""

    def safe_to_score(self, rows: PredictedRows) -> PredictedRows:
        """Return the rows in a form whose scores can be stored without revealing anyone's exact target."""
        return rows

    def with_classes(self, names: Sequence[str]) -> "Target":
        """Return this target with a longer list of class names. A numeric target is returned as it is."""
        return replace(self, names=names) if isinstance(self, Classes) else self

    def means(self, domains: Sequence[AnyScores]) -> dict[str, Any]:
        """Average acc, auc, mae, rmse and r2 over the domains.

        A metric of the other kind of target is None.
        """
        return {
            name: mean_of_known(getattr(scores, name) for scores in domains) if name in self.figures else None
            for name in (*Classes.figures, *Number.figures)
        }


@dataclass(frozen=True)
class Classes(Target):
    """This is the target of a classifier. `thresholds` maps a class's index to the probability from which it
    is predicted.
    """

    names: Sequence[str]
    thresholds: Mapping[int, float] = field(default_factory=dict)

    kind = "classes"
    metric = "acc"
    sign = 1
    metrics = ("acc", "balanced_acc", "auc", "recall", "precision")
    figures = ("acc", "auc")

    def predictions(self, outputs: Floats, bias: Floats | None = None) -> ClassPredictions:
        return ClassPredictions(outputs, self.thresholds, bias)

    def score(self, rows: PredictedRows) -> float:
        return float(np.average(100.0 * (rows.predictions.predicted == rows.y), weights=rows.weights))

    def scores(self, domains: Sequence[PredictedRows]) -> list[Scores]:
        return [Scores.of(predictions, y, len(self.names), weights) for predictions, y, weights in domains]

    def ranking_score(self, predictions: ClassPredictions, y: NDArray[Any]) -> Estimate | None:
        classes = predictions.logits.shape[1]
        if not (is_known := y < classes).any():
            return None
        known = replace(predictions, logits=predictions.logits[is_known])
        return Scores.of(known, y[is_known], classes).estimate("auc")

    def baseline(self, domains: Sequence[Scores]) -> Baseline:
        return Baseline.of(domains, self.names)

    def with_thresholds(self, given: NamedNumbers) -> "Classes":
        usage = "--threshold takes CLASS=P, with a probability from 0 to 1"
        thresholds = {}
        for name, probability in named_numbers(given, usage):
            if not 0 <= probability <= 1:
                raise InputError(f"{usage}, not {probability:g}.")
            thresholds[position_of("class", name, self.names)] = probability
        if len(thresholds) == len(self.names):
            raise InputError(
                "Every class has a --threshold. Leave one class without, so that it can be predicted "
                "for the rows that reach no threshold."
            )
        return replace(self, thresholds=thresholds or self.thresholds)


@dataclass(frozen=True)
class Number(Target):
    """This is the target of a regression model."""

    name: str
    signs: Sequence[int] = (-1, 1)
    """These are the signs that the target has had in training. Predictions are clipped to keep to them."""
    offset: float = 0
    """The stream stores the target minus this offset, and scores are computed on those stored values."""

    kind = "numbers"
    metric = "mae"
    sign = -1
    metrics = figures = ("mae", "rmse", "r2")

    @property
    def bounds(self) -> tuple[float, float]:
        """Return the lowest and the highest allowed prediction."""
        if self.offset:
            return -np.inf, np.inf
        lower = -np.inf if -1 in self.signs else 0
        upper = np.inf if 1 in self.signs else 0
        return lower, upper

    def predictions(self, outputs: Floats, bias: Floats | None = None) -> NumberPredictions:
        return NumberPredictions(outputs.clip(*self.bounds), self.offset)

    def score(self, rows: PredictedRows) -> float:
        return float(np.average(np.abs(rows.y - rows.predictions.predicted), weights=rows.weights))

    def safe_to_score(self, rows: PredictedRows) -> PredictedRows:
        """Round the targets if they are so few that their metrics could be solved for them.

        The step is a power of two, so that round targets, such as whole thousands, are changed too.
        """
        if len(rows.y) >= MIN_ROWS_PER_VALUE or not 0 < (mae := self.score(rows)) < np.inf:
            return rows
        step = 2.0 ** floor(log2(MAX_ROUNDING_STEP * mae))
        return rows._replace(y=step * np.round(rows.y / step))

    def scores(self, domains: Sequence[PredictedRows]) -> list[NumberScores]:
        """Compute all metrics for each domain. Their baselines all predict the median of all the domains."""
        median = _median(domains) if domains else 0
        return [
            NumberScores.against(median, predictions.predicted, y, weights)
            for predictions, y, weights in domains
        ]

    def ranking_score(self, predictions: NumberPredictions, y: NDArray[Any]) -> Estimate | None:
        if len(y) < MIN_ROWS_FOR_A_CORRELATION or not np.ptp(y):
            return None
        ranks = average_ranks(np.column_stack([predictions.predicted, y]))
        correlation = float(np.corrcoef(ranks.T).flat[1]) if np.ptp(predictions.predicted) else 0
        # Fisher's transformation, with the variance that Fieller et al. (1957) give for ranks.
        centre = atanh(0.999999 * correlation)  # atanh is infinite at 1
        margin = Z * sqrt(1.06 / (len(y) - 3))
        return Estimate(*(CHANCE + 50 * tanh(centre + shift) for shift in (0, -margin, margin)))

    def baseline(self, domains: Sequence[NumberScores]) -> NumberBaseline:
        baseline = NumberBaseline.of(domains)
        return replace(baseline, prediction=baseline.prediction + self.offset)

    def with_thresholds(self, given: NamedNumbers) -> "Number":
        if given:
            raise InputError(
                f"--threshold applies to classes, but this run predicts the number '{self.name}'."
            )
        return self


def _median(domains: Sequence[PredictedRows]) -> float:
    """Return the median target of all the domains' rows, weighted if every domain has weights."""
    y = np.concatenate([rows.y for rows in domains], dtype=np.float64)
    weights = [rows.weights for rows in domains if rows.weights is not None]
    if len(weights) < len(domains):
        return float(np.median(y))
    return float(np.quantile(y, 0.5, weights=np.concatenate(weights), method="inverted_cdf"))


def target_of(
    manifest: Manifest, thresholds: Mapping[str, float] | None = None, signs: Sequence[int] = (-1, 1)
) -> Target:
    """Return the target of a stream or a run, with any decision thresholds given by class name."""
    if manifest.target:
        return Number(manifest.target, signs, manifest.target_offset)
    return Classes(
        manifest.classes, {manifest.classes.index(name): p for name, p in (thresholds or {}).items()}
    )
