"""`default.effects`: do the columns that the model relies on most still act in the same direction?"""

from collections.abc import Iterator
from math import sqrt

import numpy as np

from cltool.continual.checks.evidence import Evidence, judged
from cltool.evaluation.answers import Floats
from cltool.evaluation.gates import Gate
from cltool.evaluation.uncertainty import Estimate

MIN_RELIANCE = 0.1
"""A column is checked if it moves the predictions by this share of their variance. This was not tuned."""
MAX_CHECKED = 4
SCREENED_COLUMNS = 64
SCREENING_ROWS = 128
MAX_ROWS = 2000
"""These four bound the cost. Of a wider table, whose columns each matter little, none is checked."""


def effects(evidence: Evidence) -> Iterator[Gate]:
    """Compare each such column's permutation importance on the new rows with what the model expects it to be.

    The figure is 100 if the column acts as it did, 0 if it says nothing, and -100 if it is reversed.
    """
    limit = evidence.tolerance.min_effect
    columns = evidence.model.inputs.columns or []
    indices = [index for index, column in enumerate(columns) if not column.is_date_or_site]
    if limit is None or not evidence.old or not 0 < len(indices) <= SCREENED_COLUMNS:
        return
    rows = np.random.default_rng(0).permutation(len(evidence.new.y))[:MAX_ROWS]
    x = evidence.new.under(evidence.model.inputs)[rows]
    y = evidence.targets(evidence.new.y[rows])
    predictions = evidence.means(evidence.answers)[rows]

    def permuted(chosen: list[int], count: int) -> list[Floats]:
        """Predict the first rows once for each chosen column, which gets the values of other rows."""
        copies = np.repeat(x[None, :count], len(chosen), axis=0)
        for copy, index in zip(copies, chosen, strict=True):
            copy[:, index] = np.roll(copy[:, index], 1)
        return np.split(evidence.means(evidence.model.answers(np.concatenate(copies))), len(chosen))

    screened = permuted(indices, SCREENING_ROWS)
    moves = np.array([((own - predictions[:SCREENING_ROWS]) ** 2).sum(axis=1).mean() for own in screened])
    needed = 2 * MIN_RELIANCE * predictions.var(axis=0).sum()
    if not (
        chosen := [indices[place] for place in np.argsort(-moves)[:MAX_CHECKED] if moves[place] > needed]
    ):
        return
    found = {}
    for index, own in zip(chosen, permuted(chosen, MAX_ROWS), strict=True):
        expected = ((own - predictions) ** 2).sum(axis=1).mean()
        importances = 100 * ((own - y) ** 2 - (predictions - y) ** 2).sum(axis=1) / expected
        error = importances.std() / sqrt(min(len(rows), evidence.new.rows))
        found[columns[index].name] = Estimate.normal(importances.mean(), error)
    name = min(found, key=lambda name: found[name].upper)
    fault = (
        f"'{name}' misleads the model, which predicts the new rows better with that column shuffled. "
        "Check whether it or the labels were recoded, or whether it was swapped with another."
    )
    yield judged("effects", "at-least", limit, found[name], fault)
