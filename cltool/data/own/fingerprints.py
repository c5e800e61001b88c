"""What a run keeps to recognise its rows when they come again. None of it is about a single row.

A checksum covers a block of many rows, and only a copy of the whole block matches it. A sketch of a few bits
tells whether many of some rows are old, but not which.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from math import pi, sqrt
from operator import not_
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveInt

from cltool.arrays import Arrays
from cltool.data.manifest import Inputs, Stored
from cltool.data.own.hashing import (
    MIN_DISTINCT_ROWS,
    NATURAL_REPEATS,
    Hashes,
    distinct,
    hashes_over,
    is_identifying,
    mixed,
)

Dates = NDArray[np.datetime64]
Word = Annotated[int, Field(ge=0, lt=2**64)]
Day = Annotated[str, Field(pattern=r"^(\d{4}-\d\d-\d\d)?$")]

MIN_BLOCK_ROWS = 100
"""Days are joined until a block has so many rows. Whoever knows the inputs of a smaller one could try all
its likely labels against the checksum. This is a rule of privacy, and was not tuned."""
MAX_SKETCH_BITS = 128
"""A copy of a whole batch then lies nine standard errors from chance. More would say more of each row."""
MODULUS_PER_ROW = 1000
"""Runs up to format 4 kept each row's hash modulo this many times their rows. Sketches take the same
remainders, so that they can be made of those."""


class HashedCells(NamedTuple):
    """The cells that a row's hash covers. Its label is never among them."""

    columns: tuple[int, ...]
    """The hashes of the columns' names. Without any, all bytes of a sample count."""
    has_date: bool = False

    def of(self, x: NDArray[Any], inputs: Inputs, dates: Dates | None) -> Hashes:
        hashes = hashes_over(x, inputs, np.array(self.columns, np.uint64))
        return with_dates(hashes, dates) if self.has_date and dates is not None else hashes


def with_dates(hashes: Hashes, dates: Dates) -> Hashes:
    return mixed(hashes + mixed(dates.astype("datetime64[s]").view(np.uint64)))


class Block(Stored):
    """Some rows that came together: a whole batch, or one or more of its days."""

    rows: NonNegativeInt
    """It is 0 where a run of an earlier format did not note it."""
    first_day: Day = Field(default="", exclude_if=not_)
    last_day: Day = Field(default="", exclude_if=not_)
    inputs: Word = 0
    labelled: Word = 0
    """These are the sums of the rows' hashes, without and with their labels. A tiny block has neither."""


class Sketch(Stored):
    """Each row votes for one of a few bits to be 0 or 1, and the majority decides.

    An old row agrees with its bit a little more often than not, and a new one just as often as not.
    """

    bits: Annotated[str, Field(pattern=r"^[01]+$")]
    rows: PositiveInt
    modulus: Annotated[int, Field(gt=0, lt=2**64)]

    @classmethod
    def of(cls, hashes: Hashes, modulus: int | None = None) -> Self | None:
        rows = distinct(hashes)
        if len(rows) < MIN_DISTINCT_ROWS:
            return None
        size = min(MAX_SKETCH_BITS, len(rows) // 2)
        modulus = modulus or MODULUS_PER_ROW * len(rows)
        places, votes = _votes(rows, modulus, size)
        bits = "".join("1" if total > 0 else "0" for total in np.bincount(places, votes, size))
        return cls(bits=bits, rows=len(rows), modulus=modulus)

    @property
    def advantage(self) -> float:
        """The mean agreement of an old row with its bit, where agreeing counts 1 and disagreeing -1."""
        return sqrt(2 * len(self.bits) / (pi * self.rows))

    def agreement(self, hashes: Hashes) -> NDArray[np.int64]:
        places, votes = _votes(hashes, self.modulus, len(self.bits))
        return np.where(np.frombuffer(self.bits.encode(), np.uint8)[places] == ord("1"), votes, -votes)


def _votes(hashes: Hashes, modulus: int, size: int) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    words = mixed(hashes % np.uint64(modulus) + np.uint64(1))
    places = (words >> np.uint64(1)) % np.uint64(size)
    return places.astype(np.intp), 2 * (words & np.uint64(1)).astype(np.int64) - 1


@dataclass(frozen=True)
class HashedRows:
    hashes: Hashes
    labels: Hashes
    dates: Dates | None = None

    def take(self, which: NDArray[Any]) -> "HashedRows":
        dates = None if self.dates is None else self.dates[which]
        return HashedRows(self.hashes[which], self.labels[which], dates)

    @property
    def labelled(self) -> Hashes:
        return mixed(self.hashes + self.labels)


class Fingerprint(Stored):
    """That of one batch, which is the rows that one command gave to one domain."""

    columns: list[Word]
    has_date: bool = Field(default=False, exclude_if=not_)
    """These two are the `HashedCells`."""
    chance_of_repeat: float = Field(default=0, ge=0, le=1)
    """The probability that a new row equals one of the batch."""
    blocks: list[Block]
    sketch: Sketch | None = None

    @classmethod
    def of(cls, rows: HashedRows, cells: HashedCells, chance_of_repeat: float) -> Self:
        return cls(
            columns=list(cells.columns),
            has_date=cells.has_date,
            chance_of_repeat=chance_of_repeat,
            blocks=list(_blocks(rows)),
            sketch=Sketch.of(rows.hashes[is_identifying(rows.hashes, chance_of_repeat)]),
        )

    @property
    def cells(self) -> HashedCells:
        return HashedCells(tuple(self.columns), self.has_date)

    @property
    def repeats_by_nature(self) -> bool:
        return self.chance_of_repeat >= NATURAL_REPEATS

    @property
    def checksum(self) -> int:
        """The sum over all its rows with their labels, in any order and spelling, or 0 if it has none."""
        return sum(block.labelled for block in self.blocks) % 2**64


def fingerprints_as_arrays(fingerprints: list[Fingerprint]) -> Arrays:
    text = json.dumps([fingerprint.model_dump() for fingerprint in fingerprints])
    return {"json": np.frombuffer(text.encode(), np.uint8)}


def fingerprints_in(arrays: Arrays) -> list[Fingerprint]:
    return list(map(Fingerprint.model_validate, json.loads(arrays["json"].tobytes())))


def _blocks(rows: HashedRows) -> Iterator[Block]:
    if rows.dates is None or np.isnat(rows.dates).any():
        yield _block(rows.hashes, rows.labelled)
        return
    order = rows.dates.argsort(kind="stable")
    days = rows.dates[order].astype("datetime64[D]")
    hashes = rows.hashes[order]
    labelled = rows.labelled[order]
    start = 0
    while start < len(days):
        stop = int(days.searchsorted(days[min(start + MIN_BLOCK_ROWS, len(days)) - 1], "right"))
        stop = stop if len(days) - stop >= MIN_BLOCK_ROWS else len(days)
        yield _block(hashes[start:stop], labelled[start:stop], str(days[start]), str(days[stop - 1]))
        start = stop


def _block(hashes: Hashes, labelled: Hashes, first_day: str = "", last_day: str = "") -> Block:
    block = Block(rows=len(hashes), first_day=first_day, last_day=last_day)
    if len(hashes) < MIN_DISTINCT_ROWS:
        return block
    return block.model_copy(update={"inputs": int(hashes.sum()), "labelled": int(labelled.sum())})
