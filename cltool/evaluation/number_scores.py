"""How a model of a numeric target did on one set of rows, and how a constant would have."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from cltool.data.manifest import Stored
from cltool.evaluation.metrics import mean_of_known
from cltool.evaluation.uncertainty import Estimate, efficiency_of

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
    def of(
        cls, predicted: NDArray[Any] | float, y: NDArray[Any], weights: NDArray[Any] | None = None
    ) -> Self:
        def mean(values: NDArray[Any]) -> float:
            return float(np.average(values, weights=weights))

        y = y.astype(np.float64)
        errors = y - predicted
        variance = mean(np.square(y - mean(y))) if np.ptp(y) else 0
        mse = mean(np.square(errors))
        return cls(
            mae=mean(np.abs(errors)),
            rmse=sqrt(mse),
            r2=1 - mse / variance if variance else None,
            kurtosis=mean(np.square(np.square(errors) / mse)) if mse else 3,
        )


class NumberScores(Errors):
    rows: PositiveInt
    median: float
    """Of all the rows that were scored together with these."""
    of_median: Errors
    efficiency: float = Field(default=1, gt=0)
    """The effective sample size as a share of the rows. It is under 1 where their weights differ."""

    @classmethod
    def against(
        cls, median: float, predicted: NDArray[Any], y: NDArray[Any], weights: NDArray[Any] | None = None
    ) -> Self:
        return cls(
            **dict(Errors.of(predicted, y, weights)),
            rows=len(y),
            median=median,
            of_median=Errors.of(median, y, weights),
            efficiency=efficiency_of(weights),
        )

    @property
    def score(self) -> float:
        return self.mae

    @property
    def skill(self) -> float | None:
        """On the scale of an AUC: 50 plus half the correlation, in percent."""
        return None if self.r2 is None else 50 + 50 * sqrt(max(0, self.r2))

    def estimate(self, metric: str, label: int | None = None) -> Estimate | None:
        rows = self.efficiency * self.rows
        if metric == "mae":
            return Estimate.normal(self.mae, sqrt(max(0, self.rmse**2 - self.mae**2) / rows), least=0)
        relative = sqrt(max(0, self.kurtosis - 1) / rows)  # the standard error of the mean square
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
