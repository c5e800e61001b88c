"""The operating point: the threshold that gives a class the recall or precision of `train.aim`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import Manifest
from cltool.errors import InputError
from cltool.evaluation.answers import Floats
from cltool.evaluation.gates import OF_A_CLASS, Gate, Limit, Measure
from cltool.evaluation.targets import target_of
from cltool.evaluation.uncertainty import Estimate
from cltool.named_numbers import named_numbers

FEWEST_ROWS = 5
CURVE_POINTS = 50
MARGIN_RATE = 0.3
USAGE = "train.aim takes recall:CLASS=PERCENT or precision:CLASS=PERCENT"


@dataclass(frozen=True)
class Curve:
    """What a class's precision and recall would be at each threshold, from the highest."""

    thresholds: Floats
    flagged: Floats
    hits: Floats

    @classmethod
    def of(cls, probability: Floats, positive: NDArray[Any]) -> Self:
        """A threshold lies half-way between two rows, so that no rounding moves either."""
        values, rank = np.unique(probability, return_inverse=True)
        between = (values + np.append(0, values[:-1])) / 2
        return cls(
            between[::-1],
            np.bincount(rank)[::-1].cumsum(dtype=float),
            np.bincount(rank, positive)[::-1].cumsum(),
        )

    @property
    def recall(self) -> Floats:
        return 100 * self.hits / max(self.hits[-1], 1e-9)

    @property
    def precision(self) -> Floats:
        return 100 * self.hits / self.flagged

    def points(self) -> list[tuple[float, float]]:
        """Some pairs of recall and precision, for a picture."""
        places = np.unique(
            self.recall.searchsorted(np.linspace(2, 100 - 1e-6, CURVE_POINTS)).clip(max=len(self.hits) - 1)
        )
        return list(
            zip(self.recall[places].round(2).tolist(), self.precision[places].round(2).tolist(), strict=True)
        )


@dataclass(frozen=True)
class Aim:
    measure: Measure
    percent: float

    @classmethod
    def read(cls, text: str) -> Self:
        ((key, percent),) = named_numbers(text, USAGE)
        measure = Measure.read(key, "train.aim")
        if measure.scope or measure.metric not in OF_A_CLASS or not 0 < percent <= 100:
            raise InputError(f"{USAGE}, not '{text}'.")
        Limit("train.aim", measure, "at-least", percent)  # which refuses a fraction
        return cls(measure, percent)

    @classmethod
    def require_fit(cls, text: str | None, manifest: Manifest) -> None:
        """Refuse an aim that could never hold, before any work is done."""
        if not text:
            return
        if not manifest.origin or len(manifest.classes) < 2:
            raise InputError("train.aim chooses a threshold between classes, on a stream of your own data.")
        cls.read(text).measure.label(target_of(manifest))

    def margin_after(self, margin: float, flagged: NDArray[np.bool_]) -> float:
        """The recall to ask for beyond the aim, given which positives of a new domain were `flagged`.

        Recall tends to be lower in a new period than at the end of a learned one. As in adaptive conformal
        inference (Gibbs and Candès 2021), each shortfall raises the next demand and each excess lowers it.
        """
        if self.measure.metric != "recall" or len(flagged) < FEWEST_ROWS:
            return margin
        moved = margin + MARGIN_RATE * (self.percent - 100 * flagged.mean())
        return float(np.clip(moved, 0, 0.8 * (100 - self.percent)))

    def choose(self, curve: Curve, margin: float = 0) -> tuple[float | None, Gate]:
        """The threshold, unless the aim cannot be reached, and the gate that says which."""
        name, is_recall = (
            f"aim.{self.measure.metric}:{self.measure.class_name}",
            self.measure.metric == "recall",
        )
        if curve.hits[-1] < FEWEST_ROWS:
            reason = f"{curve.hits[-1]:.0f} unlearned row(s) of that class are too few to choose a threshold"
            return None, Gate(name, self.percent, None, False, "at-least", reason)
        if is_recall:
            place = int((curve.recall >= min(100, self.percent + margin) - 1e-9).argmax())
        else:
            precision = np.where(curve.flagged >= 2 * FEWEST_ROWS, curve.precision, 0)
            reaching = np.flatnonzero(precision >= self.percent)
            place = int(reaching[curve.hits[reaching].argmax()] if len(reaching) else precision.argmax())
        found = Estimate.percent(curve.hits[place], curve.hits[-1] if is_recall else curve.flagged[place])
        gate = Gate.of(name, "at-least", self.percent, Estimate(*map(float, found)))
        if gate.passed and (is_recall or curve.flagged[place] >= 2 * FEWEST_ROWS):
            return float(curve.thresholds[place]), gate
        return None, replace(gate, passed=False, reason="no threshold reaches that precision")
