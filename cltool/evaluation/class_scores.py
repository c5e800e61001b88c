"""How a classifier did on one set of rows, class by class, and how a constant would have. All in percent."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import torch
from pydantic import NonNegativeInt, model_validator
from torch import Tensor

from cltool.data.manifest import Stored
from cltool.evaluation.metrics import mean_of_known
from cltool.neural.networks.decision import Answers

MOST_CONFUSED_CLASSES = 1000


class Scores(Stored):
    """Each list has an entry for every class."""

    counts: list[NonNegativeInt]
    predicted: list[NonNegativeInt]
    hits: list[NonNegativeInt]
    auc: float | None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.rows or not len(self.counts) == len(self.predicted) == len(self.hits):
            raise ValueError("the counts do not fit each other")
        return self

    @classmethod
    def of(cls, answers: Answers, y: Tensor, classes: int) -> Self:
        counts, predicted, hits = (
            labels.bincount(minlength=classes).tolist()
            for labels in (y, answers.predicted, y[answers.predicted == y])
        )
        return cls(counts=counts, predicted=predicted, hits=hits, auc=_auc(answers.log_p, y))

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """The counts of all rows together, and the mean AUC."""
        sums = {
            name: list(map(sum, zip(*(getattr(part, name) for part in parts), strict=True)))
            for name in ("counts", "predicted", "hits")
        }
        return cls(**sums, auc=mean_of_known(part.auc for part in parts))

    def of_constant(self, label: int) -> "Scores":
        """Of always predicting `label`, on the same rows."""
        is_said = [each == label for each in range(len(self.counts))]
        return Scores(
            counts=self.counts,
            predicted=[self.rows * said for said in is_said],
            hits=[self.counts[label] * said for said in is_said],
            auc=None if self.auc is None else 50,
        )

    @property
    def rows(self) -> int:
        return sum(self.counts)

    @property
    def acc(self) -> float:
        return 100 * sum(self.hits) / self.rows

    @property
    def score(self) -> float:
        """The entry of a run's matrix."""
        return self.acc

    @property
    def balanced_acc(self) -> float:
        """The mean recall of the classes that occur."""
        return fmean(each for each in self.recall if each is not None)

    @property
    def recall(self) -> list[float | None]:
        return self._hits_among(self.counts)

    @property
    def precision(self) -> list[float | None]:
        return self._hits_among(self.predicted)

    def _hits_among(self, totals: Sequence[int]) -> list[float | None]:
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
        shares = torch.tensor([each.counts for each in domains], dtype=torch.float64)
        label = int((shares / shares.sum(1, keepdim=True)).sum(0).argmax())
        whole = Scores.pooled(parts := [each.of_constant(label) for each in domains])
        acc = fmean(part.acc for part in parts)
        return cls(classes[label], acc, whole.balanced_acc, whole.auc, whole.recall, whole.precision)


def confusion(answered: Iterable[tuple[Tensor, Tensor]], classes: int) -> list[list[int]] | None:
    """Samples by true class (rows) and predicted class, from pairs of labels and predictions."""
    if not 0 < classes <= MOST_CONFUSED_CLASSES:
        return None
    pairs = Counter(pair for y, said in answered for pair in zip(y.tolist(), said.tolist(), strict=True))
    return [[pairs[label, other] for other in range(classes)] for label in range(classes)]


def _auc(log_p: Tensor, y: Tensor) -> float | None:
    """Each class that occurs against the rest, averaged. One that the model lacks is at chance."""
    if len(labels := y.unique().tolist()) < 2:
        return None
    return fmean(_one_auc(log_p[:, label], y == label) if label < log_p.shape[1] else 50 for label in labels)


def _one_auc(score: Tensor, is_positive: Tensor) -> float:
    """The chance that a positive scores above a negative, where a tie counts half."""
    negatives, positives = score[~is_positive].sort().values, score[is_positive]
    beaten = sum(int(torch.searchsorted(negatives, positives, right=ties).sum()) for ties in (False, True))
    return 50 * beaten / (len(negatives) * len(positives))
