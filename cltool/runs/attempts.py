"""Trying a model on rows that it has not learned, for its threshold, its intervals and the default gates."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from math import prod
from statistics import median
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import aligned, without_rare
from cltool.data.manifest import PARTS, Inputs
from cltool.evaluation.aims import Aim, Curve
from cltool.evaluation.answers import ClassAnswers, NumberAnswers
from cltool.evaluation.current import FEW_ROWS
from cltool.evaluation.default_gates import CHANCE, Witness, skill_of
from cltool.evaluation.gates import Gate
from cltool.evaluation.intervals import Intervals, Scale
from cltool.evaluation.targets import Answers
from cltool.learners.base import Arrays, Batch
from cltool.model import Model
from cltool.runs.eval_data import EvalData
from cltool.runs.features import LearnableStream
from cltool.runs.records import Forecast, Snapshot
from cltool.runs.run import Run
from cltool.runs.version import INTERVALS

MOST_ROWS, MOST_VALUES = 8000, 2**24
"""Of a new domain, that the model before it is tried on."""
RECENT_DOMAINS, ROWS_FOR_A_SCALE = 6, 100


@dataclass(frozen=True)
class Attempt:
    model: Model
    x: NDArray[Any]
    y: NDArray[Any]
    answers: Answers
    inputs: Inputs
    """The form of x."""

    @classmethod
    def of(cls, model: Model, rows: Batch, inputs: Inputs) -> Self:
        return cls(model, rows.x, rows.y, model.answers(rows.x, inputs, rows.task), inputs)

    @classmethod
    def on_domain(cls, model: Model, data: LearnableStream, position: int) -> Self:
        """On rows from all over it."""
        domain = data.raw.manifest.domains[position]
        share = min(MOST_ROWS, max(500, MOST_VALUES // prod(data.inputs.shape))) / (
            domain.train + domain.test
        )
        parts = [data.evenly(position, part, max(1, round(share * getattr(domain, part)))) for part in PARTS]
        x, y = map(np.concatenate, zip(*parts, strict=True))
        return cls.of(model, Batch(x, y), data.inputs)

    def forecast(self) -> Forecast:
        answers, skill, overconfidence, coverage = self.answers, skill_of(self.answers, self.y), None, None
        if isinstance(answers, ClassAnswers):
            overconfidence = 100 * float(answers.confidence.mean()) - self.model.target.score(answers, self.y)
        elif self.model.intervals:
            lower, upper = self.model.interval(self.x, answers.predicted, 90)
            coverage = 100 * float(((lower <= self.y) & (self.y <= upper)).mean())
        return Forecast(
            rows=len(self.y), skill=skill and skill.value, overconfidence=overconfidence, coverage=coverage
        )

    def witness(self, run: Run) -> Witness:
        """Its usual skill is that on unseen domains or on held-out rows, whichever is less."""
        records = [record for record in run.records[1:] if not record.forgotten][-RECENT_DOMAINS:]
        unseen = [record.forecast.skill for record in records if record.forecast and record.forecast.skill]
        held_out = [
            scores.skill for scores in run.head.snapshot.scores[-RECENT_DOMAINS:] if scores and scores.skill
        ]
        usual = min(map(median, filter(None, [unseen, held_out])), default=CHANCE)
        x, level = aligned(self.x, self.inputs, self.model.inputs), records[-1].level if records else None
        return Witness(self.model.answers, x, self.y, self.answers, self.model.manifest.classes, usual, level)

    def positives(self, label: int) -> NDArray[Any]:
        """For stand-ins, the probability of being one."""
        return self.y == label if self.y.ndim == 1 else self.y[:, label]


def column_gates(
    witness: Witness, model: Model, eval_data: EvalData, data: LearnableStream, position: int
) -> list[Gate]:
    """They ask the model itself, so they come before it learns."""
    latest = range(eval_data.loaded.learned)[-3:]
    old = [rows.x for number in latest if (rows := eval_data.made_up(number, 1000) or eval_data.kept(number))]
    if not old or not (columns := model.inputs.columns):
        return []
    raw = data.raw.manifest.inputs
    arrived = without_rare(raw, data.raw.read(position, "train")[0]).columns or []
    return list(
        witness.columns(columns, arrived, aligned(np.concatenate(old), eval_data.inputs, model.inputs))
    )


def with_operating_point(snapshot: Snapshot, aim_text: str | None, attempts: Sequence[Attempt]) -> Snapshot:
    """With the curve of the class that matters most and, under train.aim, its threshold.

    The first of the `attempts` decides. The others help where it has few rows of that class.
    """
    first, aim = attempts[0], Aim.read(aim_text) if aim_text else None
    if not (classes := first.model.manifest.classes):
        return snapshot
    counts = np.bincount(first.y, minlength=len(classes)) if first.y.ndim == 1 else first.y.sum(0)
    label = (
        aim.measure.label(first.model.target) if aim else int(np.where(counts >= 1, counts, np.inf).argmin())
    )
    assert label is not None
    pairs = [
        (attempt.answers.probabilities[:, label], attempt.positives(label))
        for attempt in (attempts if aim and counts[label] < FEW_ROWS else [first])
        if isinstance(attempt.answers, ClassAnswers) and label < attempt.answers.logits.shape[1]
    ]
    curve = Curve.of(*map(np.concatenate, zip(*pairs, strict=True)))
    changes: dict[str, Any] = {"curves": {classes[label]: curve.points()} if counts[label] else {}}
    if aim:
        earlier = {name: value for name, value in snapshot.thresholds.items() if name == classes[label]}
        margin = snapshot.recall_margin if earlier else 0
        for unseen in attempts[1:] if earlier else ():
            margin = aim.margin_after(margin, unseen.answers.predicted[unseen.positives(label)] == label)
        threshold, gate = aim.choose(curve, margin)
        changes |= {
            "recall_margin": margin,
            "aim": asdict(gate),
            "thresholds": earlier if threshold is None else {classes[label]: threshold},
        }
    return snapshot.model_copy(update=changes)


def intervals_after(held_out: Attempt, unseen: Attempt | None) -> dict[str, Arrays]:
    """`unseen` is the attempt of the previous model on the whole domain."""
    if not isinstance(held_out.answers, NumberAnswers):
        return {}
    rows = [(attempt.x, attempt.y, attempt.answers.predicted) for attempt in (held_out, unseen) if attempt]
    x, y, predicted = map(np.concatenate, zip(*rows, strict=True))
    if not (unseen and unseen.model.intervals):
        first = Intervals.first(x, predicted, y, held_out.inputs)
        return {INTERVALS: first.to_arrays()} if first else {}
    intervals = unseen.model.intervals.after(unseen.x, np.asarray(unseen.answers.predicted, float), unseen.y)
    if len(y) >= ROWS_FOR_A_SCALE:
        intervals = replace(intervals, scale=Scale.fit(x, predicted, y - predicted, held_out.inputs))
    return {INTERVALS: intervals.to_arrays()}
