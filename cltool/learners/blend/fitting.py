"""Fitting the parts: to the newest rows alone, and to those pooled with the stand-ins of earlier domains."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from cltool.data.alignment import FEWEST_ROWS, aligned, extended, positions, united
from cltool.data.manifest import Inputs
from cltool.learners.blend.boosting import fit_trees
from cltool.learners.blend.model import Constant, Function, Part
from cltool.learners.blend.trees import Trees
from cltool.learners.ridge import Ridge, fit_ridge
from cltool.learners.rows import Floats, Rows, by_name, flat, name_order, softmax
from cltool.learners.stand_ins import StandIns, in_class_order
from cltool.progress import Advance
from cltool.seeds import derive_seed

Parts = dict[str, Part]

TREES, RIDGE = 0, -1
"""The teachers, in the order of the stand-ins' lessons."""
STEPS = 3
"""Of one fit, for the progress bar."""
FEWEST_FOR_TREES = 60
RIDGE_ROWS, RIDGE_WIDTH = 12_000, 512
POOLED = 30_000
"""The stand-ins of all earlier domains together, so that the cost of an update stays level."""

RANDOM = {"extra_trees": True, "feature_fraction_bynode": 0.8}
FOR_CLASSES: dict[str, dict[str, Any]] = {
    "recent_trees": {"rounds": 100, "rate": 0.12},
    "trees": {"rounds": 80, "rate": 0.1},
    "random_trees": {"rounds": 100, "rate": 0.15, **RANDOM},
    "adaptation": {"rounds": 25, "rate": 0.1, **RANDOM},
}
SHARP = {"feature_fraction_bynode": 0.8, "lambda_l2": 1, "min_data_in_leaf": 5}
FOR_NUMBERS: dict[str, dict[str, Any]] = {
    "recent_trees": {"rounds": 220, "rate": 0.15, **SHARP},
    "trees": {"rounds": 130, "rate": 0.11, "feature_fraction_bynode": 0.8},
    "random_trees": {"rounds": 130, "rate": 0.2, **RANDOM},
    "adaptation": FOR_CLASSES["adaptation"],
}
"""A number says more than a label. Its teacher is sharp: noise averages out over domains, and bias stays."""


def fit_parts(newest: Rows, earlier: Sequence[StandIns], given: Inputs, seed: int, advance: Advance) -> Parts:
    """They do without any column that the `given` inputs no longer have."""
    recent = _fit_recent(newest, seed) if len(newest) >= FEWEST_ROWS else {}
    advance(1)
    return recent | _fit_pooled(newest, earlier, given, seed, advance)


def refit_parts(domains: Sequence[StandIns], seed: int) -> Parts:
    """To stand-ins alone. The last domain gets parts of its own only if the others contradict it."""
    parts = _fit_pooled(None, domains, None, seed, lambda _: None)
    last = _pool(None, domains[-1:], domains[-1].inputs, domains[-1].classes)[1]
    pooled = parts.get("trees", parts["ridge"])
    said = pooled.function(aligned(last.x, last.inputs, pooled.inputs))
    said = in_class_order(softmax(said), pooled.classes, last.classes) if last.classes else said
    spread, shared = last.y.var(axis=0).sum(), ((said - said.mean(axis=0)) * last.y).sum(axis=1).mean()
    bias = ((said.mean(axis=0) - last.mean) ** 2).sum()
    scatter = 1 - (last.mean**2).sum() if last.classes else domains[-1].outcomes.var()
    is_contradicted = (spread > scatter / 10 and shared < spread / 5) or bias > scatter
    return parts | _fit_recent(last, seed) if is_contradicted and len(domains) > 1 else parts


def _fit_recent(rows: Rows, seed: int) -> Parts:
    functions: dict[str, Function] = {
        "recent_mean": Constant(np.log(rows.mean + 1e-9) if rows.classes else rows.mean),
        "recent_ridge": _ridge(rows, derive_seed(seed, "recent")),
    }
    if _suits_trees(rows):
        functions["recent_trees"] = _trees("recent_trees", rows, seed)
    return {name: Part(rows.inputs, rows.classes, function) for name, function in functions.items()}


def _fit_pooled(
    newest: Rows | None, earlier: Sequence[StandIns], given: Inputs | None, seed: int, advance: Advance
) -> Parts:
    sources: list[Rows | StandIns] = [newest, *earlier[::-1]] if newest else [*earlier[::-1]]
    inputs = by_name(_within(reduce(united, (source.inputs for source in sources)), given))
    classes = sorted(reduce(extended, (source.classes for source in sources)), key=name_order)
    newest = newest and _restated(newest, inputs, classes)
    for_trees, for_ridge, noise = _pool(newest, earlier, inputs, classes)
    functions: dict[str, Function] = {"ridge": _ridge(for_ridge, seed, noise=noise, caution=2)}
    if has_trees := _suits_trees(for_trees):
        functions["trees"] = _trees("trees", for_trees, seed)
    advance(1)
    if has_trees:
        functions["random_trees"] = _trees("random_trees", for_trees, seed)
    if has_trees and newest and len(newest) >= FEWEST_FOR_TREES:
        start = (functions["trees"](newest.x) + functions["random_trees"](newest.x)) / 2
        functions["adaptation"] = _trees("adaptation", newest, seed, start)
    advance(1)
    return {name: Part(inputs, classes, function) for name, function in functions.items()}


def _trees(name: str, rows: Rows, seed: int, start: Floats | None = None) -> Trees:
    recipe = (FOR_CLASSES if rows.classes else FOR_NUMBERS)[name]
    # Each class has trees of its own, so many classes take fewer and longer steps.
    haste = float(np.clip(np.sqrt(len(rows.classes) / 4), 1, 2.5))
    recipe = recipe | {"rounds": round(recipe["rounds"] / haste), "rate": recipe["rate"] * np.sqrt(haste)}
    return fit_trees(rows, start, seed=derive_seed(seed, name), **recipe)


def _ridge(rows: Rows, seed: int, **options: float) -> Ridge:
    rng = np.random.default_rng(seed)
    return fit_ridge(rows.sample(RIDGE_ROWS, rng), min(RIDGE_WIDTH, 32 + len(rows)), rng, **options)[0]


def _pool(
    newest: Rows | None, earlier: Sequence[StandIns], inputs: Inputs, classes: list[str]
) -> tuple[Rows, Rows, float]:
    """Rows for the trees and the ridge, and the variance of real targets around the ridge's lessons."""
    pieces = [(newest.x, newest.y, newest.y, newest.weights)] if newest else []
    real, noise = sum(stand_ins.rows for stand_ins in earlier), 0.0
    for stand_ins in earlier:
        count = min(len(stand_ins.x), max(20, POOLED * stand_ins.rows // real))
        lessons = [lesson[:count].astype(np.float64) for lesson in stand_ins.lessons]
        if classes:
            noise += stand_ins.rows * (1 - (lessons[RIDGE] ** 2).sum(axis=1).mean())
            lessons = [in_class_order(lesson, stand_ins.classes, classes) for lesson in lessons]
        else:
            noise += stand_ins.rows * ((stand_ins.outcomes[:count] - lessons[RIDGE]) ** 2).mean()
        x = aligned(flat(stand_ins.x[:count]), stand_ins.inputs, inputs)
        pieces.append((x, lessons[TREES], lessons[RIDGE], np.full(count, stand_ins.rows / count)))
    x, for_trees, for_ridge, weights = map(np.concatenate, zip(*pieces, strict=True))
    rows = Rows(inputs, classes, x, for_trees, weights)
    return rows, replace(rows, y=for_ridge), noise / weights.sum()


def _restated(rows: Rows, inputs: Inputs, classes: list[str]) -> Rows:
    y = in_class_order(rows.y, rows.classes, classes) if classes else rows.y
    return Rows(inputs, classes, aligned(rows.x, rows.inputs, inputs), y, rows.weights)


def _within(inputs: Inputs, given: Inputs | None) -> Inputs:
    if inputs.columns is None or given is None or given.columns is None:
        return inputs
    places = positions((column.name for column in inputs.columns), [column.name for column in given.columns])
    columns = [column for column, place in zip(inputs.columns, places, strict=True) if place >= 0]
    return inputs.model_copy(update={"columns": columns, "shape": (len(columns) + inputs.features,)})


def _suits_trees(rows: Rows) -> bool:
    """Trees make little of an encoder's features, and leave them to the ridge."""
    has_columns = rows.inputs.kind == "numbers" or any(
        column.categories != [] for column in rows.inputs.columns or ()
    )
    return has_columns and len(rows) >= FEWEST_FOR_TREES and bool(np.ptp(rows.y, axis=0).any())
