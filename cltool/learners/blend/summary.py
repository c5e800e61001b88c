"""One domain's summary: an expert that is fitted to its real rows, and synthetic rows that it labels."""

from dataclasses import replace

import numpy as np

from cltool.data.alignment import without_categories
from cltool.learners.base import Batch
from cltool.learners.blend.ensemble import Constant, Ensemble, Member
from cltool.learners.blend.fitting import Recipe, fit_ensemble
from cltool.learners.blend.levels import Levels
from cltool.learners.encoding import without_unreliable_categories
from cltool.learners.rows import MIN_ROWS, Rows
from cltool.learners.summarising import Problem
from cltool.learners.synthetic_rows import SyntheticRows, Teacher, synthesise

FOR_CLASSES = Recipe(
    rounds=100,
    learning_rate=0.12,
    min_leaf_rows=10,
    l2=5,
    column_share=0.25,
    validated_share=0.6,
    stops_early=True,
    has_random_trees=True,
    caution=1.2,
)
FOR_NUMBERS = Recipe(
    rounds=130,
    learning_rate=0.16,
    min_leaf_rows=5,
    l2=1,
    column_share=1,
    validated_share=0.35,
    stops_early=False,
    has_random_trees=True,
    caution=1.2,
)
"""Both were chosen on the design tables of docs/blend.md. An expert for numbers is regularised less, because
its variance averages out across domains and its bias does not."""
SYNTHETIC_PER_REAL_ROW = 2
MIN_SYNTHETIC_ROWS = 500
MAX_SYNTHETIC_ROWS = 5000
MAX_SYNTHETIC_VALUES = 500_000
"""More would rarely be used, since the pooled model takes a bounded sample."""


def summarise(batch: Batch, problem: Problem, seed: int) -> tuple[SyntheticRows | None, Ensemble]:
    """Return the synthetic rows and the expert. Only the rows have the site's column, which is constant."""
    rng = np.random.default_rng(seed)
    rows = Rows.of(
        batch.x, batch.y, problem.inputs, problem.classes, batch.weights, batch.people, problem.time
    )
    own = rows.without_site()
    if len(batch.x) < MIN_ROWS:
        # Any model of so few rows would give them away.
        return None, Ensemble([Member(1, without_categories(own.inputs), own.classes, [Constant.of(own)])])
    recipe = FOR_CLASSES if rows.classes else FOR_NUMBERS
    fitted = fit_ensemble(without_unreliable_categories(own), recipe, rng)
    expert = _with_single_rows(fitted.ensemble, own)
    teacher = Teacher(
        lambda x: expert.predict(x, rows.inputs, rows.classes),
        fitted.held_out_predictions,
        fitted.held_out_targets,
    )
    count = min(
        SYNTHETIC_PER_REAL_ROW * len(rows), MAX_SYNTHETIC_ROWS, MAX_SYNTHETIC_VALUES // rows.x.shape[1]
    )
    unit_weight = 1.0 if batch.weights is None else float(batch.weights.mean(dtype=np.float64))
    return synthesise(rows, teacher, max(count, MIN_SYNTHETIC_ROWS), rng, unit_weight), expert


def _with_single_rows(expert: Ensemble, rows: Rows) -> Ensemble:
    """Add the levels of names that have one row each, from which no member could learn."""
    levels = Levels.of_single_rows(rows, lambda: expert.predict(rows.x, rows.inputs, []))
    if not levels:
        return expert
    members = [replace(member, functions=[*member.functions, levels]) for member in expert.members]
    return replace(expert, members=members)
