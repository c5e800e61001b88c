"""The rows that a run has met. New data that repeats one must not move it across the split."""

import logging
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.own.splits import FREE, LEFT_OUT, TEST, TRAIN, Split
from cltool.data.texts import hashable

log = logging.getLogger(__name__)

Hashes = NDArray[np.int64]
NATURAL_REPEATS = 0.1


def row_hashes(x: NDArray[Any]) -> Hashes:
    """Of the inputs alone: a row whose label was corrected is the same row."""
    digests = (blake2b(row.tobytes(), digest_size=8).digest() for row in hashable(x))
    return np.frombuffer(bytearray().join(digests), "<i8")


def repeat_by_nature(first_domain: Hashes) -> bool:
    """Where so many of a table's rows repeat others, as with few categories, each is a case of its own."""
    return len(np.unique(first_domain)) < (1 - NATURAL_REPEATS) * len(first_domain)


@dataclass(frozen=True)
class KnownRows:
    train: Hashes
    test: Hashes

    def sides(self, hashes: Hashes) -> Split:
        trained, tested = np.isin(hashes, self.train), np.isin(hashes, self.test)
        return np.select([trained & tested, trained, tested], [LEFT_OUT, TRAIN, TEST], FREE).astype(np.int8)

    def count_among(self, hashes: Hashes) -> int:
        """How many rows that are about to be scored are known, with a warning if any are."""
        if count := int(np.count_nonzero(self.sides(hashes) != FREE)):
            log.warning(
                "%s of the %s rows are known to the run, which trained on %s. Those flatter the scores.",
                *(f"{each:,}" for each in (count, len(hashes), np.isin(hashes, self.train).sum())),
            )
        return count

    def constrain(self, x: NDArray[Any], given: Split) -> Split:
        """Known rows keep their side. One that is on both, or that the `given` split moves, is left out."""
        known = self.sides(row_hashes(x))
        moved = (known != FREE) & (given != FREE) & ((known == TEST) != (given == TEST))
        sides = np.select([moved | (known == LEFT_OUT), given == FREE], [LEFT_OUT, known], given).astype(
            np.int8
        )
        if count := np.count_nonzero(known != FREE):
            left_out = np.count_nonzero(sides == LEFT_OUT)
            log.warning(
                "%s of the %s rows are known to the run. Each stays a training or a test row, as it was%s.",
                f"{count:,}",
                f"{len(x):,}",
                f", but for {left_out:,} that would be both, and are left out" if left_out else "",
            )
        return sides
