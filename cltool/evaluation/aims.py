"""The operating point: the threshold that gives a class the recall or precision of `train.aim`."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cltool.data.manifest import Manifest, Stored
from cltool.errors import InputError
from cltool.evaluation.answers import Floats
from cltool.evaluation.gates import OF_A_CLASS, Gate, Limit, Measure, keeps_to
from cltool.evaluation.targets import target_of
from cltool.evaluation.uncertainty import Estimate, efficiency_of
from cltool.named_numbers import named_numbers
from cltool.text import figure

FEWEST_ROWS = 5
FOLDS = 5
"""An aim is judged by cross-validation with the usual number of folds."""
CURVE_POINTS = 50
MARGIN_RATE = 0.3
USAGE = "train.aim takes recall:CLASS=PERCENT or precision:CLASS=PERCENT"


class OperatingPoint(Stored):
    """Where a classifier decides for a class, and how that was chosen."""

    thresholds: dict[str, float] = Field(default_factory=dict)
    recall_margin: float = 0
    """How much more recall than train.aim the threshold was chosen for."""
    aim: Gate | None = None
    """The gate that says whether train.aim was reached."""
    curves: dict[str, list[tuple[float, float]]] = Field(default_factory=dict)
    """For one class, pairs of recall and precision on the newest domain's held-out rows."""


class ClassRows(NamedTuple):
    """Rows that a model has not learned, in their order, as far as they concern one class."""

    probability: Floats
    is_positive: NDArray[np.bool_]
    weights: NDArray[Any]

    def take(self, which: NDArray[Any]) -> "ClassRows":
        return ClassRows(self.probability[which], self.is_positive[which], self.weights[which])


@dataclass(frozen=True)
class Curve:
    """What a class's precision and recall would be at each threshold, from the highest."""

    thresholds: Floats
    flagged: Floats
    hits: Floats

    @classmethod
    def of(cls, rows: ClassRows) -> Self:
        """A threshold lies half-way between two rows, so that no rounding moves either."""
        scaled = rows.weights / rows.weights.mean(dtype=float)
        values, rank = np.unique(rows.probability, return_inverse=True)
        between = (values + np.append(0, values[:-1])) / 2
        return cls(
            between[::-1],
            np.bincount(rank, scaled)[::-1].cumsum(),
            np.bincount(rank, scaled * rows.is_positive)[::-1].cumsum(),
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

    def choose(self, curve: Curve, margin: float = 0) -> float | None:
        """Return the threshold, unless the class has too few rows or none reaches the aim on them."""
        if curve.hits[-1] < FEWEST_ROWS:
            return None
        place = self._nearest_place(curve, margin)
        is_precise = curve.flagged[place] >= 2 * FEWEST_ROWS and curve.precision[place] >= self.percent
        return float(curve.thresholds[place]) if self.measure.metric == "recall" or is_precise else None

    def judge(self, curve: Curve, rows: ClassRows, margin: float = 0) -> Gate:
        """Judge the threshold that is chosen on the `curve`, by cross-validating that choice on its `rows`.

        The figure scatters about the aim, so the gate is missed only where its whole interval is lower.
        """
        name = f"aim.{self.measure.metric}:{self.measure.class_name}"
        if curve.hits[-1] < FEWEST_ROWS:
            reason = f"{curve.hits[-1]:.0f} unlearned row(s) of that class are too few to choose a threshold"
            return Gate(name, self.percent, None, False, "at-least", reason)
        is_flagged = self._flagged_out_of_fold(rows, margin)
        found = self.score(rows, is_flagged)
        gate = Gate(name, self.percent, None, False, "at-least")
        if found:
            gate = Gate.of(name, "at-least", self.percent, found)
        if not found or self.choose(curve, margin) is None:
            return replace(gate, passed=False, reason=f"no threshold reaches that {self.measure.metric}")
        if keeps_to(found.upper, "at-least", self.percent):
            return replace(gate, passed=True)
        # The lowest positive row is missed whenever it is left out, so no interval reaches a recall of 100.
        missed = int((rows.is_positive & ~is_flagged).sum())
        if self.measure.metric == "recall" and missed < FEWEST_ROWS:
            return replace(gate, passed=True, reason=f"only {missed} row(s) of that class were missed")
        return replace(gate, reason="the threshold reaches the aim only on the rows that chose it")

    def beside_earlier(self, gate: Gate, rows: ClassRows, is_flagged: NDArray[np.bool_]) -> Gate:
        """Add how the previous version did on the new domain, which shows what drift costs."""
        if not (found := self.score(rows, is_flagged)):
            return gate
        note = f"the previous version had {figure(found.value)} on this domain"
        return replace(gate, reason="; ".join(filter(None, [gate.reason, note])))

    def score(self, rows: ClassRows, is_flagged: NDArray[np.bool_]) -> Estimate | None:
        """Measure the aim's recall or precision, if any row counts towards it."""
        counts = rows.is_positive if self.measure.metric == "recall" else is_flagged
        weights = rows.weights[counts]
        if not len(weights):
            return None
        share = float(np.average((rows.is_positive & is_flagged)[counts], weights=weights))
        size = efficiency_of(weights) * len(weights)
        return Estimate.percent(share * size, size)

    def _flagged_out_of_fold(self, rows: ClassRows, margin: float) -> NDArray[np.bool_]:
        """Decide each stretch of rows by a threshold from the others. They share the class evenly."""
        earlier_positives = rows.is_positive.cumsum() - rows.is_positive
        folds = np.minimum(FOLDS * earlier_positives // max(1, rows.is_positive.sum()), FOLDS - 1)
        is_flagged = np.zeros(len(folds), bool)
        for fold in np.unique(folds):
            is_own = folds == fold
            if not is_own.all():
                curve = Curve.of(rows.take(~is_own))
                threshold = curve.thresholds[self._nearest_place(curve, margin)]
                is_flagged[is_own] = rows.probability[is_own] >= threshold
        return is_flagged

    def _nearest_place(self, curve: Curve, margin: float) -> int:
        """Find the best point of the curve that reaches the aim, or else the one that comes nearest."""
        if self.measure.metric == "recall":
            return int((curve.recall >= min(100, self.percent + margin) - 1e-9).argmax())
        precision = np.where(curve.flagged >= 2 * FEWEST_ROWS, curve.precision, 0)
        reaching = np.flatnonzero(precision >= self.percent)
        return int(reaching[curve.hits[reaching].argmax()] if len(reaching) else precision.argmax())
