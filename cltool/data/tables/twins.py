"""Rows of a table that repeat others, as in exports that overlap. No split of ours may part them."""

import logging
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cltool.data.own.known_rows import Hashes, KnownRows, repeat_by_nature
from cltool.data.own.splits import FREE, TEST, TRAIN, VALIDATION, Indices, Split

log = logging.getLogger(__name__)


class Duplicates:
    def __init__(self, hashes: Hashes, rows: Indices) -> None:
        self.hashes, self.rows = hashes, rows

    @classmethod
    def among(cls, x: NDArray[Any], first_domain: Indices | None) -> Self | None:
        """None if there are none, or if the `first_domain` shows that rows repeat by nature."""
        factors = np.random.default_rng(0).integers(2**63, size=x.shape[1]) * 2 + 1
        hashes = np.einsum("ij,j->i", x.view(np.int32), factors)  # far quicker than `row_hashes`
        is_twin = pd.Index(hashes).duplicated(keep=False)
        if not is_twin.any():
            return None
        if first_domain is not None and repeat_by_nature(hashes[first_domain]):
            log.info("Rows repeat within the first domain, so equal rows are taken as distinct cases.")
            return None
        repeats = np.count_nonzero(is_twin) - len(np.unique(hashes[is_twin]))
        log.info("%s row(s) repeat others, and follow them to training or test.", f"{repeats:,}")
        return cls(hashes, np.flatnonzero(is_twin))

    def place(self, rows: Indices, sides: Split) -> Hashes | None:
        """Send a domain's free `rows` after their placed twins, and return the hashes that group the rest.

        Where that would leave the domain nothing to train or to test on, it is split as if it had no twins.
        """
        hashes, placed = self.hashes[self.rows], sides[self.rows]
        known = KnownRows(hashes[placed <= VALIDATION], hashes[placed == TEST])
        free = rows[sides[rows] == FREE]
        sides[free] = known.sides(self.hashes[free])
        lacking = sum(not (sides[rows] == side).any() for side in (TRAIN, TEST))
        if len(np.unique(self.hashes[free[sides[free] == FREE]])) >= lacking:
            return self.hashes
        sides[free] = FREE
        return None
