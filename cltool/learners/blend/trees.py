"""Boosted trees as plain arrays, evaluated with bit masks as in QuickScorer (Lucchese et al., 2015).

A tree's leaves are numbered from the left, and split s lies between the leaves s and s + 1. A row that goes
right at a split cannot end in the leaves to its left. Its leaf is the first that no split rules out.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.learners.encoding import Encoding, by_column
from cltool.learners.rows import Floats, Integers

MAX_LEAVES = 32
ALL_LEAVES = np.uint32(2**MAX_LEAVES - 1)
BLOCK_TREES = 256
CHUNK_ROWS = 512
"""The masks of so many trees for so many rows stay in the processor's cache."""
FEW_ROWS = 32
"""Up to here, trying every split costs less than preparing tables."""


@dataclass(frozen=True)
class Trees:
    """The arrays are (trees, splits) or (trees, leaves). Splits that are only padding rule out nothing."""

    encoding: Encoding
    features: Integers
    thresholds: Floats
    """A larger value goes right."""
    gap_goes_right: NDArray[np.bool_]
    firsts: Integers
    """The first leaf under each split."""
    lasts: Integers
    leaves: Floats
    sizes: Floats
    """The share of the rows in each leaf."""
    outputs: Integers
    """For each tree, the logit or number that it adds to."""
    bias: Floats

    def __call__(self, x: Floats) -> Floats:
        totals = np.tile(self.bias.astype(np.float64), (len(x), 1))
        to_outputs = np.eye(len(self.bias))[self.outputs]
        for rows, trees, reached in self._reached(self.encoding(x)):
            starts = np.arange(reached.shape[1]) * self.leaves.shape[1]
            totals[rows] += self.leaves[trees].ravel().take(reached + starts) @ to_outputs[trees]
        return totals

    @property
    def average(self) -> Floats:
        means = (self.leaves * self.sizes).sum(axis=1, dtype=np.float64) / self.sizes.sum(axis=1)
        return self.bias + np.bincount(self.outputs, means, len(self.bias))

    def effects(self, x: Floats, mixture: Floats) -> Floats:
        """What each column adds to (outputs - average) · `mixture`: the steps along a row's paths."""
        values = self.encoding(x)
        effects = np.zeros(values.shape)
        for _, trees, reached in self._reached(values, chunk_rows=len(x)):
            for tree, leaf in enumerate(reached.T, trees.start):
                used, steps = self._steps(tree)
                effects[:, used] += steps[leaf] * mixture[:, self.outputs[tree], None]
        return by_column(effects, self.encoding.sources, x.shape[1])

    def _steps(self, tree: int) -> tuple[Integers, Floats]:
        """The features that a tree uses, and as (leaves, features) what they add on the way to a leaf."""
        sizes, firsts, ends = self.sizes[tree].astype(np.float64), self.firsts[tree], self.lasts[tree] + 1
        mass, moment = np.cumsum([np.append(0, sizes), np.append(0, sizes * self.leaves[tree])], axis=1)
        leaf = np.arange(len(sizes))[:, None]
        middles = leaf[1:, 0]

        def mean(start: Integers, end: Integers) -> Floats:
            return np.asarray((moment[end] - moment[start]) / np.maximum(mass[end] - mass[start], 1e-300))

        steps = np.where(leaf < middles, mean(firsts, middles), mean(middles, ends)) - mean(firsts, ends)
        used, which = np.unique(self.features[tree], return_inverse=True)
        return used, (steps * ((firsts <= leaf) & (leaf < ends))) @ np.eye(len(used))[which]

    @cached_property
    def _masks(self) -> NDArray[np.uint32]:
        """For each split, the leaves that remain for a row that goes right."""
        middles = np.arange(1, self.leaves.shape[1])
        return ~((1 << middles) - (1 << self.firsts.astype(np.int64))).astype(np.uint32)

    def _reached(
        self, values: Floats, chunk_rows: int = CHUNK_ROWS
    ) -> Iterator[tuple[slice, slice, Integers]]:
        """Some rows, some trees, and the leaf that each of these rows reaches in each of these trees."""
        for first in range(0, len(self.leaves) if len(values) else 0, BLOCK_TREES):
            trees = slice(first, first + BLOCK_TREES)
            if len(values) <= FEW_ROWS:
                tried = values[:, self.features[trees]]
                right = np.where(np.isnan(tried), self.gap_goes_right[trees], tried > self.thresholds[trees])
                masks = np.where(right, self._masks[trees], ALL_LEAVES)
                yield slice(None), trees, _first_bit(np.bitwise_and.reduce(masks, axis=2))
                continue
            lookups = [
                (table, _lines(values[:, feature], thresholds))
                for feature, thresholds, table in self._tables[first // BLOCK_TREES]
            ]
            for start in range(0, len(values), chunk_rows):
                rows = slice(start, start + chunk_rows)
                remaining = np.full((len(values[rows]), len(self.leaves[trees])), ALL_LEAVES)
                for table, lines in lookups:
                    remaining &= table.take(lines[rows], axis=0)
                yield rows, trees, _first_bit(remaining)

    @cached_property
    def _tables(self) -> list[list[tuple[int, Floats, NDArray[np.uint32]]]]:
        """For each block of trees: each feature that it uses, with its thresholds and its table."""
        blocks = [slice(first, first + BLOCK_TREES) for first in range(0, len(self.leaves), BLOCK_TREES)]
        return [
            [(feature, *self._table(trees, feature)) for feature in np.unique(self.features[trees]).tolist()]
            for trees in blocks
        ]

    def _table(self, trees: slice, feature: int) -> tuple[Floats, NDArray[np.uint32]]:
        """Return a feature's thresholds, and the leaves that remain between them and at a missing value."""
        uses = self.features[trees] == feature
        owners = np.nonzero(uses)[0]
        masks = self._masks[trees][uses]
        thresholds, which = np.unique(self.thresholds[trees][uses], return_inverse=True)
        table = np.full((len(thresholds) + 2, len(uses)), ALL_LEAVES)
        np.bitwise_and.at(table, (which + 1, owners), masks)
        np.bitwise_and.accumulate(table[:-1], out=table[:-1])
        np.bitwise_and.at(table[-1], owners, np.where(self.gap_goes_right[trees][uses], masks, ALL_LEAVES))
        return thresholds, table


def _lines(values: Floats, thresholds: Floats) -> Integers:
    """Return the line of a feature's table for each of its values."""
    return np.where(np.isnan(values), -1, np.searchsorted(thresholds, values)).astype(np.int32)


def _first_bit(masks: NDArray[Any]) -> Integers:
    return np.asarray(np.bitwise_count(~masks & (masks - np.uint32(1))))
