"""Which names of categories a run may keep. A rare name could point to one person."""

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import FEWEST_ROWS, positions, united
from cltool.data.manifest import PARTS, Column, Inputs
from cltool.data.reader import Stream
from cltool.data.texts import values_of

MIN_KNOWN_SHARE = 0.5
"""A column is known to repeat if it is a panel's key, or if the run has the names of most of its rows."""
MIN_SHARE_OF_USUAL_ROWS = 0.5
"""There, a new name needs this share of a known name's rows, as a store has that opens in mid-month."""
MIN_REPEATS = 2
"""A name on a single row may be a slip of the hand, and is never kept."""


def with_common_categories(known: Inputs, stream: Stream) -> Inputs:
    """Return a run's inputs, followed by the stream's new columns and its common new names.

    A name is common if FEWEST_ROWS rows of all the learnable domains together have it. Fewer rows suffice in
    a column that is known to repeat and whose names have few rows each, as in one month of weekly sales.
    """
    inputs = stream.manifest.inputs
    if not inputs.columns:
        return known
    old = known.columns or []
    places = positions((column.name for column in inputs.columns), [column.name for column in old])
    columns = list(inputs.columns)
    panel_keys = {schema.name for schema in stream.manifest.column_schemas() if schema.is_panel_key}
    for index, counts in _counts(stream).items():
        column = columns[index]
        known_names = old[places[index]].categories if places[index] >= 0 else None
        repeating = column.categories if column.name in panel_keys else known_names
        columns[index] = _with_common_names(column, counts, repeating or [])
    return united(known, inputs.model_copy(update={"columns": columns}))


def _counts(stream: Stream) -> dict[int, NDArray[np.int64]]:
    """Count the rows of each name, for each categorical column by its index."""
    columns = enumerate(stream.manifest.inputs.columns or ())
    counts = {index: np.zeros(len(each.categories), np.int64) for index, each in columns if each.categories}
    for position in range(len(stream.manifest.to_learn)) if counts else ():
        values = np.concatenate([values_of(stream.read(position, part)[0]) for part in PARTS])
        for index, total in counts.items():
            codes = values[:, index]
            is_name = (codes >= 0) & (codes < len(total))
            total += np.bincount(codes[is_name].astype(np.intp), minlength=len(total))
    return counts


def _with_common_names(column: Column, counts: NDArray[np.int64], repeating: list[str]) -> Column:
    names = column.categories or []
    needed = _rows_needed(counts, is_known=positions(names, repeating) >= 0)
    common = [name for name, count in zip(names, counts, strict=True) if count >= needed]
    return column.model_copy(update={"categories": common})


def _rows_needed(counts: NDArray[np.int64], is_known: NDArray[np.bool_]) -> float:
    """Return how many rows a new name needs in one column."""
    known = counts[is_known]
    if known.sum() <= MIN_KNOWN_SHARE * counts.sum():
        return FEWEST_ROWS
    # The median is over rows, so a long tail of rare names, as diagnoses have, does not lower it.
    usual = np.median(known.repeat(known))
    return float(np.clip(MIN_SHARE_OF_USUAL_ROWS * usual, MIN_REPEATS, FEWEST_ROWS))
