"""What the checks look at: new rows, the model before them, and the domains that this model has learned."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.continual.checks.limits import MIN_ROWS, Tolerance
from cltool.continual.summary import DomainSummary
from cltool.data.alignment import aligned
from cltool.data.manifest import Inputs
from cltool.evaluation.answers import ClassAnswers, Floats
from cltool.evaluation.gates import Bound, Gate, keeps_to
from cltool.evaluation.targets import CHANCE, Answers
from cltool.evaluation.uncertainty import Estimate
from cltool.learners.base import Batch
from cltool.learners.synthetic_rows import SyntheticRows
from cltool.model import Model
from cltool.text import figure

RECENT_DOMAINS = 6
"""What is usual is judged by so many of the latest domains, which is half a year of monthly updates."""
COMPARED_ROWS = 500
"""So many synthetic rows of each are compared. This only bounds the cost."""


@dataclass(frozen=True)
class Sample:
    """Rows of one domain, real or synthetic."""

    x: NDArray[Any]
    inputs: Inputs
    y: NDArray[Any]
    """Positions among the classes, or numbers."""
    rows: int
    """How many real rows they stand for."""

    @classmethod
    def real(cls, batch: Batch, inputs: Inputs, rows: int) -> Self:
        """Return a sample of a domain of so many `rows`. Weighted rows are thinned until all count alike."""
        if batch.weights is None:
            return cls(batch.x, inputs, batch.y, rows)
        # About the effective sample size remains. The largest weight as the limit might leave only one row.
        heavy = np.average(batch.weights, weights=batch.weights)
        is_kept = np.random.default_rng(0).random(len(batch.y)) * heavy <= batch.weights
        return cls(batch.x[is_kept], inputs, batch.y[is_kept], round(rows * is_kept.mean()))

    @classmethod
    def simulated(cls, synthetic: SyntheticRows, classes: list[str], most: int = COMPARED_ROWS) -> Self:
        """Return synthetic rows with targets that are as noisy as real ones."""
        y = synthetic.expected(classes)[:most]
        if classes:
            y = np.random.default_rng(0).multinomial(1, y / y.sum(axis=1, keepdims=True)).argmax(axis=1)
        return cls(synthetic.x[:most], synthetic.inputs, y, synthetic.rows)

    def under(self, inputs: Inputs) -> NDArray[Any]:
        return aligned(self.x, self.inputs, inputs)


@dataclass(frozen=True)
class Evidence:
    model: Model
    """It has not learned the new rows. A network's changes in place once it does."""
    recent: list[DomainSummary]
    """The latest domains that it has learned."""
    new: Sample
    answers: Answers
    """The model's predictions for the new rows."""
    classes: list[str]
    """The model's, followed by any new ones."""
    tolerance: Tolerance

    @property
    def is_tiny(self) -> bool:
        return self.new.rows < MIN_ROWS

    @cached_property
    def synthetic(self) -> list[SyntheticRows]:
        """Those of the recent domains. Pixels and tokens have none."""
        return [rows for summary in self.recent if (rows := summary.synthetic_rows)]

    @cached_property
    def old(self) -> list[Sample]:
        return [Sample.simulated(rows, self.classes) for rows in self.synthetic]

    @cached_property
    def skill(self) -> Estimate | None:
        """How well the model ranks the new rows, from CHANCE to 100."""
        return self.model.target.skill(self.answers, self.new.y)

    def usual_skill(self) -> float:
        """Return the latest models' skill on unseen domains or on test rows, whichever is less.

        `forget` and `merge` erase those scores. The skill then comes from the synthetic rows.
        """
        on_unseen = [own.facts.forecast.skill for own in self.recent if own.facts.forecast]
        on_test = [own.scores.skill for own in self.recent if own.scores]
        measured = [list(filter(None, skills)) for skills in (on_unseen, on_test)]
        if any(measured):
            return min(map(median, filter(None, measured)))
        skills = (self.model.target.skill(self.model.answers(old.x, old.inputs), old.y) for old in self.old)
        return median([skill.value for skill in skills if skill] or [CHANCE])

    def means(self, answers: Answers) -> Floats:
        """Return the probabilities of all `classes`, or a column of numbers."""
        if isinstance(answers, ClassAnswers):
            return np.pad(answers.probabilities, ((0, 0), (0, len(self.classes) - answers.logits.shape[1])))
        return np.asarray(answers.predicted[:, None], np.float64)

    def targets(self, y: NDArray[Any]) -> Floats:
        """Return the truth in the form of `means`."""
        return np.asarray(
            y[:, None] == np.arange(len(self.classes)) if self.classes else y[:, None], np.float64
        )


def judged(name: str, bound: Bound, limit: float, found: Estimate, fault: str) -> Gate:
    """Return a gate that is missed only if the whole interval is past the limit. `fault` then says why."""
    gate = Gate.of(f"default.{name}", bound, limit, Estimate(*map(float, found)))
    if gate.passed:
        return gate
    nearest_end = found.upper if bound == "at-least" else found.lower
    if keeps_to(nearest_end, bound, limit):
        return replace(
            gate, passed=True, reason=f"the interval reaches {figure(nearest_end)}, so this may be chance"
        )
    return replace(gate, reason=fault)
