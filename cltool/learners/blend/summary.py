"""One domain's summary: an expert that is fitted to its real rows, and synthetic rows that it labels."""

from dataclasses import replace

import numpy as np

from cltool.data.alignment import aligned, extended, united, without_categories, without_rare
from cltool.data.own.hashing import hash_of_columns, label_hashes
from cltool.learners.base import Batch
from cltool.learners.blend.ensemble import Constant, Ensemble, Member, value_indices
from cltool.learners.blend.fitting import Fitted, Recipe, fit_ensemble
from cltool.learners.blend.levels import Levels
from cltool.learners.blend.pool import MAX_POOLED_ROWS
from cltool.learners.encoding import without_unreliable_categories
from cltool.learners.rows import MIN_ROWS, Floats, Rows, by_name, flat, in_class_order, name_order
from cltool.learners.summarising import Problem
from cltool.learners.synthetic_rows import SyntheticRows, Teacher, as_synthetic, synthesise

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
    rows = _rows_of(batch, problem)
    expert, teacher = _expert(rows, rng)
    if len(batch.x) < MIN_ROWS:  # Synthetic rows would give so few away.
        return None, expert
    return synthesise(rows, teacher, _count(len(rows), rows), rng, _unit_weight(batch)), expert


def summarise_kept(batch: Batch, problem: Problem, seed: int) -> tuple[SyntheticRows, Ensemble]:
    """Return the real rows in the place of synthetic ones, and the expert."""
    rng = np.random.default_rng(seed)
    named = aligned(flat(batch.x), problem.inputs, by_name(without_rare(problem.inputs, batch.x, 1)))
    contents = hash_of_columns(named, range(named.shape[1])) + label_hashes(batch.y, problem.classes)
    batch = batch.take(contents.argsort(kind="stable"))
    rows = _rows_of(batch, problem)
    expert, teacher = _expert(rows, rng)
    return as_synthetic(rows, teacher, MAX_POOLED_ROWS, rng, _unit_weight(batch)), expert


def extend(
    earlier: SyntheticRows, batch: Batch, problem: Problem, seed: int
) -> tuple[SyntheticRows, Ensemble]:
    """Return the summary of a domain that more rows have joined.

    The expert learns the new rows beside the earlier synthetic ones. Those keep their labels, so that the
    domain's first rows do not fade as batch after batch arrives.
    """
    rng = np.random.default_rng(seed)
    new = _rows_of(batch, problem)
    unit_weight = _unit_weight(batch)
    both = _side_by_side(new, earlier, unit_weight)
    expert, teacher = _expert(both, rng, real=len(new))
    if len(batch.x) < MIN_ROWS:
        return earlier, expert
    new = replace(
        new,
        inputs=both.inputs,
        classes=both.classes,
        x=both.x[: len(new)],
        y=both.y[: len(new)],
        people=both.people.take(slice(len(new))),
    )
    share = len(new) * unit_weight / (len(new) * unit_weight + earlier.weight)
    count = min(_count(len(new) + earlier.rows, both), len(earlier.x) / (1 - share))
    later = synthesise(new, teacher, max(MIN_ROWS, round(share * count)), rng, unit_weight)
    return later.beside(earlier, max(1, round((1 - share) * count)), rng), expert


def _rows_of(batch: Batch, problem: Problem) -> Rows:
    return Rows.of(
        batch.x, batch.y, problem.inputs, problem.classes, batch.weights, batch.people, problem.time
    )


def _unit_weight(batch: Batch) -> float:
    return 1.0 if batch.weights is None else float(batch.weights.mean(dtype=np.float64))


def _count(real_rows: int, rows: Rows) -> int:
    """Return how many synthetic rows a domain of so many `real_rows` gets."""
    most = min(MAX_SYNTHETIC_ROWS, MAX_SYNTHETIC_VALUES // rows.x.shape[1])
    return max(MIN_SYNTHETIC_ROWS, min(SYNTHETIC_PER_REAL_ROW * real_rows, most))


def _expert(rows: Rows, rng: np.random.Generator, real: int | None = None) -> tuple[Ensemble, Teacher]:
    """Fit the expert. If only the first rows are `real`, its errors are measured on those."""
    own = rows.without_site()
    if len(rows) < MIN_ROWS:  # Any model of so few rows would give them away.
        expert = Ensemble([Member(1, without_categories(own.inputs), own.classes, [Constant.of(own)])])
        fitted = Fitted(expert, np.tile(rows.mean, (len(rows), 1)), rows.y, np.arange(len(rows)))
    else:
        fitted = fit_ensemble(
            without_unreliable_categories(own), FOR_CLASSES if rows.classes else FOR_NUMBERS, rng
        )
        expert = _with_single_rows(fitted.ensemble, own)

    def predict(x: Floats) -> Floats:
        return expert.predict(x, rows.inputs, rows.classes)

    is_real = fitted.held_out_rows < (real or len(rows))
    if real and is_real.sum() < MIN_ROWS:
        return expert, Teacher(predict, predict(rows.x[:real]), rows.y[:real])
    return expert, Teacher(predict, fitted.held_out_predictions[is_real], fitted.held_out_targets[is_real])


def _side_by_side(new: Rows, earlier: SyntheticRows, unit_weight: float) -> Rows:
    """Return the new rows, followed by earlier synthetic ones with the weight of their real rows."""
    inputs = by_name(united(new.inputs, earlier.inputs))
    classes = sorted(extended(new.classes, earlier.classes), key=name_order)
    count = min(len(earlier.x), max(earlier.rows, MIN_SYNTHETIC_ROWS))
    x = np.vstack(
        [aligned(new.x, new.inputs, inputs), aligned(flat(earlier.x[:count]), earlier.inputs, inputs)]
    )
    y = np.vstack(
        [
            in_class_order(new.y, new.classes, classes),
            in_class_order(earlier.soft_labels[:count], earlier.classes, classes),
        ]
    )
    weights = np.append(new.weights, np.full(count, earlier.weight / unit_weight / count))
    people = new.people.under(value_indices(new.inputs, inputs)).followed_by_strangers(count)
    return Rows(inputs, classes, x, y, weights, people)


def _with_single_rows(expert: Ensemble, rows: Rows) -> Ensemble:
    """Add the levels of names that have one row each, from which no member could learn."""
    levels = Levels.of_single_rows(rows, lambda: expert.predict(rows.x, rows.inputs, []))
    if not levels:
        return expert
    members = [replace(member, functions=[*member.functions, levels]) for member in expert.members]
    return replace(expert, members=members)
