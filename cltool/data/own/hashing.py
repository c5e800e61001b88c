"""Hashes of samples, and how often a table's rows repeat by nature."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import BASIC_CALENDAR_PARTS, Inputs
from cltool.data.names import loose
from cltool.data.texts import hashable, values_of

Hashes = NDArray[np.uint64]
SLAB_CELLS = 2**15
"""So many hashes stay in the processor's cache."""
JUDGED_CELLS = 2**21
JUDGED_ROWS = 20_000
GLANCED_ROWS = 1000
NEGLIGIBLE_CHANCE = 1e-3
"""A glance at a few rows is enough if it shows that a repeat is less likely than this."""
NATURAL_REPEATS = 0.05
"""Where a fresh row is this likely to equal one of a domain's, equal rows are different cases."""
MIN_DISTINCT_ROWS = 10
"""A sum of hashes identifies a block that has this many distinct rows. With two, as one binary column gives,
one in twenty blocks of 100 rows has the same sum as another."""


def mixed(words: NDArray[Any]) -> Hashes:
    """SplitMix64's finaliser (Steele, Lea and Flood 2014), which spreads each bit over all the others."""
    words = words ^ (words >> np.uint64(30))
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def distinct(hashes: Hashes) -> Hashes:
    """Return the distinct hashes in order. `np.unique` takes ten times as long on a million."""
    ordered = np.sort(hashes)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def _digests(values: Iterable[bytes]) -> Hashes:
    return np.frombuffer(bytearray().join(blake2b(value, digest_size=8).digest() for value in values), "<u8")


def name_hashes(names: Iterable[str]) -> Hashes:
    """Equal for two spellings of a name."""
    return _digests(loose(name).encode(errors="replace") for name in names)


def byte_hashes(x: NDArray[Any]) -> Hashes:
    return _digests(row.tobytes() for row in hashable(x))


def hash_of_columns(values: NDArray[np.float32], columns: Iterable[int]) -> Hashes:
    """Return a hash of each row's values in these columns. Missing values are equal to each other."""
    places = list(columns)
    factors = mixed(np.arange(1, len(places) + 1, dtype=np.uint64)) | np.uint64(1)
    sums = np.empty(len(values), np.uint64)
    size = max(1, SLAB_CELLS // max(1, len(places)))
    for start in range(0, len(values), size):
        cells = values[start : start + size, places].astype(np.float32) + 0  # -0.0 + 0 is 0.0
        cells[np.isnan(cells)] = np.inf
        sums[start : start + size] = cells.view(np.uint32) @ factors
    return mixed(sums)


def sum_of_hashes(x: NDArray[Any], y: NDArray[Any]) -> int:
    """Of each sample's BLAKE2b, salted with its label or its target's bits, as a 128-bit number."""
    if not len(x):
        return 0
    samples = np.ascontiguousarray(hashable(x)).reshape(len(x), -1)
    rows = samples.view(f"V{samples[0].nbytes}").ravel().tolist()
    labels = y.astype(np.float32).view(np.uint32) if y.dtype.kind == "f" else y
    salts = labels.astype(">u8").view("V8").tolist()
    salted = {salt: blake2b(digest_size=16, salt=salt).copy for salt in set(salts)}
    digests = bytearray()
    for row, salt in zip(rows, salts, strict=True):
        state = salted[salt]()
        state.update(row)
        digests += state.digest()
    words = np.frombuffer(digests, ">u4").reshape(-1, 4).sum(0, dtype=np.uint64).tolist()
    return sum(word << shift for word, shift in zip(words, (96, 64, 32, 0), strict=True))


def label_hashes(y: NDArray[Any], classes: Iterable[str]) -> Hashes:
    """Of targets, or of labels by their classes' names."""
    return number_hashes(y.astype(np.float32)) if y.dtype.kind == "f" else name_hashes(classes)[y]


def number_hashes(values: NDArray[Any]) -> Hashes:
    words = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # -0.0 + 0.0 is 0.0
    words += np.uint64(1)
    return mixed(words)


class RowHasher:
    """Hashes a table's rows by their columns' names and their values, and any other sample by its bytes.

    Codes, the order of the columns, missing values, the parts of a date and the site make no difference.
    Only where a table has no other inputs do the parts of its dates count, those that every method has.
    """

    def __init__(self, inputs: Inputs, only: Hashes | None = None) -> None:
        """`only` limits it to the columns whose names have those hashes."""
        self.is_table, columns = inputs.kind == "table", inputs.columns or []
        names = _digests(name.casefold().encode() for name in [*(c.name for c in columns), *inputs.texts])
        is_counted = [not column.calendar and not column.is_domain for column in columns]
        if not any(is_counted) and not inputs.texts:
            is_counted = [bool(c.calendar and c.calendar.part in BASIC_CALENDAR_PARTS) for c in columns]
        is_used = np.array(is_counted + [True] * len(inputs.texts), bool)
        if only is not None:
            is_used = np.isin(names, only)
        self.names = names[is_used]
        self.places, self.texts = map(np.flatnonzero, np.split(is_used, [len(columns)]))
        used = [columns[place] for place in self.places]
        self.offsets = np.array([column.offset for column in used], np.float64)
        self.categories = {n: name_hashes(c.categories) for n, c in enumerate(used) if c.categories}

    def __call__(self, x: NDArray[Any]) -> Hashes:
        if not self.is_table:
            return byte_hashes(x)
        rows = max(1, SLAB_CELLS // max(1, len(self.names)))
        sums = [self._cells(x[start : start + rows]).sum(1) for start in range(0, len(x) or 1, rows)]
        return mixed(np.concatenate(sums) + np.uint64(1))

    def filled(self, x: NDArray[Any]) -> Hashes:
        """The hashes of the names of the columns in which `x` has any value."""
        has_value = [~np.isnan(values_of(x)).all(0)[self.places]]
        has_value += [(x["texts"] != "").any(0)[self.texts]] if len(self.texts) else []
        return self.names[np.concatenate(has_value)]

    def _cells(self, x: NDArray[Any]) -> Hashes:
        """0 for a missing value."""
        values = values_of(x)[:, self.places]
        is_missing, cells = np.isnan(values), number_hashes(values + self.offsets)
        for place, hashes in self.categories.items():
            cells[:, place] = hashes[np.fmax(values[:, place], 0).astype(np.intp)]
        if len(self.texts):
            texts = x["texts"][:, self.texts]
            digests = _digests(" ".join(text.split()).encode() for text in texts.flat).reshape(texts.shape)
            is_missing, cells = np.hstack([is_missing, texts == ""]), np.hstack([cells, digests])
        cells += self.names
        cells = mixed(cells)
        cells[is_missing] = 0
        return cells

    def chance_of_repeat(self, x: NDArray[Any], hashes: Hashes) -> float:
        """That a fresh row equals one of `x`, judged by the distinct rows, which pasting does not change.

        If two rows agree in column j with probability c, then (1 - c) / c pairs differ in j alone for each
        pair that agrees in all columns. Those near misses can be counted.
        """
        firsts = np.unique(hashes, return_index=True)[1]
        if not self.is_table or len(firsts) < 2:
            return float(self.is_table)
        chance, ceiling = self._chance_among(x[firsts[:GLANCED_ROWS]], len(firsts))
        most = min(JUDGED_ROWS, max(100, JUDGED_CELLS // len(self.names)))
        return chance if ceiling < NEGLIGIBLE_CHANCE else self._chance_among(x[firsts[:most]], len(firsts))[0]

    def _chance_among(self, sample: NDArray[Any], rows: int) -> tuple[float, float]:
        """Return the chance of a repeat among so many `rows`, and that with three more near misses."""
        cells = self._cells(sample)
        pairs = len(sample) * (len(sample) - 1) / 2
        agreement = np.maximum(_equal_pairs(cells) / pairs, self._least_agreement(sample)).clip(1e-30)
        near_misses = _equal_pairs(cells.sum(1, keepdims=True) - cells).sum()
        per_near_miss = 1 / pairs / max((1 / agreement - 1).sum(), 1e-30)
        chance = min(1, rows * max(near_misses * per_near_miss, agreement.prod()))
        return float(chance), float(chance + 3 * rows * per_near_miss)

    def _least_agreement(self, x: NDArray[Any]) -> NDArray[np.float64]:
        """One over the number of values that each column can take. A text can take any."""
        steps = np.diff(np.sort(values_of(x)[:, self.places].astype(np.float64), 0), axis=0)
        levels = np.nansum(steps, 0) / np.where(steps > 0, steps, np.inf).min(0)
        levels[list(self.categories)] = (steps[:, list(self.categories)] > 0).sum(0)
        return np.append(1 / (levels + 1), np.zeros(len(self.texts)))


def hashes_over(x: NDArray[Any], inputs: Inputs, columns: Hashes) -> Hashes:
    """Hash each row over the columns whose names have these hashes, or by its bytes if there are none."""
    return RowHasher(inputs, columns)(x) if len(columns) else byte_hashes(x)


def stretch_with_sum(hashes: Hashes, total: int) -> slice:
    """Return the first run of consecutive hashes that has this sum, or an empty one."""
    sums = np.concatenate([np.zeros(1, np.uint64), hashes.cumsum()])
    if int(sums[-1]) == total:
        return slice(len(hashes))
    _, starts, stops = np.intersect1d(sums + np.uint64(total), sums, return_indices=True)
    return slice(*min(zip(starts[starts < stops], stops[starts < stops], strict=True), default=(0, 0)))


def occurrences(values: Hashes) -> Hashes:
    """Count for each value the equal ones that stand before it."""
    order = values.argsort(kind="stable")
    counts = np.empty(len(values), np.uint64)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts


def as_people(hashes: Hashes) -> Hashes:
    """Take the hashes of a column that names people, and make each row that names nobody a person."""
    return np.where(hashes == 0, mixed(np.arange(1, len(hashes) + 1, dtype=np.uint64)), hashes)


def _equal_pairs(cells: Hashes) -> NDArray[np.int64]:
    """For each column, how many pairs of rows agree in it."""
    ordered, places = np.sort(cells.T), np.arange(1, len(cells))
    starts = np.maximum.accumulate(np.where(ordered[:, 1:] == ordered[:, :-1], 0, places), 1)
    return (places - starts).sum(1)


def is_identifying(hashes: Hashes, chance_of_repeat: float) -> NDArray[np.bool_]:
    """Whether a repeat of each row is a copy of it. A row that is far more common than the others, such as
    one of zeros, repeats by nature even in a table whose rows otherwise do not."""
    if chance_of_repeat >= NATURAL_REPEATS:
        return np.zeros(len(hashes), bool)
    if len(distinct(hashes)) == len(hashes):
        return np.ones(len(hashes), bool)
    _, row, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[row] <= max(10 * np.median(counts), len(hashes) / 100)
