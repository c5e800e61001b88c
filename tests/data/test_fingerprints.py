"""A fingerprint tells a copy of many rows, and next to nothing of one."""

import numpy as np
import pytest

from cltool.data.own.fingerprints import Fingerprint, HashedCells, HashedRows, Sketch


def hashes(count, seed=0):
    return np.random.default_rng(seed).integers(2**63, size=count).astype(np.uint64)


def blocks(rows_by_day):
    dates = np.datetime64("2025-01-01") + np.arange(len(rows_by_day)).repeat(rows_by_day)
    rows = HashedRows(hashes(len(dates)), hashes(len(dates), 1), dates)
    return Fingerprint.of(rows, HashedCells(()), 0).blocks


def test_days_are_joined_into_blocks_of_a_hundred_rows():
    assert [block.rows for block in blocks([100, 99, 1, 250, 99])] == [100, 100, 349]


@pytest.mark.parametrize(("rows", "has_checksum"), [(9, False), (10, True)])
def test_a_tiny_batch_has_no_checksum(rows, has_checksum):
    (block,) = blocks([rows])
    assert bool(block.inputs) == bool(block.labelled) == has_checksum


def test_an_old_row_agrees_with_its_bit_only_a_little_more_often_than_a_new_one():
    sketch = Sketch.of(old := hashes(4000))
    assert sketch.agreement(old).mean() == pytest.approx(sketch.advantage, abs=0.03)
    assert sketch.advantage < 0.15
    assert abs(sketch.agreement(hashes(40_000, 1)).mean()) < 0.02
