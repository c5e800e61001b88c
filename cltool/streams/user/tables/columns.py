"""Which of a table's columns are features, and which of those are numbers."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cltool.errors import InputError
from cltool.streams.names import Vocabulary, some
from cltool.streams.settings import TableSettings
from cltool.streams.user.tables.numbers import GAPS, is_number
from cltool.streams.user.tables.table import Features, Table

log = logging.getLogger(__name__)

ENOUGH_ROWS = 30
"""With fewer rows, values that never repeat say nothing."""
JUDGED_VALUES = 500
ID_NAME = re.compile(r"(?i:^|.*[\W_])(?i:id|idx|index|key|no|nr|number|row|serial)|.*[a-z]I[dD]")


def choose_features(tables: Sequence[Table], keys: Collection[str], settings: TableSettings) -> Features:
    """All columns of the first table but the `keys`, the dropped ones, and those that can teach nothing."""
    first = tables[0]
    taken = {*first.find(keys).values(), *_named(first, settings.drop)}
    forced = _named(first, settings.categorical)
    features: dict[str, Vocabulary | None] = {}
    for name in (name for name in first.names if name not in taken):
        cells = next(_filled_cells(tables, name, settings.missing), None)
        if cells is None:
            log.warning("The column '%s' is empty, and is left out.", name)
        elif name not in forced and _holds_numbers(cells):
            features[name] = None
        elif name not in forced and len(cells) >= ENOUGH_ROWS and cells.nunique() > 0.95 * len(cells):
            log.warning(
                "The column '%s' looks like a row ID, a date or free text, since its values do not repeat. "
                "It is left out, unless you name it with --categorical.",
                name,
            )
        else:
            features[name] = Vocabulary(merge_spellings=settings.merge_spellings)
    if not features:
        raise InputError(f"{first.path} has no column left to learn from.")
    known = {name.casefold() for name in [*first.names, *settings.drop]}
    for table in tables[1:]:
        if extra := [name for name in table.names if name.casefold() not in known]:
            log.warning("%s has %s, which %s lacks. That is left out.", table.path, some(extra), first.path)
    if categorical := [name for name, categories in features.items() if categories is not None]:
        log.info("Read as categories: %s.", some(categorical, 20))
    return features


def warn_of_row_ids(x: NDArray[np.float32], features: Features) -> None:
    """Whole numbers that count the rows of a file, or that never repeat under a name such as user_id."""
    for values, (name, categories) in zip(x[:10_000].T, features.items(), strict=True):
        if categories is None and len(values) >= 10 and (values == values.round()).all():
            steps = np.diff(values)
            counts = (steps == 1).mean() > 0.9 or (steps > 0).all()
            distinct = len(np.unique(values)) == len(values)
            if counts or (distinct and (ID_NAME.fullmatch(name) or np.ptp(values) == len(values) - 1)):
                log.warning("The column '%s' looks like a row ID. If it is one, --drop it.", name)


def _named(table: Table, given: Sequence[str]) -> set[str]:
    """Commas separate names, unless a column has them in its own."""
    whole = {name.casefold() for name in table.names}
    names = [name for text in given for name in ([text] if text.casefold() in whole else text.split(","))]
    return set(table.find(names).values())


def _filled_cells(tables: Sequence[Table], name: str, missing: Sequence[str]) -> Iterator["pd.Series[str]"]:
    """Stretches of a column, from the first in which it has more than gaps."""
    for table in tables:
        own = table.find([name])[name]
        for frames in ([table.sample], table.frames([own])):
            for frame in frames:
                cells = frame[own].dropna()
                if len(cells := cells[~cells.str.lower().isin(GAPS) & ~cells.isin(missing)]):
                    yield cells


def _holds_numbers(cells: "pd.Series[str]") -> bool:
    """By majority, so that a stray word is an error and does not turn measurements into names."""
    values = cells.unique()[:JUDGED_VALUES]
    has_codes = any(re.fullmatch(r"0\d+", value) for value in values)  # 01 and 1 may be two things
    return not has_codes and sum(map(is_number, values)) > len(values) / 2
