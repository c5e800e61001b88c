"""The inputs of synthetic rows: a domain is cut into cells, and each is drawn from as a Gaussian copula."""

import numpy as np
from numpy.typing import NDArray

from cltool.arrays import average_ranks
from cltool.data.own.hashing import hash_of_columns
from cltool.data.people import People, count_of, people_needed, people_with
from cltool.data.repeated_records import codes_of
from cltool.learners.encoding import Encoding
from cltool.learners.rows import MIN_ROWS, Floats, Integers, Rows, calendar_columns

MIN_CELL_ROWS = 56
LOOSENESS = 0.2
"""The noise that each column gets on its own, beside the 1 that it shares with the others. With this and the
size of a cell, the distance to the nearest synthetic row hardly tells a learned row from a new one."""
MIN_CELL_PEOPLE = 40
"""In a cell of fewer people, values that are drawn one by one come near a real record. On made-up visits,
20 let a hidden column be guessed for 42% of the learned people, and 40 for 31%. 60 cost 1% of accuracy."""
MAX_PEOPLE_PER_ROW = 0.9
"""With more, a cell that has enough rows has enough people, and counting them would only cost time."""
MAX_COPIED_SHARE = 0.5
"""If more synthetic rows than this equal a real record, its columns are too coarse to single anyone out."""
MAX_CELLS = 256
MAX_CUTTING_COLUMNS = 200
MAX_CUTTING_OUTPUTS = 32
MAX_DECIDING_ROWS = 400
"""A cut, or a cell's correlations, is worked out from so many rows. These four only bound the cost."""
MAX_SETTLING_VALUES = 32
"""A column with more values may name people, whose records must not be copied."""
MAX_UNSETTLED_SHARE = 0.25
"""One column settles another if guessing from it leaves this share of the errors of a blind guess."""
PREDICTION_WEIGHT = 0.5
"""What the teacher's predictions count for in a cut, beside all columns together."""


def draw(rows: Rows, predictions: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Draw about `count` rows in random order. Cells follow the columns and a teacher's `predictions`."""
    ranks = ((average_ranks(_sortable(rows)) - 0.5) / len(rows)).astype(np.float32)
    width = rows.x.shape[1]
    smallest = max(MIN_CELL_ROWS, min(width // 2, 128), len(rows) // MAX_CELLS, 4 * len(rows) // count)
    cells = _cut(ranks, predictions, smallest, rows.people, rng)
    masses = np.cumsum([0, *(rows.weights[cell].sum() for cell in cells)])
    sizes = np.diff(np.round(masses * count / masses[-1]).astype(int))
    donors = np.vstack(
        [
            cell[_donors(ranks[cell], rows.weights[cell], size, rng)]
            for cell, size in zip(cells, sizes, strict=True)
        ]
    )
    _keep_settled_columns(donors, rows)
    x = np.take_along_axis(rows.x, donors, axis=0)
    # The calendar's few values are known to all, and a blurred pay day would be an ordinary one.
    cyclic = calendar_columns(rows.inputs, "hour", "weekday", "month", "day", "week")
    for index in np.setdiff1d(np.arange(width), [*np.flatnonzero(rows.inputs.is_category), *cyclic]):
        x[:, index] = _blurred_column(x[:, index], rows, index, rng)
    x = _without_copied_records(x, rows)
    return x[rng.permutation(len(x))]


def _blurred_column(drawn: Floats, rows: Rows, index: int, rng: np.random.Generator) -> Floats:
    """Blur the values of one column that few rows have, or few people."""
    real = rows.x[:, index]
    once_each = rows.people.once_each(real, index)
    if len(once_each) == len(real):
        return blurred(drawn, real, rng)
    _, codes, counts = np.unique(real, return_inverse=True, return_counts=True)
    is_rare = (counts[codes] < MIN_ROWS) | rows.people.are_too_few(codes, index, MIN_ROWS)
    common = np.unique(real[~is_rare & ~np.isnan(real)])
    levels = np.unique(real[~np.isnan(real)])
    if not len(common) and 1 < len(levels) < MIN_ROWS:
        return _between_neighbours(drawn, levels, rng)
    return blurred(drawn, once_each, rng, common)


def _between_neighbours(drawn: Floats, levels: Floats, rng: np.random.Generator) -> Floats:
    """Move each value anywhere between the neighbouring `levels`, which are too few to be averaged."""
    margins = np.diff(levels)[[0, -1]] * rng.uniform(0.25, 0.75, 2)
    padded = [levels[0] - margins[0], *levels, levels[-1] + margins[1]]
    points = np.searchsorted(levels, drawn) + rng.uniform(0, 2, len(drawn))
    return np.where(np.isnan(drawn), np.nan, np.interp(points, np.arange(len(padded)), padded))


def _without_copied_records(x: Floats, rows: Rows) -> Floats:
    """Leave out the synthetic rows that have, by chance, all values of a rare record that repeats."""
    for record in rows.people.records:
        real = hash_of_columns(rows.x, record.columns)
        is_rare = people_with(codes_of(real), record.owners) < people_needed(MIN_ROWS, record.owners)
        repeats = np.bincount(record.owners)[record.owners] > 1
        is_copy = np.isin(hash_of_columns(x, record.columns), real[is_rare & repeats])
        if is_copy.mean() <= MAX_COPIED_SHARE:
            x = x[~is_copy]
    return x


def blurred(drawn: Floats, real: Floats, rng: np.random.Generator, common: Floats | None = None) -> Floats:
    """Replace each value that is not `common` by an average of its `real` neighbours, without the extremes.

    By default a value is common if MIN_ROWS of the real ones have it.
    """
    levels, counts = np.unique(real[~np.isnan(real)], return_counts=True)
    is_common = counts >= MIN_ROWS if common is None else np.isin(levels, common)
    common = levels[is_common]
    rare = np.repeat(levels[~is_common], counts[~is_common]).astype(np.float64)
    is_rare = ~np.isnan(drawn) & ~np.isin(drawn, common)
    result = drawn.copy()
    if len(rare) < MIN_ROWS:
        nearest = np.searchsorted(common[:-1] / 2 + common[1:] / 2, drawn[is_rare])
        result[is_rare] = common[nearest] if len(common) else np.nan
        return result
    window = np.clip(len(real) // 8, 4, min(MIN_ROWS, len(rare) - 3))
    smooth = np.convolve(rare[1:-1], np.ones(window) / window, "valid")
    first, last = (np.searchsorted(rare, drawn[is_rare], side) for side in ("left", "right"))
    points = rng.uniform(first - window, last - 2)
    spread = rare[len(rare) * 4 // 5] - rare[len(rare) // 5]
    jitter = rng.normal(0, 1e-3 * spread, len(points))
    result[is_rare] = np.interp(points, np.arange(len(smooth)), smooth) + jitter
    return result


def _keep_settled_columns(donors: Integers, rows: Rows) -> None:
    """Where one column of few values all but settles another, take both from one donor.

    A weekday does so for a flag of working days. An expert may use either, so a row in which they disagree
    would get an arbitrary label. Only a combination that many real rows and people have is taken over.
    """
    columns = rows.x.T[: len(rows.inputs.columns or ())]
    codes = [np.unique(column, return_inverse=True)[1] for column in columns]
    few_valued = [index for index, own in enumerate(codes) if 0 < own.max() < MAX_SETTLING_VALUES]
    leaders: list[int] = []
    for index in sorted(few_valued, key=lambda index: -codes[index].max()):
        tables = {leader: _cross_table(codes[leader], codes[index]) for leader in leaders}
        misses = {leader: len(rows) - table.max(axis=1).sum() for leader, table in tables.items()}
        blind_misses = len(rows) - np.bincount(codes[index]).max()
        if min(misses.values(), default=np.inf) > MAX_UNSETTLED_SHARE * blind_misses:
            leaders.append(index)
            continue
        leader = min(misses, key=misses.__getitem__)
        is_common = tables[leader][codes[leader], codes[index]] >= MIN_ROWS
        is_common &= ~rows.people.are_too_few(codes[leader] * len(rows) + codes[index], index, MIN_ROWS)
        donors[:, index] = np.where(is_common[donors[:, leader]], donors[:, leader], donors[:, index])


def _cross_table(first: Integers, second: Integers) -> Integers:
    """Count the rows of each combination of two columns' codes."""
    counts = np.bincount(first * MAX_SETTLING_VALUES + second, minlength=MAX_SETTLING_VALUES**2)
    return counts.reshape(MAX_SETTLING_VALUES, MAX_SETTLING_VALUES)


def _sortable(rows: Rows) -> Floats:
    """Put categories in the order of their mean targets, and missing values first."""
    encoding = Encoding.fit(rows)
    columns, first = np.unique(encoding.sources, return_index=True)
    values = np.zeros_like(rows.x)
    values[:, columns] = encoding(rows.x)[:, first]
    return np.where(np.isnan(values), -np.inf, values)


def _cut(
    ranks: Floats, predictions: Floats, smallest: int, people: People, rng: np.random.Generator
) -> list[Integers]:
    """Halve the rows again and again, at the mean of the column or output that explains most of the rest."""
    outputs = predictions - predictions.mean(axis=0)
    if outputs.shape[1] > MAX_CUTTING_OUTPUTS:
        outputs = outputs @ np.linalg.eigh(outputs.T @ outputs)[1][:, -MAX_CUTTING_OUTPUTS:]
    balance = np.sqrt(PREDICTION_WEIGHT * ranks.var(axis=0).sum() / (outputs.var(axis=0).sum() or 1))
    points = np.hstack([ranks, (outputs * (balance or 1)).astype(np.float32)])
    columns = np.sort(rng.permutation(ranks.shape[1])[:MAX_CUTTING_COLUMNS])
    candidates = np.append(columns, np.arange(ranks.shape[1], points.shape[1]))
    repeating = (owners for owners in people.owners() if count_of(owners) < MAX_PEOPLE_PER_ROW * len(owners))
    limits = [(owners, min(MIN_CELL_PEOPLE, count_of(owners) // 2)) for owners in repeating]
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
        above = sides.sum(axis=0)
        chosen = sides[:MAX_DECIDING_ROWS].astype(np.float32)
        sums = (chosen - chosen.mean(axis=0)).T @ own[:MAX_DECIDING_ROWS]
        gains = (sums**2).sum(axis=1) / (chosen.var(axis=0) + 1e-6)
        gains[np.minimum(above, len(cell) - above) < smallest] = 0
        for owners, fewest in limits:
            gains[_people_on_smaller_side(sides, owners[cell]) < fewest] = 0
        if gains.max() > 0:
            side = sides[:, np.argmax(gains)]
            waiting += [cell[side], cell[~side]]
        else:
            cells.append(cell)
    return cells


def _people_on_smaller_side(sides: NDArray[np.bool_], owners: Integers) -> Integers:
    """Count for each cut, a column of `sides`, the people on the side that has fewer."""
    order = owners.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(owners[order], prepend=-1))
    above = np.logical_or.reduceat(sides[order], starts).sum(axis=0)
    below = np.logical_or.reduceat(~sides[order], starts).sum(axis=0)
    return np.asarray(np.minimum(above, below))


def _donors(ranks: Floats, weights: Floats, count: int, rng: np.random.Generator) -> Integers:
    """Choose, for each column of each synthetic row, the row of the cell that lends its value."""
    deciding = weights[:MAX_DECIDING_ROWS]
    scores = ranks[:MAX_DECIDING_ROWS] - np.average(ranks[:MAX_DECIDING_ROWS], axis=0, weights=deciding)
    scores *= np.sqrt(deciding)[:, None]
    scores /= np.sqrt((scores**2).sum(axis=0)) + 1e-9
    # A random mixture of the rows is Gaussian, with the rows' own correlations.
    normal = rng.standard_normal((count, len(scores))) @ scores
    normal += LOOSENESS * rng.standard_normal(normal.shape)
    quantiles = (normal.argsort(axis=0).argsort(axis=0) + rng.random(normal.shape)) / max(count, 1)
    order = ranks.argsort(axis=0, kind="stable")
    # Each column's quantiles are moved to a stretch of their own, so that one search serves all columns.
    stretches = np.arange(ranks.shape[1])
    ends = np.cumsum(weights[order], axis=0) / weights.sum() + stretches
    found = np.searchsorted(ends.T.ravel(), quantiles + stretches) - stretches * len(ranks)
    return np.take_along_axis(order, np.clip(found, 0, len(ranks) - 1), axis=0)
