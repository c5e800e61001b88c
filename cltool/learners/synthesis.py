"""Made-up rows: a domain is cut into cells, and each cell is drawn from as a Gaussian copula."""

from dataclasses import dataclass

import numpy as np

from cltool.data.alignment import FEWEST_ROWS
from cltool.learners.encoding import Encoding
from cltool.learners.rows import Floats, Integers, Rows

CELL_ROWS, MOST_CELLS = 56, 256
MOST_CUTTING_COLUMNS = 200
DECIDING_ROWS = 400
"""A cut, or a cell's correlations, is worked out from at most this many rows."""
LOOSENESS = 0.2
"""The noise that each column gets on its own, beside the 1 that it shares with the others."""
ANSWER_WEIGHT = 0.5
"""What the teacher's answers count for in a cut, beside all columns together."""
MOST_LEADERS = 16
SETTLED, RARE = 0.25, 0.1
"""A category with under RARE of the rows settles a column if it leaves under SETTLED of its variance."""


@dataclass(frozen=True)
class Drawn:
    x: Floats
    """In random order."""
    cells: Integers
    """The cell of each made-up row."""
    real_cells: Integers


def draw(rows: Rows, answers: Floats, count: int, rng: np.random.Generator) -> Drawn:
    """About `count` rows. Cells follow a teacher's `answers` for the real rows, as well as their columns."""
    ranks = _ranks(_sortable(rows))
    smallest = max(CELL_ROWS, min(rows.x.shape[1] // 2, 128), len(rows) // MOST_CELLS, 4 * len(rows) // count)
    cells = _cut(ranks, answers, smallest, rng)
    ends = np.round(np.cumsum([0, *map(len, cells)]) * count / len(rows)).astype(int)
    donors = np.vstack(
        [cell[_donors(ranks[cell], size, rng)] for cell, size in zip(cells, np.diff(ends), strict=True)]
    )
    _follow_categories(donors, rows, ranks, rng)
    x = np.take_along_axis(rows.x, donors, axis=0)
    for place in np.setdiff1d(np.arange(x.shape[1]), np.flatnonzero(rows.inputs.is_category)):
        x[:, place] = blurred(x[:, place], rows.x[:, place], rng)
    real_cells = np.empty(len(rows), np.intp)
    for number, cell in enumerate(cells):
        real_cells[cell] = number
    order = rng.permutation(len(x))
    return Drawn(x[order], np.repeat(np.arange(len(cells)), np.diff(ends))[order], real_cells)


def blurred(drawn: Floats, real: Floats, rng: np.random.Generator) -> Floats:
    """A value that few `real` rows have becomes an average of its neighbours, without the extremes."""
    levels, counts = np.unique(real[~np.isnan(real)], return_counts=True)
    is_common = counts >= FEWEST_ROWS
    common, rare = levels[is_common], np.repeat(levels[~is_common], counts[~is_common]).astype(np.float64)
    is_rare = ~np.isnan(drawn) & ~np.isin(drawn, common)
    result = drawn.copy()
    if len(rare) < FEWEST_ROWS:
        nearest = np.searchsorted(common[:-1] / 2 + common[1:] / 2, drawn[is_rare])
        result[is_rare] = common[nearest] if len(common) else np.nan
        return result
    window = np.clip(len(real) // 8, 4, min(FEWEST_ROWS, len(rare) - 3))
    smooth = np.convolve(rare[1:-1], np.ones(window) / window, "valid")
    first, last = (np.searchsorted(rare, drawn[is_rare], side) for side in ("left", "right"))
    places = rng.uniform(first - window, last - 2)
    jitter = rng.normal(0, 1e-3 * np.subtract(*np.quantile(rare, [0.8, 0.2])), len(places))
    result[is_rare] = np.interp(places, np.arange(len(smooth)), smooth) + jitter
    return result


def _sortable(rows: Rows) -> Floats:
    """Categories are put in the order of their mean targets, and gaps come first."""
    encoding = Encoding.fit(rows)
    columns, first = np.unique(encoding.sources, return_index=True)
    values = np.zeros_like(rows.x)
    values[:, columns] = encoding(rows.x)[:, first]
    return np.where(np.isnan(values), -np.inf, values)


def _ranks(values: Floats) -> Floats:
    """Between 0 and 1. Equal values share the middle of their ranks."""
    ranks = np.empty(values.shape, np.float32)
    for place, column in enumerate(values.T):
        _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
        ranks[:, place] = ((np.cumsum(counts) - counts / 2) / len(values))[which]
    return ranks


def _cut(ranks: Floats, answers: Floats, smallest: int, rng: np.random.Generator) -> list[Integers]:
    """Halve the rows again and again, at the mean of whichever column or answer explains most of the rest."""
    answers = answers - answers.mean(axis=0)
    if answers.shape[1] > 32:
        answers = answers @ np.linalg.eigh(answers.T @ answers)[1][:, -32:]
    balance = np.sqrt(ANSWER_WEIGHT * ranks.var(axis=0).sum() / (answers.var(axis=0).sum() or 1))
    points = np.hstack([ranks, (answers * (balance or 1)).astype(np.float32)])
    columns = np.sort(rng.permutation(ranks.shape[1])[:MOST_CUTTING_COLUMNS])
    candidates = np.append(columns, np.arange(ranks.shape[1], points.shape[1]))
    cells: list[Integers] = []
    waiting = [rng.permutation(len(points))]
    while waiting:
        cell = waiting.pop()
        if len(cell) < 2 * smallest:
            cells.append(cell)
            continue
        own = points[cell]
        own -= own.mean(axis=0)
        sides = own[:, candidates] > 1e-6
        above, deciding = sides.sum(axis=0), own[:DECIDING_ROWS]
        chosen = sides[:DECIDING_ROWS].astype(np.float32)
        sums = (chosen - chosen.mean(axis=0)).T @ deciding
        gains = (sums**2).sum(axis=1) / (chosen.var(axis=0) + 1e-6)
        gains[np.minimum(above, len(cell) - above) < smallest] = 0
        if gains.max() > 0:
            side = sides[:, np.argmax(gains)]
            waiting += [cell[side], cell[~side]]
        else:
            cells.append(cell)
    return cells


def _follow_categories(donors: Integers, rows: Rows, ranks: Floats, rng: np.random.Generator) -> None:
    """Where a category all but settles a column, as a holiday does the month, take that column from its rows.

    A cell is too large to keep such ties for a rare category, so the rarest has the last word.
    """
    columns = list(enumerate(rows.inputs.columns or ()))
    sizes = sorted((len(column.categories), place) for place, column in columns if column.categories)
    leaders = [(place, rows.x[donors[:, place], place]) for _, place in sizes[-MOST_LEADERS:]]
    ranks = ranks[:, : len(columns)].astype(np.float64)
    settled_by = np.full((len(donors), len(columns)), len(rows))
    for place, drawn in leaders:
        known = np.flatnonzero(~np.isnan(rows.x[:, place]))
        known = known[np.argsort(rows.x[known, place], kind="stable")]
        codes, starts, counts = np.unique(rows.x[known, place], return_index=True, return_counts=True)
        means, squares = (
            np.add.reduceat(ranks[known] ** power, starts) / counts[:, None] for power in (1, 2)
        )
        # The ties of a still smaller category would put its stand-ins too close to its rows.
        is_rare = (counts >= 2 * FEWEST_ROWS) & (counts < RARE * len(rows))
        settles = (squares - means**2 < SETTLED * ranks.var(axis=0)) & is_rare[:, None]
        groups = np.searchsorted(codes, np.nan_to_num(drawn))
        row, column = np.nonzero(
            settles[groups] & (counts[groups, None] < settled_by) & (drawn >= 0)[:, None]
        )
        settled_by[row, column] = counts[groups[row]]
        donors[row, column] = known[starts[groups[row]] + rng.integers(counts[groups[row]])]


def _donors(ranks: Floats, count: int, rng: np.random.Generator) -> Integers:
    """For each column of each made-up row, the row of the cell that lends its value."""
    scores = ranks[:DECIDING_ROWS] - ranks[:DECIDING_ROWS].mean(axis=0)
    scores /= np.sqrt((scores**2).sum(axis=0)) + 1e-9
    # A random mixture of the rows is Gaussian, with the rows' own correlations.
    normal = rng.standard_normal((count, len(scores))) @ scores
    normal += LOOSENESS * rng.standard_normal(normal.shape)
    places = (normal.argsort(axis=0).argsort(axis=0) + rng.random(normal.shape)) * len(ranks) / max(count, 1)
    return np.take_along_axis(ranks.argsort(axis=0, kind="stable"), places.astype(np.intp), axis=0)
