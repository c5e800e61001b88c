"""The previous model on the new rows before a learning step, and the new model on them after it."""

from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.continual.new_domain import NewDomain
from cltool.continual.scoring import Measurement, score_domains
from cltool.continual.summary import DomainFacts, PrequentialScore
from cltool.data.alignment import aligned
from cltool.data.manifest import PARTS, Inputs, Part
from cltool.evaluation.answers import ClassAnswers
from cltool.evaluation.gains import paired_errors
from cltool.evaluation.targets import Answered, Answers, AnyScores
from cltool.learners.base import Batch
from cltool.model import Model

MIN_ROWS = 500
MAX_ROWS = 8000
MAX_VALUES = 2**24
"""These bound the sample of a new domain that the previous model predicts, and so its time and memory."""
COVERAGE = 90
"""The coverage, in percent, of the intervals that are checked on each new domain."""


@dataclass(frozen=True)
class HeldOutPredictions:
    """A model's predictions for rows that it has not learned."""

    model: Model
    rows: Batch
    inputs: Inputs
    """The form of the rows."""
    answers: Answers

    @classmethod
    def of(cls, model: Model, rows: Batch, inputs: Inputs) -> Self:
        return cls(model, rows, inputs, model.answers(rows.x, inputs, rows.task))

    def prequential_score(self) -> PrequentialScore:
        y = self.rows.y
        skill = self.model.target.skill(self.answers, y)
        score = PrequentialScore(rows=len(y), skill=skill and skill.value)
        if isinstance(self.answers, ClassAnswers):
            accuracy = self.model.target.score(Answered(self.answers, y))
            return score.model_copy(
                update={"overconfidence": 100 * self.answers.confidence.mean() - accuracy}
            )
        if self.model.intervals:
            lower, upper = self.model.interval(self.x_as_learned, self.answers.predicted, COVERAGE)
            return score.model_copy(update={"coverage": 100 * float(((lower <= y) & (y <= upper)).mean())})
        return score

    @property
    def x_as_learned(self) -> NDArray[Any]:
        """The rows under the model's own columns and categories."""
        return aligned(self.rows.x, self.inputs, self.model.inputs)


@dataclass(frozen=True)
class Observation:
    """What the previous model showed of a new domain."""

    facts: DomainFacts = field(default_factory=DomainFacts)
    predictions: HeldOutPredictions | None = None
    on_test: Answered | None = None
    """Its predictions for the domain's test rows."""

    def with_gain(self, facts: DomainFacts, now: Answered | None) -> DomainFacts:
        """Add how sure the gain is, given the new model's predictions for the same test rows."""
        if not (self.on_test and now):
            return facts
        return facts.model_copy(update={"gain_errors": paired_errors(self.on_test, now)})


def observe(previous: Model | None, new: NewDomain) -> Observation:
    """Try the previous model on a user's new domain. This comes first, as learning may change it."""
    state = new.state
    if not (previous and state.learned and state.manifest.origin):
        return Observation()
    predictions = HeldOutPredictions.of(previous, _sample_of(new), state.inputs)
    if not new.info.test:
        return Observation(predictions=predictions)
    with_new_classes = replace(previous, target=previous.target.with_classes(state.manifest.classes))
    before = score_domains(with_new_classes, lambda _: new.test, state.inputs, [0], [0])
    facts = DomainFacts(before=before.scores[0], forecast=predictions.prequential_score())
    return Observation(facts, predictions, before.answered[0])


def scores_on_new_rows(new: NewDomain, on_domains: Measurement) -> tuple[AnyScores | None, Answered | None]:
    """Return the new model's predictions for the arriving test rows.

    If those have joined a domain, they are only a part of its test rows, and their own scores come first.
    """
    state = new.state
    if new.host is None or not new.info.test:
        return None, on_domains.answered.get(state.learned - 1)
    own = score_domains(state.model, lambda _: new.test, state.inputs, [0], [0])
    return own.scores[0], own.answered[0]


def learned_rows_in_sample(new: NewDomain) -> int:
    """Count the first rows of the previous model's sample, which are neither validation nor test rows."""
    position = new.positions[-1]
    train = new.stream.raw.manifest.domains[position].train
    return min(train, _sample_sizes(new)["train"]) * new.domain.counts[position] // train


def _sample_of(new: NewDomain) -> Batch:
    """Return rows from all over the domain."""
    sizes = _sample_sizes(new).items()
    return Batch.joined([new.stream.evenly(new.positions[-1], part, size) for part, size in sizes])


def _sample_sizes(new: NewDomain) -> dict[Part, int]:
    info = new.info
    wanted = np.clip(MAX_VALUES // prod(new.stream.inputs.shape), MIN_ROWS, MAX_ROWS)
    share = wanted / (info.train + info.test)
    return {part: max(1, round(share * getattr(info, part))) for part in PARTS}
