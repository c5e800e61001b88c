"""Concept drift: an old domain gives way to the newest one where both have rows and their rules disagree."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median_low

import numpy as np

from cltool.data.alignment import positions
from cltool.learners.blend.ensemble import Ensemble
from cltool.learners.blend.support import Support
from cltool.learners.rows import MIN_ROWS, Floats, flat, in_class_order
from cltool.learners.synthetic_rows import SyntheticRows

Experts = Callable[[int], Ensemble]
"""Gives the expert of the domain at a position."""

MIN_EVIDENCE_ROWS = 100
"""An expert of fewer rows is too noisy to overrule other domains. This was not tuned."""
MIN_COMPARED_ROWS = 20
MAX_COMPARED_ROWS = 300
RECENT_STEPS = 3
"""What is usual between one domain and the next is judged by so many of the latest pairs."""
TOLERATED = 0.4
CONTRADICTED = 0.7
"""Old rows fade out as their disagreement with the newest expert exceeds the usual one by these two amounts.
On the design tables it did so by at most 0.55, and after electricity's labels were flipped by 0.64 to 1.4."""
PRIOR_PER_NOISE_SHARE = 8
MAX_PRIOR_PERSISTENCE = 0.6
"""The prior grows with the noise's share of the variance, up to a limit. On the design tables the newest
expert's best weight was about a half where targets are noisy, and about a tenth where they are not."""


def evidence(domains: Sequence[SyntheticRows]) -> list[int]:
    """Return the positions of the domains that can show a rule. A small batch cannot, nor can one class."""
    return [
        number
        for number, domain in enumerate(domains)
        if domain.rows >= MIN_EVIDENCE_ROWS and (not domain.classes or len(_learned_classes(domain)) > 1)
    ]


def validities(domains: Sequence[SyntheticRows], experts: Experts) -> list[Floats]:
    """Return for each domain how far each of its synthetic rows still holds, from 0 to 1."""
    result: list[Floats] = [np.ones(len(domain.x)) for domain in domains]
    numbers = evidence(domains)
    if not numbers:
        return result
    newest = numbers[-1]
    steps = [_compare(domains[old], domains[new], experts(new))[0] for old, new in _recent_pairs(numbers)]
    known = [step for step in steps if step]
    # The newest step alone cannot say what is usual. A noisy domain's expert is then expected to disagree.
    usual = median_low(known) if len(known) > 1 else _noise_share(domains[newest])
    for number, old in enumerate(domains[:newest]):
        disagreement, overlap = _compare(old, domains[newest], experts(newest))
        result[number] = 1 - overlap * np.interp(disagreement - usual, [TOLERATED, CONTRADICTED], [0, 1])
    return result


def persistence(domains: Sequence[SyntheticRows], experts: Experts, pooled: Ensemble) -> float:
    """Estimate how much of an expert's difference from the pooled model still holds in the next domain.

    This is a regression over the latest pairs of domains, which is pulled towards a prior as far as the
    targets are noisy. It is near 0 where an expert knows only its season, and near 1 after a lasting change.
    """
    classes = pooled.members[0].classes
    products = 0.0
    squares = 0.0
    for old, new in _recent_pairs(evidence(domains)):
        domain = domains[new]
        x = flat(domain.x[:MAX_COMPARED_ROWS])
        of_pool = pooled.predict(x, domain.inputs, classes)
        before = experts(old).predict(x, domain.inputs, classes) - of_pool
        after = in_class_order(domain.soft_labels[: len(x)], domain.classes, classes) - of_pool
        prior = min(MAX_PRIOR_PERSISTENCE, PRIOR_PER_NOISE_SHARE * _noise_share(domain))
        products += (before * after).sum(axis=1).mean() + prior * domain.noise
        squares += (before**2).sum(axis=1).mean() + domain.noise
    return float(np.clip(products / squares, 0, 1)) if squares else 0


def _recent_pairs(numbers: Sequence[int]) -> list[tuple[int, int]]:
    return list(pairwise(numbers))[-RECENT_STEPS:]


def _compare(old: SyntheticRows, new: SyntheticRows, expert: Ensemble) -> tuple[float, Floats]:
    """Return how far the new domain's `expert` disagrees with the old one, and the overlap of each old row.

    The disagreement is one minus a concordance correlation: 0 for the same rule, 1 for unrelated ones and 2
    for opposite ones. A change in the classes' shares alone is no new rule, and does not count.
    """
    overlap = _overlap(old, new)
    some = np.flatnonzero(overlap > 0.5)[:MAX_COMPARED_ROWS]
    if len(some) < MIN_COMPARED_ROWS:
        return 0, overlap
    predictions = expert.predict(flat(old.x[some]), old.inputs, new.classes)
    labels = in_class_order(old.soft_labels[some], old.classes, new.classes)
    differences = predictions - labels
    if new.classes:
        differences -= differences.mean(axis=0)
    # Some of the noise is added, so that two rules that explain next to nothing cannot contradict each other.
    spread = predictions.var(axis=0).sum() + labels.var(axis=0).sum() + old.noise / 4
    return float((differences**2).sum(axis=1).mean() / (spread or 1)), overlap


def _overlap(old: SyntheticRows, new: SyntheticRows) -> Floats:
    """Return how far the new domain can speak for each old row: it must have such inputs, and its class."""
    inside = Support.of(new, old.inputs).contains(flat(old.x))
    unknown = np.flatnonzero(positions(old.classes, _learned_classes(new)) < 0)
    return np.asarray(inside * np.maximum(1 - old.soft_labels[:, unknown].sum(axis=1), 0), np.float64)


def _learned_classes(domain: SyntheticRows) -> list[str]:
    counts = domain.outcomes.mean(axis=0) * domain.rows
    return [name for name, count in zip(domain.classes, counts, strict=False) if count >= MIN_ROWS]


def _noise_share(domain: SyntheticRows) -> float:
    return domain.noise / (domain.noise + float(domain.soft_labels.var(axis=0, dtype=np.float64).sum()) or 1)
