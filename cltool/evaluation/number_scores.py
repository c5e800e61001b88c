"""How a model of a numeric target did on one set of rows, and how a constant would have."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from cltool.data.manifest import Stored
from cltool.evaluation.metrics import mean_of_known
from cltool.evaluation.uncertainty import Estimate

ERRORS = ("mae", "rmse")
"""The metrics on which lower is better."""


class Errors(Stored):
    mae: float
    rmse: float
    r2: float | None
    """The share of the variance that is explained: 1 is perfect, and 0 as good as the mean."""
    kurtosis: float = 3
    """Of the errors. It decides how sure the RMSE is."""

    @classmethod
    def of(cls, predicted: NDArray[Any] | float, y: NDArray[Any]) -> Self:
        errors, variance = y.astype(np.float64) - predicted, float(y.var(dtype=np.float64))
        mse = float(np.square(errors).mean())
        return cls(
            mae=np.abs(errors).mean(),
            rmse=sqrt(mse),
            r2=1 - mse / variance if variance else None,
            kurtosis=np.square(np.square(errors) / mse).mean() if mse else 3,
        )


class NumberScores(Errors):
    rows: PositiveInt
    median: float
    """Of all the rows that were scored together with these."""
    of_median: Errors

    @classmethod
    def against(cls, median: float, predicted: NDArray[Any], y: NDArray[Any]) -> Self:
        return cls(
            **dict(Errors.of(predicted, y)), rows=len(y), median=median, of_median=Errors.of(median, y)
        )

    def moved(self, before: Self, after: Self) -> Self:
        """These errors, changed by the factors by which those on the domain's stand-ins have changed."""
        if not before.mae:
            return after.model_copy(update={"rows": self.rows})
        growth = after.rmse / before.rmse
        errors = {"mae": self.mae * after.mae / before.mae, "rmse": self.rmse * growth}
        r2 = None if self.r2 is None else 1 - (1 - self.r2) * growth**2
        return self.model_copy(
            update=errors | {"r2": r2, "median": after.median, "of_median": after.of_median}
        )

    @property
    def score(self) -> float:
        return self.mae

    @property
    def skill(self) -> float | None:
        """On the scale of an AUC: 50 plus half the correlation, in percent."""
        return None if self.r2 is None else 50 + 50 * sqrt(max(0, self.r2))

    def estimate(self, metric: str, label: int | None = None) -> Estimate | None:
        if metric == "mae":
            return Estimate.normal(self.mae, sqrt(max(0, self.rmse**2 - self.mae**2) / self.rows), least=0)
        relative = sqrt(max(0, self.kurtosis - 1) / self.rows)  # the standard error of the mean square
        if metric == "rmse":
            return Estimate.normal(self.rmse, self.rmse * relative / 2, least=0)
        if self.r2 is None:
            return None
        unexplained = Estimate.normal(1 - self.r2, (1 - self.r2) * relative, least=0)
        return Estimate(self.r2, 1 - unexplained.upper, 1 - unexplained.lower)


@dataclass(frozen=True)
class NumberBaseline:
    """Always predicting the median of the scored rows. As for a model, figures are means over domains."""

    prediction: float
    mae: float
    rmse: float
    r2: float | None

    @classmethod
    def of(cls, domains: Sequence[NumberScores]) -> Self:
        errors = [scores.of_median for scores in domains]
        mae, rmse = (fmean(getattr(error, name) for error in errors) for name in ERRORS)
        return cls(domains[0].median, mae, rmse, mean_of_known(error.r2 for error in errors))
