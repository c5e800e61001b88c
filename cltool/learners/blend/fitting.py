"""Fitting the parts: to the newest rows alone, and to those pooled with the stand-ins of earlier domains."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from cltool.data.alignment import aligned, extended, positions, united
from cltool.data.manifest import Inputs
from cltool.learners.blend.boosting import fit_trees
from cltool.learners.blend.model import Constant, Function, Part
from cltool.learners.ridge import fit_ridge
from cltool.learners.rows import Rows, by_name, flat, name_order
from cltool.learners.stand_ins import StandIns, in_class_order
from cltool.seeds import derive_seed

TREES, RIDGE = 0, 1
"""The teachers, in the order of the stand-ins' lessons."""
FEWEST_FOR_TREES = 60
RIDGE_ROWS, RIDGE_WIDTH = 16_000, 512
POOLED = 40_000


def fit_teachers(rows: Rows, seed: int, done: Callable[[], None]) -> dict[str, Part]:
    """The parts that know these rows alone."""
    rng = np.random.default_rng(derive_seed(seed, "recent ridge"))
    functions: dict[str, Function] = {
        "recent_mean": Constant(np.log(rows.mean) if rows.classes else rows.mean),
        "recent_ridge": fit_ridge(rows.sample(RIDGE_ROWS, rng), _width(rows), rng)[0],
    }
    if _suits_trees(rows):
        functions["recent_trees"] = fit_trees(rows, None, 120, 0.1, derive_seed(seed, "recent trees"))
    done()
    return {name: Part(rows.inputs, rows.classes, function) for name, function in functions.items()}


def fit_pooled(
    newest: Rows | None,
    earlier: Sequence[StandIns],
    given: Inputs | None,
    seed: int,
    done: Callable[[], None],
) -> dict[str, Part]:
    """The parts that know every domain. They do without the columns that the `given` inputs no longer have."""
    sources = [*earlier, newest] if newest else [*earlier]
    inputs = by_name(_within(reduce(united, (source.inputs for source in sources[::-1])), given))
    classes = sorted(reduce(extended, (source.classes for source in sources[::-1])), key=name_order)
    newest = newest and _restated(newest, inputs, classes)
    for_trees, for_ridge, noise = _pool(newest, earlier, inputs, classes)
    rng = np.random.default_rng(derive_seed(seed, "ridge"))
    functions: dict[str, Function] = {
        "ridge": fit_ridge(for_ridge.sample(RIDGE_ROWS, rng), _width(for_ridge), rng, noise, caution=2)[0]
    }
    done()
    if _suits_trees(for_trees):
        functions["trees"] = fit_trees(for_trees, None, 120, 0.08, derive_seed(seed, "trees"))
        done()
        seed = derive_seed(seed, "random trees")
        functions["random_trees"] = fit_trees(for_trees, None, 150, 0.1, seed, extra_trees=True)
        if newest and len(newest) >= FEWEST_FOR_TREES:
            start = (functions["trees"](newest.x) + functions["random_trees"](newest.x)) / 2
            functions["adaptation"] = fit_trees(newest, start, 30, 0.08, seed, extra_trees=True)
        done()
    return {name: Part(inputs, classes, function) for name, function in functions.items()}


def _pool(
    newest: Rows | None, earlier: Sequence[StandIns], inputs: Inputs, classes: list[str]
) -> tuple[Rows, Rows, float]:
    """Rows for the trees and for the ridge, and the variance of real targets that the ridge's lessons lack."""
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


def _width(rows: Rows) -> int:
    return min(RIDGE_WIDTH, 32 + len(rows))
