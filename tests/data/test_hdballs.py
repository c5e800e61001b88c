from pathlib import Path

import numpy as np
import pytest
from helpers import read_part

import cltool


def test_the_stream_is_the_papers():
    stream = cltool.prepare("HD-Balls")
    assert [(domain.train, domain.test) for domain in stream.domains] == [(1600, 400)] * 20
    x, y = read_part(stream.path, 7)
    centre = x.mean(0)
    assert x.shape == (1600, 100)
    assert np.linalg.norm(centre) == pytest.approx(1, abs=0.03)
    assert (x - centre).std() == pytest.approx(0.2, abs=0.003)
    assert np.mean((x @ centre > 1) == y) > 0.95


def test_a_shorter_stream_is_the_start_of_a_longer_one_and_seeds_differ():
    short, long, other = (
        cltool.prepare("hdballs", seed=seed, settings={"stream.domains": domains})
        for seed, domains in [(0, 2), (0, 3), (1, 2)]
    )
    np.testing.assert_equal(read_part(short.path, 1), read_part(long.path, 1))
    assert len({short.digest, long.digest, other.digest}) == 3


def test_preparing_again_reuses_the_file_and_only_force_replaces_it(cli):
    first = cli("prepare hdballs --out s.h5 --json").json
    written = Path("s.h5").stat().st_mtime_ns
    assert cli("prepare hdballs --out s.h5 --json").json == first
    assert "--force" in cli("prepare hdballs --out s.h5 --seed 1", exits=2).stderr
    assert Path("s.h5").stat().st_mtime_ns == written
    assert cli("prepare hdballs --out s.h5 --seed 1 --force --json").json["digest"] != first["digest"]


def test_another_file_at_out_is_left_alone(cli):
    Path("notes.txt").write_text("mine")
    assert "--force" in cli("prepare hdballs --out notes.txt", exits=2).stderr
    assert Path("notes.txt").read_text() == "mine"
