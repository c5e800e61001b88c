"""How a model of a numeric target did on one set of rows, and how a constant would have."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from cltool.data.manifest import Stored
from cltool.evaluation.metrics import mean_of_known

ERRORS = ("mae", "rmse")
"""The metrics on which lower is better."""


class Errors(Stored):
    mae: float
    rmse: float
    r2: float | None
    """The share of the variance that is explained: 1 is perfect, and 0 as good as the mean."""

    @classmethod
    def of(cls, predicted: Tensor | float, y: Tensor) -> Self:
        errors, variance = y.double() - predicted, float(y.double().var(correction=0))
        mse = float(errors.square().mean())
        return cls(mae=float(errors.abs().mean()), rmse=mse**0.5, r2=1 - mse / variance if variance else None)


class NumberScores(Errors):
    rows: PositiveInt
    median: float
    """Of all the rows that were scored together with these."""
    of_median: Errors

    @classmethod
    def against(cls, median: float, predicted: Tensor, y: Tensor) -> Self:
        return cls(
            **dict(Errors.of(predicted, y)), rows=len(y), median=median, of_median=Errors.of(median, y)
        )

    @property
    def score(self) -> float:
        return self.mae


def median_of(targets: Sequence[Tensor]) -> float:
    return float(np.median(torch.cat(list(targets)).double().numpy()))


def mean_errors(domains: Sequence[Errors]) -> Errors:
    return Errors(
        mae=fmean(each.mae for each in domains),
        rmse=fmean(each.rmse for each in domains),
        r2=mean_of_known(each.r2 for each in domains),
    )


@dataclass(frozen=True)
class NumberBaseline:
    """Always predicting the median of the scored rows. As for a model, figures are means over domains."""

    prediction: float
    mae: float
    rmse: float
    r2: float | None

    @classmethod
    def of(cls, domains: Sequence[NumberScores]) -> Self:
        return cls(domains[0].median, **dict(mean_errors([each.of_median for each in domains])))
