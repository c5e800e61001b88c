"""Streams and runs that released versions wrote. The files in released/ never change."""

import shutil
from pathlib import Path

import pytest
from helpers import ROOT

import cltool
from cltool.streams.reader import open_stream
from cltool.training.run import Run

SETTINGS = {"model.width": 4, "train.steps": 5, "memory.size": 6}
SETTINGS |= {"method.discriminator_width": 2, "method.discriminator_depth": 1}
MATRIX = [[50, 50, 75], [75, 75, 75]]


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(ROOT / "tests/released/0.1.0", tmp_path / "old")


def test_a_run_of_format_1_is_scored(old):
    assert cltool.evaluate(old / "run", stream=old / "stream.h5", device="cpu").matrix == MATRIX


def test_a_run_of_format_1_is_continued_and_shares_a_row_with_a_new_one(old):
    for seed, out in enumerate([old / "run", "new"]):
        cltool.train("udil", "hdballs-tiny", stream=old / "stream.h5", out=out, seed=seed, settings=SETTINGS)
    assert cltool.evaluate(old / "run", device="cpu").matrix[:2] == MATRIX
    assert [row.n for row in cltool.report([old / "run", "new"]).rows] == [2]
    assert (
        Run(Path("new")).info().fingerprint.startswith("72d4b8fe4fa59d7c")
    )  # by which a sweep finds a trial


def test_a_stream_of_format_1_is_made_again_to_the_bit(old):
    with open_stream(old / "stream.h5") as stream:
        settings = {"stream": stream.recipe["settings"]}
        assert cltool.prepare("hdballs", settings=settings).digest == stream.digest
