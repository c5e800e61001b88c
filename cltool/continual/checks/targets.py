"""The checks of the target's own values: are all classes there, and is a number on its old scale?"""

from collections.abc import Iterator
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.continual.checks.evidence import Evidence, judged
from cltool.continual.checks.limits import MAX_PILE, MIN_CLASS_FOUND
from cltool.data.names import some
from cltool.evaluation.answers import ClassAnswers, Floats, NumberAnswers
from cltool.evaluation.gates import Gate
from cltool.evaluation.uncertainty import Estimate, Z

MIN_SHARE_OF_RUNNER_UP = 0.5
"""A class is checked if it has this share of the second largest one's rows. Smaller ones come and go."""
MAX_ORDINARY_DISTANCE = 0.15
"""The total variation distance between predicted and usual shares of the classes. It was not tuned."""
MIN_PILE_ROWS = 10
"""Fewer rows of one value may be chance, and blend leaves so few outliers out."""
MIN_DISTINCT_TARGETS = 20
"""A target with fewer values is taken for a count or a rating. This was not tuned."""
MAX_SIZE_PER_LEVEL = 20
"""A target is clipped to this multiple of the level, so that one outlier cannot widen the interval."""


def level_of(values: NDArray[Any]) -> float:
    """Return the usual size of a numeric target, which a few outliers do not decide."""
    sizes = np.abs(values[values != 0], dtype=np.float64)
    if not len(sizes):
        return 0
    return float(sizes.clip(max=np.quantile(sizes, 0.95, method="lower")).sum() / len(values))


def classes(evidence: Evidence) -> Iterator[Gate]:
    """Check that no class has all but vanished, as one does if its labels are late or renamed."""
    if evidence.is_tiny or not isinstance(evidence.answers, ClassAnswers):
        return
    y = evidence.new.y
    known = evidence.answers.logits.shape[1]
    new_classes = [evidence.classes[label] for label in np.unique(y[y >= known])]
    if not (new_classes or evidence.tolerance.varies):
        return
    predicted = evidence.means(evidence.answers)
    usual = evidence.targets(evidence.old[-1].y).mean(axis=0) if evidence.old else predicted.mean(axis=0)
    is_major = (usual > 0) & (usual >= MIN_SHARE_OF_RUNNER_UP * np.sort(usual)[-2:].min())
    absent = np.count_nonzero(is_major & ~np.isin(np.arange(len(usual)), y))
    may_be_renamed = absent <= len(new_classes) < len(np.unique(y))
    if new_classes and not may_be_renamed and not _looks_ordinary(evidence, predicted, usual):
        return  # These are rows of new classes, which say nothing of the old ones.
    rows = min(len(y), evidence.new.rows)
    observed = evidence.targets(y).mean(axis=0)
    remedy = "Check that all labels have arrived, and that no rows were filtered out."
    if new_classes:
        remedy = f"If {some(new_classes)} is a new name for it, write it as the run does."

    def gate(is_in: NDArray[np.bool_], limit: float, what: str) -> Gate:
        share = observed[is_in].sum()
        wanted = min(predicted[:, is_in].sum(axis=1).mean(), usual[is_in].sum()) or 1e-9
        found = Estimate(*np.divide(Estimate.percent(share * rows, rows), wanted))
        fault = f"{share:.1%} of the new rows have {what}, where {wanted:.1%} were expected. {remedy}"
        return judged("classes", "at-least", limit, found, fault)

    labels = np.arange(len(usual))
    gates = [
        gate(labels == label, MIN_CLASS_FOUND, f"the label '{evidence.classes[label]}'")
        for label in labels[is_major]
    ]
    commonest = usual.argmax()
    what = f"another label than '{evidence.classes[commonest]}'"
    gates.append(gate(labels != commonest, evidence.tolerance.min_minority, what))
    yield next((own for own in gates if not own.passed), gates[-1])


def _looks_ordinary(evidence: Evidence, predicted: Floats, usual: Floats) -> bool:
    """Tell whether the model takes the new rows for the usual mixture of its classes."""
    if not evidence.synthetic:
        return False
    usual_spread = evidence.synthetic[-1].soft_labels.var(axis=0).sum()
    distance = np.abs(predicted.mean(axis=0) - usual).sum() / 2
    return bool(distance <= MAX_ORDINARY_DISTANCE and predicted.var(axis=0).sum() >= usual_spread / 2)


def scale(evidence: Evidence) -> Iterator[Gate]:
    """Check that a numeric target is about as large as the model predicts, or as it lately was."""
    if not isinstance(evidence.answers, NumberAnswers) or len(evidence.new.y) < 3:
        return
    y = evidence.new.y.astype(float) + evidence.answers.offset
    level = level_of(y)
    compared = evidence.recent[-1:] if evidence.tolerance.continues else evidence.recent
    usual = list(filter(None, [level_of(evidence.answers.values), *(own.facts.level for own in compared)]))
    if not usual:
        return
    factors = [max(level, other) / max(min(level, other), 1e-6 * other) for other in usual]
    sizes = np.abs(y).clip(max=MAX_SIZE_PER_LEVEL * level)
    predicted = np.abs(evidence.answers.values)
    noise = 1.0
    if level:  # What the model explains of the target's spread makes its level no less sure.
        spread = min(sizes.std(), (sizes - predicted * sizes.mean() / (predicted.mean() or 1)).std())
        noise = float(np.exp(Z * spread / sizes.mean() / sqrt(min(len(y), evidence.new.rows))))
    limit = evidence.tolerance.target_factor
    fault = (
        f"'{evidence.model.manifest.target}' is about {level:.4g} in size, where about "
        f"{usual[np.argmin(factors)]:.4g} was expected. Check its unit, and that its values have all arrived."
    )
    factor = min(factors)
    yield judged("scale", "at-most", limit, Estimate(factor, factor / noise, factor * noise), fault)


def piles(evidence: Evidence) -> Iterator[Gate]:
    """Check that a numeric target has no new ceiling or floor, as a cap or a sentinel such as -999 makes."""
    if evidence.is_tiny or evidence.classes or not evidence.old:
        return
    y = evidence.new.y
    old = np.concatenate([rows.outcomes[:, 0] for rows in evidence.synthetic], dtype=np.float64)
    # A target of few values has piles anyway, and another site may well have a ceiling of its own.
    may_be_capped = evidence.tolerance.continues and len(np.unique(y)) >= MIN_DISTINCT_TARGETS
    sizes = {}
    for end, old_end in (y.min(), old.min()), (y.max(), old.max()):
        count = np.count_nonzero(y == end)
        is_pile = count >= MIN_PILE_ROWS and (may_be_capped or _stands_apart(end, y[y != end]))
        sizes[end] = is_pile * 100 * count / len(y) * (end - old_end) ** 2 / (old.var() or np.inf)
    end = max(sizes, key=sizes.__getitem__)
    manifest = evidence.model.manifest
    pile, low, high = np.array([end, old.min(), old.max()]) + manifest.target_offset
    fault = (
        f"'{manifest.target}' ends at exactly {pile:g}, with {(y == end).mean():.0%} of the new rows, "
        f"and used to run from about {low:.4g} to {high:.4g}. "
        "Check whether it was capped, or whether that value stands for a missing one."
    )
    yield judged("range", "at-most", MAX_PILE, Estimate(sizes[end], sizes[end], sizes[end]), fault)


def _stands_apart(value: float, others: Floats) -> bool:
    """Tell whether a value lies further from the others than those do from each other, as a sentinel does."""
    return len(others) > 0 and bool(0 < np.ptp(others) < np.abs(others - value).min())
