"""The pooled model, which is fitted to the synthetic rows of all domains."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce

import numpy as np

from cltool.data.alignment import aligned, extended, positions, united
from cltool.data.manifest import Inputs
from cltool.learners.blend import drift
from cltool.learners.blend.ensemble import Ensemble, widest
from cltool.learners.blend.fitting import Recipe, fit_ensemble
from cltool.learners.encoding import Encoding
from cltool.learners.ridge import fit_ridge
from cltool.learners.rows import (
    Floats,
    Integers,
    Rows,
    by_name,
    flat,
    in_class_order,
    name_order,
    with_columns,
    without_site,
)
from cltool.learners.summarising import Problem, Summarised
from cltool.learners.synthetic_rows import SyntheticRows

FOR_CLASSES = Recipe(
    rounds=100,
    learning_rate=0.12,
    min_leaf_rows=50,
    l2=10,
    column_share=0.5,
    validated_share=0.6,
    stops_early=True,
    has_random_trees=False,
    caution=2,
)
FOR_NUMBERS = Recipe(
    rounds=180,
    learning_rate=0.15,
    min_leaf_rows=10,
    l2=3,
    column_share=0.8,
    validated_share=0.35,
    stops_early=False,
    has_random_trees=False,
    caution=2,
)
"""Both were chosen on the design tables of docs/blend.md. Soft labels are smooth, and random trees added
nothing to them. For classes a leaf is large, so that a dozen real rows cannot fill one."""
MAX_POOLED_ROWS = 20_000
MAX_POOLED_VALUES = 1_000_000
"""Of the values that trees see. These two keep the cost of a fit level as domains are added."""
MIN_ROWS_PER_DOMAIN = 20
MIN_NEWEST_SHARE = 0.03
"""With less, the newest expert is not worth its time at prediction."""


def fit_pooled(summaries: Sequence[Summarised], problem: Problem, seed: int) -> Ensemble:
    """Fit a model to summaries that all have synthetic rows. In a sequence it includes the newest expert."""
    domains = [summary.synthetic_rows for summary in summaries if summary.synthetic_rows]

    @cache
    def experts(number: int) -> Ensemble:
        """A summary of format 4 has no expert, and a model of its synthetic rows takes that place."""
        arrays = summaries[number].expert
        return Ensemble.from_arrays(arrays) if arrays else _fit([domains[number]], None, problem, seed)

    if len(domains) == 1:
        return experts(0)
    if not problem.is_sequence:
        return _fit(domains, None, problem, seed)
    validities = drift.validities(domains, experts)
    pooled = _fit(domains, validities, problem, seed)
    share = drift.persistence(domains, experts, pooled)
    if share < MIN_NEWEST_SHARE:
        return pooled
    newest = drift.evidence(domains)[-1]
    masses = _masses(domains, validities)
    share *= min(1, masses[newest] / masses.mean())  # A small batch counts as what it is.
    return Ensemble.mean_of([pooled, experts(newest)], [1 - share, share])


def _fit(
    domains: Sequence[SyntheticRows], validities: Sequence[Floats] | None, problem: Problem, seed: int
) -> Ensemble:
    validities = validities or [np.ones(len(domain.x)) for domain in domains]
    rng = np.random.default_rng(seed)
    rows, owners = _pool(domains, validities, _inputs(domains, problem.inputs))
    if not (rows.classes or problem.is_sequence):
        rows = _without_site_levels(rows, owners, rng)
    noise = np.average(
        [own.noise * (own.targets is None) for own in domains], weights=_masses(domains, validities)
    )
    recipe = FOR_CLASSES if rows.classes else FOR_NUMBERS
    ensemble = fit_ensemble(rows, recipe, rng, float(noise)).ensemble
    if rows.classes:
        return ensemble
    ranges = [(float(domain.outcomes.min()), float(domain.outcomes.max())) for domain in domains]
    return replace(ensemble, bounds=widest([ensemble.bounds, *ranges]))


def _masses(domains: Sequence[SyntheticRows], validities: Sequence[Floats]) -> Floats:
    return np.array([domain.weight * valid.mean() for domain, valid in zip(domains, validities, strict=True)])


def _pool(
    domains: Sequence[SyntheticRows], validities: Sequence[Floats], inputs: Inputs
) -> tuple[Rows, Integers]:
    """Sample each domain by its weight, and return the rows with the number of each one's domain.

    Their weights add up to the real rows that they stand for.
    """
    classes = sorted(reduce(extended, (domain.classes for domain in domains)), key=name_order)
    masses = _masses(domains, validities)
    rows_per_weight = sum(domain.rows for domain in domains) / sum(domain.weight for domain in domains)
    tree_columns = np.prod(inputs.shape) if inputs.kind == "numbers" else len(inputs.columns or ())
    budget = min(MAX_POOLED_ROWS, MAX_POOLED_VALUES // max(1, tree_columns))
    pieces = []
    for domain, valid, mass in zip(domains, validities, masses, strict=True):
        some = np.flatnonzero(valid > 0.01)[: max(MIN_ROWS_PER_DOMAIN, int(budget * mass / masses.sum()))]
        if len(some):
            x = aligned(flat(domain.x[some]), domain.inputs, inputs)
            labels = domain.soft_labels if domain.targets is None else domain.targets
            y = in_class_order(labels[some], domain.classes, classes)
            pieces.append((x, y, valid[some] * mass * rows_per_weight / valid[some].sum()))
    x, y, weights = map(np.concatenate, zip(*pieces, strict=True))
    return Rows(inputs, classes, x, y, weights), np.repeat(
        np.arange(len(pieces)), [len(x) for x, _, _ in pieces]
    )


def _without_site_levels(rows: Rows, owners: Integers, rng: np.random.Generator) -> Rows:
    """Subtract the part of each site's level that a linear model of the inputs does not explain.

    It would be noise to the pooled model, and a row that names its site gets it back as an offset.
    """
    residuals = rows.y - fit_ridge(rows, Encoding.fit(rows), 0, rng)[1]
    levels = np.bincount(owners, residuals[:, 0]) / np.bincount(owners)
    return replace(rows, y=rows.y - levels[owners, None])


def _inputs(domains: Sequence[SyntheticRows], given: Inputs) -> Inputs:
    """Return the domains' columns and categories, without the site and any column that was retired."""
    inputs = reduce(united, (without_site(domain.inputs) for domain in reversed(domains)))
    if inputs.columns is None or given.columns is None:
        return inputs
    indices = positions((column.name for column in inputs.columns), [column.name for column in given.columns])
    return by_name(with_columns(inputs, [inputs.columns[index] for index in np.flatnonzero(indices >= 0)]))
