"""How a classifier did on one set of rows, class by class, and how a constant would have. All in percent."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, model_validator

from cltool.data.manifest import Stored
from cltool.evaluation.answers import ClassAnswers, Floats
from cltool.evaluation.metrics import mean_of_known
from cltool.evaluation.uncertainty import Estimate

MOST_CONFUSED_CLASSES = 1000


class Scores(Stored):
    """Each list has an entry for every class. An estimate's entries need not be whole."""

    counts: list[NonNegativeFloat]
    predicted: list[NonNegativeFloat]
    hits: list[NonNegativeFloat]
    auc: float | None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.rows or not len(self.counts) == len(self.predicted) == len(self.hits):
            raise ValueError("the counts do not fit each other")
        return self

    @classmethod
    def of(cls, answers: ClassAnswers, y: NDArray[Any], classes: int) -> Self:
        """`y` holds labels, or for stand-ins each class's probability."""
        said = answers.predicted
        if y.ndim == 1:
            counts, hits = np.bincount(y, minlength=classes), np.bincount(y[said == y], minlength=classes)
        else:
            counts, hits = y.sum(0), np.bincount(said, y[np.arange(len(y)), said], classes)
        predicted = np.bincount(said, minlength=classes)
        auc = mean_auc(answers.log_p, y, np.flatnonzero(counts >= 0.5).tolist())
        return cls(counts=counts.tolist(), predicted=predicted.tolist(), hits=hits.tolist(), auc=auc)

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """The counts of all rows together, and the mean AUC."""
        sums: dict[str, Any] = {
            name: list(map(sum, zip_longest(*(getattr(part, name) for part in parts), fillvalue=0)))
            for name in ("counts", "predicted", "hits")
        }
        return cls(**sums, auc=mean_of_known(part.auc for part in parts))

    def moved(self, before: Self, after: Self) -> "Scores":
        """These scores, changed as those on the domain's stand-ins have changed from `before` to `after`."""
        counts, predicted, hits = (
            np.pad(values, (0, len(after.counts) - len(values)))
            for values in (self.counts, self.predicted, self.hits)
        )
        hits = (hits + counts * np.subtract(after.hits, before.hits) / np.maximum(after.counts, 1)).clip(
            0, counts
        )
        predicted = predicted + self.rows * np.subtract(after.predicted, before.predicted) / after.rows
        auc = self.auc and min(100, max(0, self.auc + (after.auc or 0) - (before.auc or 0)))
        return Scores(
            counts=counts.tolist(), predicted=predicted.clip(hits).tolist(), hits=hits.tolist(), auc=auc
        )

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
            return Estimate.percent(self.hits[label], total) if total else None
        if metric == "acc":
            return Estimate.percent(sum(self.hits), self.rows)
        if metric == "balanced_acc":
            return Estimate.mean(
                [Estimate.percent(*pair) for pair in zip(self.hits, self.counts, strict=True) if pair[1]]
            )
        if self.auc is None:
            return None
        present = [count for count in self.counts if count]
        parts = [min(present)] if len(present) == 2 else present  # two classes have one and the same AUC
        return Estimate.mean([Estimate.auc(self.auc, count, sum(present) - count) for count in parts])

    def _hits_among(self, totals: Sequence[float]) -> list[float | None]:
        return [
            100 * hits / total if total >= 0.5 else None
            for hits, total in zip(self.hits, totals, strict=True)
        ]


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


def mean_auc(log_p: Floats, y: NDArray[Any], labels: Sequence[int]) -> float | None:
    """Each of `labels` against the rest, averaged. One that the model lacks is at chance."""
    if len(labels) < 2:
        return None
    return fmean(
        auc_of(log_p[:, label], y == label if y.ndim == 1 else y[:, label]) if label < log_p.shape[1] else 50
        for label in labels
    )


def auc_of(score: Floats, positive: NDArray[Any]) -> float:
    """The chance that a positive outscores a negative. A tie counts half, and a row may be partly either."""
    _, rank = np.unique(score, return_inverse=True)
    positives, negatives = np.bincount(rank, positive), np.bincount(rank, 1.0 - positive)
    return float(
        100 * (positives @ (negatives.cumsum() - negatives / 2)) / (positives.sum() * negatives.sum())
    )
