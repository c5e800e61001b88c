"""Summarise one domain as a model of its real rows (its expert), and synthetic rows that this labels."""

from dataclasses import replace
from itertools import compress

import numpy as np

from cltool.data.alignment import aligned, extended, united, without_categories, without_rare
from cltool.data.own.hashing import hash_of_columns, label_hashes
from cltool.data.people import People
from cltool.learners.base import Batch
from cltool.learners.blend.ensemble import Constant, Ensemble, Member, value_indices
from cltool.learners.blend.fitting import EnsembleSettings, FittedEnsemble, fit_ensemble
from cltool.learners.blend.levels import Levels
from cltool.learners.blend.pool import MAX_POOLED_ROWS
from cltool.learners.encoding import without_unreliable_categories
from cltool.learners.rows import (
    MIN_GROUP_ROWS,
    MIN_ROWS,
    Floats,
    Rows,
    by_name,
    flat,
    in_class_order,
    name_order,
)
from cltool.learners.summarising import Problem
from cltool.learners.synthetic_rows import DomainTeacher, SyntheticRows, as_synthetic, synthesise

FOR_CLASSES = EnsembleSettings(
    rounds=100,
    learning_rate=0.12,
    min_leaf_rows=10,
    l2=5,
    column_share=0.25,
    validated_share=0.6,
    stops_early=True,
    has_random_trees=True,
    gcv_inflation=1.2,
)
"""These settings of a single domain's classifier were tuned on some real tables of docs/blend.md. The share
of columns was lowered after a test on its table of EMG wearers."""
FOR_NUMBERS = EnsembleSettings(
    rounds=130,
    learning_rate=0.16,
    min_leaf_rows=5,
    l2=1,
    column_share=1,
    validated_share=0.35,
    stops_early=False,
    has_random_trees=True,
    gcv_inflation=1.2,
)
"""These settings of a single domain's regressor were tuned on some real tables of docs/blend.md. It is
regularised less than a classifier, because its variance averages out across domains and its bias does not."""
SYNTHETIC_PER_REAL_ROW = 2
"""A domain gets this many synthetic rows for each real one, within limits. This was chosen by judgement."""
MIN_SYNTHETIC_ROWS = 500
"""Even a small domain gets about this many synthetic rows. The value was chosen by judgement."""
MAX_SYNTHETIC_ROWS = 5000
"""A domain gets at most about this many synthetic rows. More would rarely be used, because the pooled model
takes a bounded sample from all domains."""
MAX_SYNTHETIC_VALUES = 500_000
"""A wide table gets fewer synthetic rows, to keep rows times columns near this. It only bounds the cost."""


def summarise(batch: Batch, problem: Problem, seed: int) -> tuple[SyntheticRows | None, Ensemble]:
    """Return a domain's synthetic rows, or None if it is tiny, and a model fitted to its real rows.

    The synthetic rows include the --domain column. The model leaves it out, as it is constant within a
    domain.
    """
    rng = np.random.default_rng(seed)
    rows = _rows_of(batch, problem)
    expert, teacher = _fit_expert(rows, rng)
    if len(batch.x) < MIN_ROWS:  # Synthetic rows would reveal so few real ones.
        return None, expert
    count = _synthetic_count(len(rows), rows)
    return synthesise(rows, teacher, count, rng, _unit_weight(batch)), expert


def summarise_kept(batch: Batch, problem: Problem, seed: int) -> tuple[SyntheticRows, Ensemble]:
    """Summarise a domain under --keep-rows: return its real rows as `SyntheticRows`, and a model of them."""
    rng = np.random.default_rng(seed)
    # Sorting the rows by a hash of their content makes the summary independent of their order.
    named = aligned(flat(batch.x), problem.inputs, by_name(without_rare(problem.inputs, batch.x, 1)))
    contents = hash_of_columns(named, range(named.shape[1])) + label_hashes(batch.y, problem.classes)
    batch = batch.take(contents.argsort(kind="stable"))
    rows = _rows_of(batch, problem)
    expert, teacher = _fit_expert(rows, rng)
    return as_synthetic(rows, teacher, MAX_POOLED_ROWS, rng, _unit_weight(batch)), expert


def extend(
    earlier: SyntheticRows, batch: Batch, problem: Problem, seed: int
) -> tuple[SyntheticRows, Ensemble]:
    """Return new synthetic rows and a new model for a learned domain to which `batch` is added.

    The model is fitted to the new rows and the `earlier` synthetic ones. Those keep their labels, so that the
    domain's first rows do not fade as more batches arrive.
    """
    rng = np.random.default_rng(seed)
    is_tiny = len(batch.x) < MIN_ROWS
    new = _tiny_batch(batch, problem, earlier) if is_tiny else _rows_of(batch, problem)
    unit_weight = _unit_weight(batch)
    both = _with_earlier_rows(new, earlier, unit_weight)
    expert, teacher = _fit_expert(both, rng, real=len(new))
    if is_tiny:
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
    count = min(_synthetic_count(len(new) + earlier.rows, both), len(earlier.x) / (1 - share))
    later = synthesise(new, teacher, max(MIN_ROWS, round(share * count)), rng, unit_weight)
    return later.mixed_with(earlier, max(1, round((1 - share) * count)), rng), expert


def _rows_of(batch: Batch, problem: Problem, earlier_targets: Floats | None = None) -> Rows:
    return Rows.of(
        batch.x,
        batch.y,
        problem.inputs,
        problem.classes,
        batch.weights,
        batch.people,
        problem.time,
        earlier_targets,
    )


def _tiny_batch(batch: Batch, problem: Problem, earlier: SyntheticRows) -> Rows:
    """Prepare a batch that is too small to show its own outliers, or to hide a rare class among its rows.

    Both are judged together with the `earlier` rows of its domain, and are left out. The result may be empty.
    """
    if not problem.classes:
        return _rows_of(batch, problem, earlier.outcomes)
    new = _rows_of(batch, problem)
    earlier_counts = earlier.expected(new.classes).mean(axis=0) * earlier.rows
    is_kept = (new.y.sum(axis=0).round() >= MIN_GROUP_ROWS) | (earlier_counts >= MIN_ROWS)
    new = new.take(new.y[:, is_kept].sum(axis=1) > 0)
    y = new.y[:, is_kept]
    return replace(new, classes=list(compress(new.classes, is_kept)), y=y / y.sum(axis=1, keepdims=True))


def _unit_weight(batch: Batch) -> float:
    """Return the mean of the batch's sample weights, or 1 if it has none."""
    return 1.0 if batch.weights is None else float(batch.weights.mean(dtype=np.float64))


def _synthetic_count(real_rows: int, rows: Rows) -> int:
    """Return how many synthetic rows to generate for a domain with this many `real_rows`."""
    limit = min(MAX_SYNTHETIC_ROWS, MAX_SYNTHETIC_VALUES // rows.x.shape[1])
    return max(MIN_SYNTHETIC_ROWS, min(SYNTHETIC_PER_REAL_ROW * real_rows, limit))


def _fit_expert(
    rows: Rows, rng: np.random.Generator, real: int | None = None
) -> tuple[Ensemble, DomainTeacher]:
    """Fit a model to one domain, and return it both as an ensemble and as the teacher of synthetic rows.

    If only the first `real` rows are real and the rest synthetic, its errors are measured on the real ones.
    """
    own = rows.without_site()
    if len(rows) < MIN_ROWS:  # Any model of so few rows would reveal them.
        expert = Ensemble([Member(1, without_categories(own.inputs), own.classes, [Constant.of(own)])])
        fitted = FittedEnsemble(expert, np.tile(rows.mean, (len(rows), 1)), rows.y, np.arange(len(rows)))
    else:
        settings = FOR_CLASSES if rows.classes else FOR_NUMBERS
        fitted = fit_ensemble(without_unreliable_categories(own), settings, rng)
        expert = _with_single_rows(fitted.ensemble, own)

    def predict(x: Floats) -> Floats:
        return expert.predict(x, rows.inputs, rows.classes)

    is_real = fitted.held_out_rows < (real or len(rows))
    if real and is_real.sum() < MIN_ROWS:
        return expert, DomainTeacher(predict, predict(rows.x[:real]), rows.y[:real])
    return expert, DomainTeacher(
        predict, fitted.held_out_predictions[is_real], fitted.held_out_targets[is_real]
    )


def _with_earlier_rows(new: Rows, earlier: SyntheticRows, unit_weight: float) -> Rows:
    """Append `earlier` synthetic rows to the new ones, weighted like the real rows that they represent."""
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
    people = People()
    if len(new):
        people = new.people.under(value_indices(new.inputs, inputs)).with_new_people(count)
    return Rows(inputs, classes, x, y, weights, people)


def _with_single_rows(expert: Ensemble, rows: Rows) -> Ensemble:
    """Add offsets to the model for categories that have one row each, from which trees cannot learn."""
    levels = Levels.of_single_rows(rows, lambda: expert.predict(rows.x, rows.inputs, []))
    if not levels:
        return expert
    members = [replace(member, functions=[*member.functions, levels]) for member in expert.members]
    return replace(expert, members=members)
