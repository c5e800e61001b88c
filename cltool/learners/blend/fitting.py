"""Fitting a ridge, greedy trees and trees with random splits, and weighing them by their errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cltool.learners.blend.boosting import Boosting
from cltool.learners.blend.ensemble import UNBOUNDED, Constant, Ensemble, Function, Member
from cltool.learners.blend.levels import Levels
from cltool.learners.blend.trees import MAX_LEAVES
from cltool.learners.encoding import Encoding
from cltool.learners.ridge import fit_ridge
from cltool.learners.rows import Floats, Integers, Rows, softmax
from cltool.learners.synthetic_rows import target_range

MIN_TREE_ROWS = 60
"""With fewer rows, a tree has room for only a few splits, and too few are held out to validate it."""
HELD_OUT_SHARE = 0.15
MAX_HELD_OUT_ROWS = 500
"""These rows miss the first trees, so they are as few as can tell a poor member from a good one.
They are drawn at random: blocks of neighbours cost 1.5% on traffic, whose holidays then went unlearned."""
RIDGE_WIDTH = 384
"""Half as many random features cost 1 to 2% on the validation rows of the tables of sites."""
MAX_RIDGE_ROWS = 8000
MAX_TREE_COLUMNS = 32
"""Each tree sees a random so many of the columns, or a tenth. This and the above only bound the cost."""
ROWS_PER_LEAF = 128
MIN_LEAVES = 16
"""On domains of 2,000 rows, 16 leaves were as accurate as 32, and a quarter faster."""
RANDOM_PACE = 1.6
"""A random split gains less than the best one, so such trees take longer steps."""
WEIGHT_POWER = 4
"""A member's weight falls with this power of its squared error. Least squares on so few held-out rows did
worse than equal weights on skewed prices, and equal weights lose a tenth where one member is far ahead."""
DRIFT_SHARE = 0.2
"""For classes, this share of the variance is added to each error. Where classes hardly overlap, one member
would else get all the weight for a lead that does not survive drift."""
MIN_RELATIVE_WEIGHT = 0.15
"""A member with less than this share of the best one's weight is not worth its time, and is dropped."""


@dataclass(frozen=True)
class Recipe:
    """The settings in which experts and pooled models, for classes and for numbers, differ."""

    rounds: int
    learning_rate: float
    min_leaf_rows: int
    l2: float
    column_share: float
    """Of the columns that a greedy split may choose from."""
    validated_share: float
    """Of the rounds that leave the held-out rows out."""
    stops_early: bool
    has_random_trees: bool
    caution: float
    """As `fit_ridge` takes it."""


class Fitted(NamedTuple):
    ensemble: Ensemble
    held_out_predictions: Floats
    held_out_targets: Floats
    held_out_rows: Integers
    """Their positions among the given rows."""


def fit_ensemble(rows: Rows, recipe: Recipe, rng: np.random.Generator, noise: float = 0) -> Fitted:
    """Fit to the `rows`. If they have soft labels, `noise` is the variance of real targets around those."""
    count = min(round(HELD_OUT_SHARE * len(rows)), MAX_HELD_OUT_ROWS) if _suits_trees(rows) else 0
    order = rng.permutation(len(rows))
    rows = rows.take(order)
    encoding = Encoding.fit(rows.take(slice(count, None)))
    levels = Levels.of_deciding_column(rows)
    shared: list[Function] = [levels] if levels else []
    residuals = replace(rows, y=rows.y - levels(rows.x)) if levels else rows
    candidates = _candidates(residuals, encoding, count, recipe, rng, noise)
    held_out = slice(count or MAX_RIDGE_ROWS)
    predictions = np.stack([candidate.held_out_predictions[held_out] for candidate in candidates])
    weights = _member_weights(predictions, residuals.take(held_out), noise)
    members = [
        Member(weight, rows.inputs, rows.classes, [candidate.finish(), *shared])
        for weight, candidate in zip(weights.tolist(), candidates, strict=True)
        if weight
    ]
    bounds = UNBOUNDED if rows.classes else target_range(rows)
    mixed = np.tensordot(weights, predictions, 1) + (rows.y - residuals.y)[held_out]
    return Fitted(Ensemble(members, bounds), mixed, rows.y[held_out], order[held_out])


class _Candidate(NamedTuple):
    held_out_predictions: Floats
    """For the first few rows, from before it had learned them."""
    finish: Callable[[], Function]
    """Only a candidate that gets a weight needs its remaining work."""


def _candidates(
    rows: Rows, encoding: Encoding, held_out: int, recipe: Recipe, rng: np.random.Generator, noise: float
) -> list[_Candidate]:
    if not np.ptp(rows.y, axis=0).any():
        return [_Candidate(rows.y, lambda: Constant.of(rows))]
    sample = rows.take(slice(MAX_RIDGE_ROWS))
    sample = replace(sample, weights=sample.weights * len(rows) / len(sample))
    width = min(RIDGE_WIDTH, 32 + len(rows))
    ridge, left_out = fit_ridge(sample, encoding, width, rng, noise, recipe.caution, held_out)
    candidates = [_Candidate(softmax(left_out) if rows.classes else left_out, lambda: ridge)]
    if held_out:
        for is_random in (False, True) if recipe.has_random_trees else (False,):
            rounds, parameters = _tree_settings(rows, recipe, is_random, rng)
            boosting = Boosting(rows, encoding, held_out, parameters)
            candidates.append(
                _Candidate(
                    boosting.validate(rounds, recipe.validated_share, recipe.stops_early), boosting.finish
                )
            )
    return candidates


def _member_weights(predictions: Floats, rows: Rows, noise: float) -> Floats:
    errors = np.average(((predictions - rows.y) ** 2).sum(axis=2), axis=1, weights=rows.weights)
    errors += noise + 1e-300
    if rows.classes:
        errors += DRIFT_SHARE * rows.y.var(axis=0).sum()
    weights = (errors.min() / errors) ** WEIGHT_POWER
    weights[weights < MIN_RELATIVE_WEIGHT] = 0
    return np.asarray(weights / weights.sum())


def _tree_settings(
    rows: Rows, recipe: Recipe, is_random: bool, rng: np.random.Generator
) -> tuple[int, dict[str, Any]]:
    """Return the number of rounds, and LightGBM's parameters."""
    # Each class has trees of its own, so many classes take fewer and longer steps.
    haste = float(np.clip(np.sqrt(len(rows.classes) / 2), 1, 3))
    columns = rows.x.shape[1] - rows.inputs.features
    return round(recipe.rounds / haste), {
        "learning_rate": recipe.learning_rate * np.sqrt(haste) * (RANDOM_PACE if is_random else 1),
        "num_leaves": int(np.clip(len(rows) // ROWS_PER_LEAF, MIN_LEAVES, MAX_LEAVES)),
        "min_data_in_leaf": recipe.min_leaf_rows,
        "lambda_l2": recipe.l2,
        "extra_trees": is_random,
        "feature_fraction": float(np.clip(MAX_TREE_COLUMNS / columns, 0.1, 1)),
        "feature_fraction_bynode": 1 if is_random else recipe.column_share,
        "seed": int(rng.integers(2**31)),
    }


def _suits_trees(rows: Rows) -> bool:
    """Trees make little of an encoder's features, and leave them to the ridge."""
    has_columns = rows.inputs.kind == "numbers" or any(
        column.categories != [] for column in rows.inputs.columns or ()
    )
    return has_columns and len(rows) >= MIN_TREE_ROWS
