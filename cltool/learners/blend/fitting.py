"""Fit an ensemble of a ridge, boosted trees and trees with random splits, weighted by validation error."""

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
"""Trees are fitted only to at least this many rows. Fewer allow only a few splits, and leave too few for
validation. The value was chosen by judgement."""
HELD_OUT_SHARE = 0.15
"""This share of the rows is held out to weight the ensemble's members. It was chosen by judgement. The rows
are drawn at random, as holding out blocks of neighbours raised the error on the traffic table by 1.5%."""
MAX_HELD_OUT_ROWS = 500
"""At most this many rows are held out, because the first trees do not learn from them. The value was chosen
by judgement, as just enough to tell a poor member of the ensemble from a good one."""
RIDGE_WIDTH = 384
"""The ridge has at most this many random features. It was tuned on the validation rows of the tables of sites
in docs/blend.md, where half as many raised the error by 1 to 2%."""
MAX_RIDGE_ROWS = 8000
"""The ridge is fitted to a sample of at most this many rows. This only bounds the cost."""
MAX_TREE_COLUMNS = 32
"""Each tree uses about this many random columns, or more in a very wide table. This only bounds the cost."""
ROWS_PER_LEAF = 128
"""A tree gets one leaf for this many rows, within MIN_LEAVES and MAX_LEAVES. It was chosen by judgement."""
MIN_LEAVES = 16
"""A tree may always have this many leaves. On domains of 2,000 rows, 16 leaves were as accurate as 32, and a
quarter faster."""
RANDOM_RATE_FACTOR = 1.6
"""Trees with random splits multiply the learning rate by this, because a random split gains less than the
best one. The value was chosen by judgement."""
WEIGHT_POWER = 4
"""A member's weight in the ensemble is proportional to its validation error to the power of minus this. The
rule came from trials on real tables, in which least-squares stacking did worse than equal weights on skewed
prices, and equal weights lost a tenth where one member was far ahead."""
DRIFT_SHARE = 0.2
"""In classification, this share of the labels' variance is added to each member's validation error.
Otherwise, on nearly separable classes, one member would get all the weight for a lead that does not survive
drift. It was added after a test on the gas table of docs/blend.md, and its size is a judgement."""
MIN_RELATIVE_WEIGHT = 0.15
"""A member with less than this share of the best member's weight is dropped from the ensemble, to save time.
The value was chosen by judgement."""
BASE_RIDGE_WIDTH = 32
"""On few rows, the ridge has only this many more random features than rows. This only bounds the cost."""
MIN_TREE_COLUMN_SHARE = 0.1
"""Each tree uses at least this share of the columns, however wide the table. This was chosen by judgement."""
MAX_ROUND_DIVISOR = 3
"""With many classes, the number of boosting rounds is divided by at most this. It was chosen by judgement."""


@dataclass(frozen=True)
class EnsembleSettings:
    """Hold the hyperparameters of one ensemble of boosted trees and a ridge."""

    rounds: int
    learning_rate: float
    min_leaf_rows: int
    l2: float
    column_share: float
    """Each split of an ordinary tree chooses among this random share of the columns."""
    validated_share: float
    """This share of the boosting rounds, the first ones, is run without the held-out rows."""
    stops_early: bool
    has_random_trees: bool
    gcv_inflation: float
    """The ridge's degrees of freedom are multiplied by this when its penalty is chosen by generalised
    cross-validation. A larger value regularises more."""


class FittedEnsemble(NamedTuple):
    """Hold a fitted ensemble, with its predictions for validation rows from before it learned them."""

    ensemble: Ensemble
    held_out_predictions: Floats
    held_out_targets: Floats
    held_out_rows: Integers
    """These are the indices of the validation rows among the rows that were given for fitting."""


def fit_ensemble(
    rows: Rows, settings: EnsembleSettings, rng: np.random.Generator, noise: float = 0
) -> FittedEnsemble:
    """Fit a ridge and boosted trees to the `rows`, and weight them by their errors on held-out rows.

    If the targets are soft labels, `noise` is the variance of real targets around them.
    """
    count = min(round(HELD_OUT_SHARE * len(rows)), MAX_HELD_OUT_ROWS) if _suits_trees(rows) else 0
    order = rng.permutation(len(rows))
    rows = rows.take(order)
    levels = Levels.of_dominant_column(rows)
    # The levels are means of all rows. Means of fewer would give a held-out row's target by subtraction.
    encoding = Encoding.fit(rows if levels else rows.take(slice(count, None)))
    shared: list[Function] = [levels] if levels else []
    residuals = replace(rows, y=rows.y - levels(rows.x)) if levels else rows
    candidates = _candidates(residuals, encoding, count, settings, rng, noise)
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
    return FittedEnsemble(Ensemble(members, bounds), mixed, rows.y[held_out], order[held_out])


class _Candidate(NamedTuple):
    """Hold a partly trained model that may become a member of the ensemble."""

    held_out_predictions: Floats
    """These are the model's predictions for the first rows, made before it was trained on them."""
    finish: Callable[[], Function]
    """This completes the training and returns the model. It is called only if the model gets a weight."""


def _candidates(
    rows: Rows,
    encoding: Encoding,
    held_out: int,
    settings: EnsembleSettings,
    rng: np.random.Generator,
    noise: float,
) -> list[_Candidate]:
    """Train a ridge and any boosted trees far enough to validate them on the first `held_out` rows."""
    if not np.ptp(rows.y, axis=0).any():
        return [_Candidate(rows.y, lambda: Constant.of(rows))]
    sample = rows.take(slice(MAX_RIDGE_ROWS))
    sample = replace(sample, weights=sample.weights * len(rows) / len(sample))
    width = min(RIDGE_WIDTH, BASE_RIDGE_WIDTH + len(rows))
    ridge, left_out = fit_ridge(sample, encoding, width, rng, noise, settings.gcv_inflation, held_out)
    candidates = [_Candidate(softmax(left_out) if rows.classes else left_out, lambda: ridge)]
    if held_out:
        for is_random in (False, True) if settings.has_random_trees else (False,):
            rounds, parameters = _tree_settings(rows, settings, is_random, rng)
            boosting = Boosting(rows, encoding, held_out, parameters)
            predictions = boosting.validate(rounds, settings.validated_share, settings.stops_early)
            candidates.append(_Candidate(predictions, boosting.finish))
    return candidates


def _member_weights(predictions: Floats, rows: Rows, noise: float) -> Floats:
    """Turn the models' held-out `predictions` into weights that sum to 1 and favour a low squared error."""
    errors = np.average(((predictions - rows.y) ** 2).sum(axis=2), axis=1, weights=rows.weights)
    errors += noise + 1e-300
    if rows.classes:
        errors += DRIFT_SHARE * rows.y.var(axis=0).sum()
    weights = (errors.min() / errors) ** WEIGHT_POWER
    weights[weights < MIN_RELATIVE_WEIGHT] = 0
    return np.asarray(weights / weights.sum())


def _tree_settings(
    rows: Rows, settings: EnsembleSettings, is_random: bool, rng: np.random.Generator
) -> tuple[int, dict[str, Any]]:
    """Return the number of boosting rounds and LightGBM's parameters for these rows."""
    # Each class has trees of its own, so many classes take fewer and longer steps.
    divisor = float(np.clip(np.sqrt(len(rows.classes) / 2), 1, MAX_ROUND_DIVISOR))
    columns = rows.x.shape[1] - rows.inputs.features
    parameters = {
        "learning_rate": settings.learning_rate * np.sqrt(divisor) * (RANDOM_RATE_FACTOR if is_random else 1),
        "num_leaves": int(np.clip(len(rows) // ROWS_PER_LEAF, MIN_LEAVES, MAX_LEAVES)),
        "min_data_in_leaf": settings.min_leaf_rows,
        "lambda_l2": settings.l2,
        "extra_trees": is_random,
        "feature_fraction": float(np.clip(MAX_TREE_COLUMNS / columns, MIN_TREE_COLUMN_SHARE, 1)),
        "feature_fraction_bynode": 1 if is_random else settings.column_share,
        "seed": int(rng.integers(2**31)),
    }
    return round(settings.rounds / divisor), parameters


def _suits_trees(rows: Rows) -> bool:
    """Tell whether trees are worth fitting: there are enough rows, and not only an encoder's features."""
    has_columns = rows.inputs.kind == "numbers" or any(
        column.categories != [] for column in rows.inputs.columns or ()
    )
    return has_columns and len(rows) >= MIN_TREE_ROWS
