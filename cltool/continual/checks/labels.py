"""The checks of how the labels follow from the inputs: as they did before, and as closely as usual?"""

from collections.abc import Iterator
from itertools import combinations
from math import sqrt

import numpy as np

from cltool.continual.checks.evidence import Evidence, judged
from cltool.continual.checks.limits import ENOUGH_ROWS
from cltool.continual.summary import DomainSummary
from cltool.evaluation.answers import ClassAnswers
from cltool.evaluation.class_scores import auc_of
from cltool.evaluation.gates import Gate
from cltool.evaluation.targets import CHANCE
from cltool.evaluation.uncertainty import Estimate, Z
from cltool.learners.synthetic_rows import SyntheticRows

MIN_USUAL_SKILL = 58
MIN_USUAL_SIGNAL = 0.05
"""A model whose AUC, or whose share of the variance, is usually lower cannot tell that labels are wrong."""
MIN_PAIR_AUC = 35
"""Between two classes that the model takes for each other. Honest periods had 37 or more."""
MAX_PAIRED = 10
MIN_PAIRED_ROWS = 20
"""So many classes with so many rows are compared in pairs. Among more, some pair would fail by chance."""
HELD_OUT_SHARE = 0.15
MAX_HELD_OUT_ROWS = 500
"""The noise in a domain's synthetic rows was measured on at least so many of its real rows."""


def skill_kept(evidence: Evidence) -> Estimate | None:
    """Return the model's skill above chance on the new rows, in percent of its usual one."""
    if evidence.is_tiny or (usual := evidence.usual_skill()) < MIN_USUAL_SKILL:
        return None
    if not evidence.skill:
        return Estimate(0, 0, 0) if evidence.model.manifest.target else None  # The target is constant.
    return Estimate(*(100 * (value - CHANCE) / (usual - CHANCE) for value in evidence.skill))


def labels(evidence: Evidence, kept: Estimate | None) -> Iterator[Gate]:
    """Check that the labels mean what they meant, so that the model still ranks them the right way."""
    if not kept:
        return
    seen = (
        "the wrong way round" if kept.upper < 0 else f"with only {max(0, kept.value):.0f}% of its usual skill"
    )
    fault = (
        f"The model ranks the new rows {seen}. Check whether '{_predicted(evidence)}' was recoded, "
        "or whether columns were swapped."
    )
    gate = judged("labels", "at-least", evidence.tolerance.min_skill_kept, kept, fault)
    exchanged = [pair for pair in _pairs_of_classes(evidence) if not pair.passed]
    yield min(exchanged, key=lambda pair: pair.value or 0, default=gate)


def _pairs_of_classes(evidence: Evidence) -> Iterator[Gate]:
    """Check two classes that the model mostly takes for each other. Among many, that costs little skill."""
    if not (isinstance(evidence.answers, ClassAnswers) and evidence.tolerance.continues):
        return
    y = evidence.new.y
    logits = evidence.answers.logits
    counts = np.bincount(y, minlength=logits.shape[1])[: logits.shape[1]]
    frequent = [label for label in np.argsort(-counts)[:MAX_PAIRED] if counts[label] >= MIN_PAIRED_ROWS]
    taken_for = {label: np.bincount(logits[y == label].argmax(axis=1)).argmax() for label in frequent}
    for first, second in combinations(sorted(frequent), 2):
        if (taken_for[first], taken_for[second]) != (second, first):
            continue
        rows = (y == first) | (y == second)
        auc = auc_of(logits[rows, first] - logits[rows, second], y[rows] == first)
        fault = (
            f"The labels '{evidence.classes[first]}' and '{evidence.classes[second]}' look exchanged, as the "
            f"model ranks them the wrong way round. Check how '{_predicted(evidence)}' was coded."
        )
        found = Estimate.auc(auc, counts[first], counts[second])
        yield judged("labels", "at-least", MIN_PAIR_AUC, found, fault)


def signal(evidence: Evidence, kept: Estimate | None, learned: DomainSummary) -> Iterator[Gate]:
    """Check that the old model, or else a model of the new rows alone, explains about as much as usual."""
    # A model of fewer rows explains less in any case, so it is compared only with those of similar domains.
    needed = min([ENOUGH_ROWS, *(own.rows / 2 for own in evidence.recent)])
    if not kept or learned.rows < needed or not (own := _own_signal(evidence, learned)):
        return
    of_old_model = Estimate(*(max(0, value) ** 2 / 100 for value in kept))
    found = Estimate(*map(max, own, of_old_model))
    fault = (
        f"The inputs explain only {found.value:.0f}% as much of '{_predicted(evidence)}' as they usually do, "
        "even to a model of the new rows. Check that its values have all arrived, and sit in the right rows."
    )
    yield judged("signal", "at-least", evidence.tolerance.min_signal, found, fault)


def _own_signal(evidence: Evidence, learned: DomainSummary) -> Estimate | None:
    """Return what a model that has learned the new domain explains of it, in percent of what is usual."""
    if learned.synthetic_rows and evidence.synthetic:
        usual = min(map(_explained, evidence.synthetic))
        explained = _explained(learned.synthetic_rows)
        rows = min(HELD_OUT_SHARE * learned.rows, MAX_HELD_OUT_ROWS)
    else:
        skills = [own.scores.skill for own in evidence.recent if own.scores and own.scores.skill]
        if not (skills and learned.scores and learned.scores.skill):
            return None
        usual, explained = (max(0, skill / CHANCE - 1) ** 2 for skill in (min(skills), learned.scores.skill))
        rows = learned.scores.rows
    if usual < MIN_USUAL_SIGNAL:
        return None
    # The interval is that of a correlation, by Fisher's transformation.
    centre = np.arctanh(min(sqrt(explained), 0.999999))
    ends = np.tanh(np.maximum(0, centre + np.array([0, -Z, Z]) / sqrt(rows))) ** 2
    return Estimate(*(100 * ends / usual))


def _explained(rows: SyntheticRows) -> float:
    """Return the share of the target's variance that the domain's own model explains on held-out rows."""
    outcomes = rows.outcomes.astype(np.float64)
    variance = 1 - (outcomes.mean(axis=0) ** 2).sum() if rows.classes else outcomes.var()
    return max(0.0, float(1 - rows.noise / variance)) if variance > 1e-12 else 0


def _predicted(evidence: Evidence) -> str:
    return evidence.model.manifest.predicted_column or "the label"
