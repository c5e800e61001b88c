"""The limits of the checks. docs/decisions.md says on which data they were tuned."""

from dataclasses import dataclass, replace

from cltool.data.manifest import Manifest
from cltool.data.sites import is_cut_by_time, is_sequence

MIN_ROWS = 50
"""Fewer rows show too little, and count for little in the model. Only the size of their target is checked."""
ENOUGH_ROWS = 500
SMALL_SHARE = 0.1
"""A batch is small if it has fewer rows, and under this share of a usual domain's. Neither was tuned."""
MAX_HARM = 5
"""The suspect columns may cost so many percent of the variance that the model explains. It was tuned."""
MIN_CLASS_FOUND = 25
"""A class must have so many percent of its expected rows. A season can halve a class. It was not tuned."""
MAX_PILE = 25
"""The share of the targets at a new ceiling or floor, times their squared distance from the old one, in
percent of the variance. It lets 1% of the rows lie five standard deviations away. It was not tuned."""


@dataclass(frozen=True)
class Tolerance:
    """How far new rows may differ from earlier ones. Each number was tuned to pass honest updates."""

    target_factor: float
    """By which the size of a numeric target may change."""
    column_factor: float
    """By which the size of a column may change."""
    max_leak: float
    """A column may explain so many more percent of the target than before."""
    min_minority: float
    """All classes but the commonest must together have so many percent of their expected rows."""
    min_signal: float
    """The inputs must explain so many percent of what they usually do."""
    min_skill_kept: float
    """The model's skill on the new rows, in percent of its usual one. Below 0 it ranks them backwards."""
    min_effect: float | None
    """The importance of a column that the model relies on, in percent of what it expects."""
    keeps_names: bool
    """Whether most rows are expected to have categories that the run knows."""
    continues: bool = True
    """Whether the rows continue the latest domain. Another site may be like any, or confuse two classes."""
    varies: bool = True
    """Whether the columns and the labels are expected to have several values each."""


NEXT_PERIOD = Tolerance(
    target_factor=1.5,
    column_factor=3,
    max_leak=40,
    min_minority=50,
    min_signal=80,
    min_skill_kept=50,
    min_effect=-25,
    keeps_names=True,
)
NEXT_FILE = replace(
    NEXT_PERIOD,
    target_factor=2,
    max_leak=50,
    min_skill_kept=10,
    min_effect=-50,
    keeps_names=False,
)
"""A file without dates may hold the next period or another site."""
ANOTHER_SITE = replace(
    NEXT_FILE,
    target_factor=5,
    column_factor=10,
    min_minority=25,
    min_signal=70,
    min_skill_kept=0,
    min_effect=None,
    continues=False,
)
SMALL_BATCH = replace(ANOTHER_SITE, varies=False)
"""It may be the rows of one day, which has one month, one kind of weather, and perhaps one label."""


def tolerance_for(manifest: Manifest, rows: int, usual_rows: float, is_late: bool = False) -> Tolerance:
    if rows < max(MIN_ROWS, min(ENOUGH_ROWS, SMALL_SHARE * usual_rows)):
        return SMALL_BATCH
    if is_late or not is_sequence(manifest):
        return ANOTHER_SITE
    return NEXT_PERIOD if is_cut_by_time(manifest) else NEXT_FILE
