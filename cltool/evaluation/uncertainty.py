"""95% intervals, and how they combine."""

from collections.abc import Sequence
from math import hypot, sqrt
from statistics import fmean
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

Z = 1.96


class Estimate(NamedTuple):
    value: float
    lower: float
    upper: float

    @classmethod
    def normal(cls, value: float, standard_error: float, least: float = float("-inf")) -> Self:
        return cls(value, max(least, value - Z * standard_error), value + Z * standard_error)

    @classmethod
    def percent(cls, hits: float, rows: float) -> Self:
        """Wilson's interval, which keeps its coverage near 0 and 100."""
        share, padding = hits / rows, Z**2 / rows
        centre = (share + padding / 2) / (1 + padding)
        margin = Z * sqrt(max(0, share * (1 - share)) / rows + padding / (4 * rows)) / (1 + padding)
        return cls(
            100 * hits / rows,
            100 * max(0, min(share, centre - margin)),
            100 * min(1, max(share, centre + margin)),
        )

    @classmethod
    def auc(cls, value: float, positives: float, negatives: float) -> Self:
        """As a share of as many trials as give Hanley and McNeil's variance."""
        area = min(max(value / 100, 0.01), 0.99)
        pairs = 1 + (positives - 1) * (1 - area) / (2 - area) + (negatives - 1) * area / (1 + area)
        trials = positives * negatives / max(1, pairs)
        return cls.percent(value / 100 * trials, trials)._replace(value=value)

    @classmethod
    def mean(cls, parts: Sequence[Self]) -> Self:
        """Of independent estimates."""
        value = fmean(part.value for part in parts)
        below = hypot(*(part.value - part.lower for part in parts)) / len(parts)
        above = hypot(*(part.upper - part.value for part in parts)) / len(parts)
        return cls(value, value - below, value + above)

    def negated(self) -> "Estimate":
        return Estimate(-self.value, -self.upper, -self.lower)

    def minus(self, other: "Estimate") -> "Estimate":
        """Subtract an independent estimate. For two models on the same rows, see gains.py."""
        half = Estimate.mean([self, other.negated()])
        return Estimate(self.value - other.value, 2 * half.lower, 2 * half.upper)


def efficiency_of(weights: NDArray[Any] | None) -> float:
    """Return Kish's effective sample size as a share of the rows. Unequal weights make a mean less sure."""
    if weights is None:
        return 1
    return float(weights.mean(dtype=float) ** 2 / (weights.astype(float) ** 2).mean())
