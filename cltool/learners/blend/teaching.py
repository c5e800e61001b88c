"""A domain's stand-ins, labelled by the parts that were fitted to its rows alone."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from cltool.learners.blend.model import Part
from cltool.learners.ridge import calibration
from cltool.learners.rows import Floats, Rows, softmax
from cltool.learners.stand_ins import StandIns, with_noise, within_range
from cltool.learners.synthesis import Drawn, draw

MOST_VALUES = 500_000
PER_ROW, FEWEST, MOST = 2, 1000, 6000
"""Stand-ins. A very large domain still gets one for every ten rows."""
FEWEST_TO_CALIBRATE = 50


def summarise(
    rows: Rows, teachers: Mapping[str, Part], tried: NDArray[np.floating], truth: Floats, seed: int
) -> StandIns:
    """`tried` is (teachers, rows, outputs): what such teachers said of rows that they had not learned."""
    rng = np.random.default_rng(seed)
    functions = [
        teachers.get("recent_trees", teachers["recent_ridge"]).function,
        teachers["recent_ridge"].function,
    ]

    def answers(x: Floats) -> Floats:
        return np.stack([softmax(function(x)) if rows.classes else function(x) for function in functions])

    count = min(PER_ROW * len(rows), max(MOST, len(rows) // 10), MOST_VALUES // rows.x.shape[1])
    fitted = answers(rows.x)
    drawn = draw(rows, fitted.mean(axis=0), max(count, FEWEST), rng)
    taught = answers(drawn.x)
    lessons = np.stack(
        [_with_true_means(lesson, fit, drawn, rows) for lesson, fit in zip(taught, fitted, strict=True)]
    )

    # The outcomes come from whichever mixture of the two teachers did best on rows that they had not learned.
    shares = np.linspace(0, 1, 5)[:, None] * [1, -1] + [0, 1]
    mixture = min(shares[::-1], key=lambda share: ((np.tensordot(share, tried, 1) - truth) ** 2).sum())
    tried, outcomes = np.tensordot(mixture, tried, 1), np.tensordot(mixture, taught, 1)
    if rows.classes:
        slope = 1.0
        if len(truth) >= FEWEST_TO_CALIBRATE:
            slope = calibration(np.log(tried + 1e-6), truth, np.ones(len(truth)))[0]
        outcomes = _scaled_to(
            softmax(slope * np.log(outcomes + 1e-6)), np.zeros(len(outcomes), int), rows.mean[None]
        )
    else:
        outcomes = with_noise(outcomes, tried, truth, rows.y, rng)
    x = drawn.x.reshape(-1, *rows.inputs.shape)
    return StandIns(
        rows.inputs, rows.classes, x, len(rows), outcomes.astype(np.float32), lessons.astype(np.float32)
    )


def _with_true_means(lesson: Floats, fitted: Floats, drawn: Drawn, rows: Rows) -> Floats:
    """A teacher blurs what few rows show. Its mean error in each cell puts some of it back."""
    errors = _means(rows.y - fitted, drawn.real_cells, drawn.real_cells.max() + 1)
    if rows.classes:
        return _scaled_to(
            lesson, drawn.cells, np.maximum(_means(lesson, drawn.cells, len(errors)) + errors, 1e-6)
        )
    return within_range(lesson + errors[drawn.cells], rows.y)


def _scaled_to(p: Floats, cells: NDArray[np.integer], means: Floats) -> Floats:
    """Probabilities whose mean in each cell is about the one given, by iterative proportional fitting."""
    p = p + 1e-6
    for _ in range(8):
        p = p * (means / (_means(p, cells, len(means)) + 1e-30))[cells]
        p /= p.sum(axis=1, keepdims=True)
    return p


def _means(values: Floats, cells: NDArray[np.integer], count: int) -> Floats:
    sums = np.stack([np.bincount(cells, column, count) for column in values.T], axis=1)
    return sums / np.maximum(np.bincount(cells, minlength=count), 1)[:, None]
