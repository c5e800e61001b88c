"""After a learning step: the threshold of a classifier, and the conformal intervals of a number."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.continual.monitoring import HeldOutPredictions, learned_rows_in_sample
from cltool.continual.new_domain import NewDomain
from cltool.continual.state import AnyState
from cltool.continual.summary import DomainSummary
from cltool.data.alignment import aligned
from cltool.data.sites import is_sequence
from cltool.evaluation.aims import Aim, ClassRows, Curve, OperatingPoint
from cltool.evaluation.answers import ClassAnswers, Floats
from cltool.evaluation.current import FEW_ROWS
from cltool.evaluation.intervals import Intervals, Scale
from cltool.learners.base import Batch
from cltool.learners.synthetic_rows import SyntheticRows
from cltool.model import Model

MIN_ROWS_FOR_A_SCALE = 100
"""With fewer new errors than this, the intervals keep their earlier model of the errors' size."""
MAX_SYNTHETIC_ROWS = 8000
"""A refitted model is calibrated on at most this many, which bounds the time that it takes."""


def calibrate(new: NewDomain, unseen: HeldOutPredictions | None) -> None:
    """Set the threshold or the intervals of a model that has just learned a user's new domain.

    `unseen` holds the previous model's predictions for rows from all over that domain.
    """
    state = new.state
    earlier = state.operating_point
    if state.version > 1 and not new.shows_the_present:
        state.operating_point = earlier.model_copy(update={"aim": None})
        return
    state.operating_point = OperatingPoint()
    state.intervals = None
    if not state.manifest.origin or not (model := state.model):
        return
    held_out = HeldOutPredictions.of(model, new.tuning_rows(), state.inputs)
    if state.manifest.classes:
        state.operating_point = _operating_point(new, earlier, held_out, unseen)
    else:
        state.intervals = _intervals(held_out, unseen)


def _operating_point(
    new: NewDomain, earlier: OperatingPoint, held_out: HeldOutPredictions, unseen: HeldOutPredictions | None
) -> OperatingPoint:
    """Trace the curve of the class that matters most and, under train.aim, choose its threshold."""
    wanted = new.state.settings.train.aim
    aim = Aim.read(wanted) if wanted else None
    classes = held_out.model.manifest.classes
    counts = np.bincount(held_out.rows.y, minlength=len(classes))
    rarest = int(np.where(counts > 0, counts, np.inf).argmin())
    label = aim.measure.label(held_out.model.target) if aim else rarest
    assert label is not None
    name = classes[label]
    rows = _class_rows(held_out, label)
    assert rows
    earlier_rows = _class_rows(unseen, label) if aim and unseen else None
    curve = Curve.of(rows)
    if earlier_rows and counts[label] < FEW_ROWS:
        curve = Curve.of(_joined(rows, earlier_rows))
        # Both models have predicted the held-out rows, and a row must not stand in two folds.
        rows = _joined(earlier_rows.take(np.arange(learned_rows_in_sample(new))), rows)
    curves = {name: curve.points()} if counts[label] else {}
    if not aim:
        return OperatingPoint(curves=curves)
    margin = earlier.recall_margin if name in earlier.thresholds else 0.0
    if unseen and earlier_rows and name in earlier.thresholds:
        was_flagged = unseen.answers.predicted == label
        margin = aim.margin_after(margin, was_flagged[earlier_rows.is_positive])
        gate = aim.beside_earlier(aim.judge(curve, rows, margin), earlier_rows, was_flagged)
    else:
        gate = aim.judge(curve, rows, margin)
    threshold = aim.choose(curve, margin)
    threshold = earlier.thresholds.get(name) if threshold is None else threshold
    thresholds = {} if threshold is None else {name: threshold}
    return OperatingPoint(thresholds=thresholds, recall_margin=margin, aim=gate, curves=curves)


def _class_rows(predictions: HeldOutPredictions, label: int) -> ClassRows | None:
    """Return None if the model lacks the class."""
    answers = predictions.answers
    assert isinstance(answers, ClassAnswers)
    if label >= answers.logits.shape[1]:
        return None
    y = predictions.rows.y
    weights = predictions.rows.weights
    return ClassRows(
        answers.probabilities[:, label], y == label, np.ones(len(y)) if weights is None else weights
    )


def _joined(first: ClassRows, second: ClassRows) -> ClassRows:
    return ClassRows(*map(np.concatenate, zip(first, second, strict=True)))


def _intervals(held_out: HeldOutPredictions, unseen: HeldOutPredictions | None) -> Intervals | None:
    both = list(filter(None, [held_out, unseen]))
    x, y, *_ = Batch.joined([own.rows for own in both])
    predicted = np.concatenate([own.answers.predicted for own in both], dtype=np.float64)
    if not (unseen and unseen.model.intervals):
        return Intervals.first(x, predicted, y, held_out.inputs)
    earlier = np.asarray(unseen.answers.predicted, float)
    intervals = unseen.model.intervals.after(unseen.x_as_learned, earlier, unseen.rows.y)
    if len(y) < MIN_ROWS_FOR_A_SCALE:
        return intervals
    return replace(intervals, scale=Scale.fit(x, predicted, y - predicted, held_out.inputs))


def calibrate_without_real_rows(state: AnyState, former: Sequence[AnyState]) -> None:
    """Set the threshold or the intervals of a model that was refitted from the summaries of `former` states.

    The threshold flags as many synthetic rows as the former thresholds did. The intervals follow the
    simulated targets of the synthetic rows. The next update replaces both.
    """
    synthetic = _typical_rows(state.remembered, is_sequence(state.manifest))
    if not synthetic or not (model := state.model):
        return
    most = max(1, MAX_SYNTHETIC_ROWS // len(synthetic))
    if state.manifest.classes:
        state.operating_point = _carried_over(model, former, most)
        return
    x = np.concatenate([aligned(own.x[:most], own.inputs, model.inputs) for own in synthetic])
    y = np.concatenate([own.expected([])[:most] for own in synthetic])
    state.intervals = Intervals.first(x, np.asarray(model.answers(x).predicted, float), y, model.inputs)


def _typical_rows(summaries: Sequence[DomainSummary], is_in_order: bool) -> list[SyntheticRows]:
    """Return the synthetic rows that new rows will be like: the last period's, or those of all sites."""
    synthetic = list(filter(None, (summary.synthetic_rows for summary in summaries)))
    # Sites are sorted by their content, so that their order in the run leaves no trace.
    return synthetic[-1:] if is_in_order else sorted(synthetic, key=lambda own: own.x[:10].tobytes())


def _carried_over(model: Model, former: Sequence[AnyState], most: int) -> OperatingPoint:
    """All the `former` states aim at the same class."""
    name = next((name for state in former for name in state.operating_point.thresholds), None)
    if name not in model.manifest.classes:
        return OperatingPoint()
    assert name is not None
    flagged = 0
    probabilities = []
    deciding = [state for state in former if state.operating_point.thresholds]
    for state in deciding:
        assert state.model
        for own in _typical_rows(state.remembered, is_sequence(state.manifest)):
            x = own.x[:most]
            threshold = state.operating_point.thresholds[name]
            flagged += int((_probability(state.model, name, x, own) >= threshold).sum())
            probabilities.append(_probability(model, name, x, own))
    descending = np.concatenate([[1], -np.sort(-np.concatenate(probabilities)), [0]])
    threshold = float(descending[flagged : flagged + 2].mean())
    margin = max(state.operating_point.recall_margin for state in deciding)
    return OperatingPoint(thresholds={name: threshold}, recall_margin=margin)


def _probability(model: Model, name: str, x: NDArray[Any], source: SyntheticRows) -> Floats:
    answers = model.answers(x, source.inputs)
    assert isinstance(answers, ClassAnswers)
    return answers.probabilities[:, model.manifest.classes.index(name)]
