"""How a classifier did on one set of rows, class by class, and how a constant would have. All in percent."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, model_validator

from cltool.data.manifest import Stored
from cltool.evaluation.answers import ClassAnswers, Floats
from cltool.evaluation.metrics import mean_of_known
from cltool.evaluation.uncertainty import Estimate, efficiency_of

MOST_CONFUSED_CLASSES = 1000


class Scores(Stored):
    """Each list has an entry for every class. Rows count by their weights, scaled to a mean of 1."""

    counts: list[NonNegativeFloat]
    predicted: list[NonNegativeFloat]
    hits: list[NonNegativeFloat]
    auc: float | None
    efficiency: float = Field(default=1, gt=0)
    """The effective sample size as a share of the rows. It is under 1 where their weights differ."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.rows or not len(self.counts) == len(self.predicted) == len(self.hits):
            raise ValueError("the counts do not fit each other")
        return self

    @classmethod
    def of(
        cls, answers: ClassAnswers, y: NDArray[Any], classes: int, weights: NDArray[Any] | None = None
    ) -> Self:
        scaled = np.ones(len(y)) if weights is None else weights / weights.mean(dtype=float)
        counts = np.bincount(y, scaled, classes)
        return cls(
            counts=counts.tolist(),
            predicted=np.bincount(answers.predicted, scaled, classes).tolist(),
            hits=np.bincount(y, scaled * (answers.predicted == y), classes).tolist(),
            auc=mean_auc(answers.log_p, y, np.flatnonzero(counts).tolist(), scaled),
            efficiency=efficiency_of(weights),
        )

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """The counts of all rows together, and the mean AUC."""
        sums: dict[str, Any] = {
            name: list(map(sum, zip_longest(*(getattr(part, name) for part in parts), fillvalue=0)))
            for name in ("counts", "predicted", "hits")
        }
        return cls(**sums, auc=mean_of_known(part.auc for part in parts))

    def of_constant(self, label: int) -> "Scores":
        """Of always predicting `label`, on the same rows."""
        is_said = np.arange(len(self.counts)) == label
        return Scores(
            counts=self.counts,
            predicted=(self.rows * is_said).tolist(),
            hits=(self.counts * is_said).tolist(),
            auc=None if self.auc is None else 50,
        )

    @property
    def rows(self) -> int:
        return round(sum(self.counts))

    @property
    def acc(self) -> float:
        return 100 * sum(self.hits) / self.rows

    score = acc
    """The entry of a run's matrix."""

    @property
    def balanced_acc(self) -> float:
        """The mean recall of the classes that occur."""
        return fmean(recall for recall in self.recall if recall is not None)

    @property
    def recall(self) -> list[float | None]:
        return self._hits_among(self.counts)

    @property
    def precision(self) -> list[float | None]:
        return self._hits_among(self.predicted)

    @property
    def skill(self) -> float | None:
        """How well the rows are ranked, from 50 for chance to 100."""
        return self.auc

    def estimate(self, metric: str, label: int | None = None) -> Estimate | None:
        if label is not None:
            total = (self.counts if metric == "recall" else self.predicted)[label]
            return self._percent(self.hits[label], total) if total else None
        if metric == "acc":
            return self._percent(sum(self.hits), self.rows)
        if metric == "balanced_acc":
            return Estimate.mean(
                [self._percent(*pair) for pair in zip(self.hits, self.counts, strict=True) if pair[1]]
            )
        if self.auc is None:
            return None
        present = [self.efficiency * count for count in self.counts if count]
        parts = [min(present)] if len(present) == 2 else present  # two classes have one and the same AUC
        return Estimate.mean([Estimate.auc(self.auc, count, sum(present) - count) for count in parts])

    def _percent(self, hits: float, total: float) -> Estimate:
        return Estimate.percent(self.efficiency * hits, self.efficiency * total)

    def _hits_among(self, totals: Sequence[float]) -> list[float | None]:
        return [100 * hits / total if total else None for hits, total in zip(self.hits, totals, strict=True)]


@dataclass(frozen=True)
class Baseline:
    """Always predicting the class that is commonest in the scored rows: the best that a constant can do."""

    prediction: str
    acc: float
    balanced_acc: float
    auc: float | None
    recall: list[float | None]
    precision: list[float | None]

    @classmethod
    def of(cls, domains: Sequence[Scores], classes: Sequence[str]) -> Self:
        """One constant for all `domains`. As for a model, `acc` and `auc` are means over them."""
        counts = np.array([scores.counts for scores in domains])
        label = int((counts / counts.sum(1, keepdims=True)).sum(0).argmax())
        whole = Scores.pooled(parts := [scores.of_constant(label) for scores in domains])
        acc = fmean(part.acc for part in parts)
        return cls(classes[label], acc, whole.balanced_acc, whole.auc, whole.recall, whole.precision)


def confusion(y: NDArray[Any], predicted: NDArray[Any], classes: int) -> list[list[int]] | None:
    """Samples by true class (rows) and predicted class."""
    if not 0 < classes <= MOST_CONFUSED_CLASSES:
        return None
    return np.bincount(y * classes + predicted, minlength=classes**2).reshape(classes, classes).tolist()


def mean_auc(log_p: Floats, y: NDArray[Any], labels: Sequence[int], weights: Floats) -> float | None:
    """Average the AUC of each of `labels` against the rest. A class that the model lacks is at chance."""
    if len(labels) < 2:
        return None
    return fmean(
        auc_of(log_p[:, label], y == label, weights) if label < log_p.shape[1] else 50 for label in labels
    )


def auc_of(score: Floats, is_positive: NDArray[np.bool_], weights: Floats | float = 1.0) -> float:
    """Return the chance, in percent, that a positive row outscores a negative one. A tie counts half."""
    _, rank = np.unique(score, return_inverse=True)
    positives = np.bincount(rank, weights * is_positive)
    negatives = np.bincount(rank, weights * ~is_positive)
    wins = positives @ (negatives.cumsum() - negatives / 2)
    return float(100 * wins / (positives.sum() * negatives.sum()))
