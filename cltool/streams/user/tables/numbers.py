"""Numbers as people write them."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

GAPS = {"na", "n/a", "n.a.", "nan", "null", "none", "<na>", "?", "-", "--", ".", "\\n", "#n/a"}
"""Among numbers, these stand for a missing value. Among names they are names."""
SPACES = " '\u00a0\u202f\u2019"
"""Besides the other mark, these group thousands."""
OTHER_MARK = {".": ",", ",": "."}


def _pattern(decimal: str) -> str:
    whole = rf"([1-9]\d{{0,2}}([{OTHER_MARK[decimal]}{SPACES}]\d{{3}})+|\d+)"
    return rf"[-+\u2212]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?".replace(
        r"\u2212", "\u2212"
    )


PATTERNS = {decimal: re.compile(_pattern(decimal), re.ASCII) for decimal in OTHER_MARK}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in PATTERNS.values())


def decimal_evidence(cells: Iterable[str]) -> tuple[str | None, str | None]:
    """The decimal mark that most cells need, if any do, and a cell such as 1,234 that has two readings."""
    votes, ambiguous = dict.fromkeys(PATTERNS, 0), None
    for cell in cells:
        if "." in cell or "," in cell:
            fitting = [decimal for decimal, pattern in PATTERNS.items() if pattern.fullmatch(cell)]
            if len(fitting) == 1:
                votes[fitting[0]] += 1
            elif fitting:
                ambiguous = cell
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None, ambiguous


def to_numbers(cells: "pd.Series[str]", decimal: str) -> NDArray[np.float64]:
    """NaN for a gap, and infinity for what is no number."""
    plain = cells.str.replace(f"[{OTHER_MARK[decimal]}{SPACES}]", "", regex=True)
    plain = plain.str.replace(decimal, ".").str.replace("\u2212", "-")
    numbers = plain.where(cells.str.fullmatch(PATTERNS[decimal].pattern, na=False), "inf").astype(float)
    return np.asarray(numbers.mask(cells.isna() | cells.str.lower().isin(GAPS)), np.float64)
