"""Summarising later domains early changes nothing but the time, and holds a bounded number of rows."""

import subprocess
import sys
from pathlib import Path

import pytest
from own_data import month, save

import cltool
from cltool.continual import lookahead
from cltool.continual.summarised_state import SummarisedState


@pytest.fixture
def stream():
    files = [save(month(seed, 100), f"m{seed}.csv") for seed in range(7)]
    return cltool.prepare("table", source=files, label="y", out="s.h5").path


def arrays_of(run):
    return [file.read_bytes() for file in sorted(Path(run).rglob("*.safetensors"))]


def test_the_run_is_the_same_with_any_number_of_threads_and_without_lookahead(stream, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    ahead = cltool.train("blend", stream=stream, out="ahead")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(lookahead, "MAX_VALUES_AHEAD", 0)
    in_turn = cltool.train("blend", stream=stream, out="in-turn")
    assert ahead.matrix == in_turn.matrix
    assert arrays_of("ahead") == arrays_of("in-turn")


@pytest.mark.parametrize(("values", "domains"), [(0, 1), (800, 2), (2**23, 5)])
def test_only_a_few_small_domains_are_begun_at_once(stream, monkeypatch, values, domains):
    begun = []
    begin = SummarisedState.begin

    def counting(state, pool, domain, *rest):
        begun.append(domain.number + 1 - state.learned)
        begin(state, pool, domain, *rest)

    monkeypatch.setattr(SummarisedState, "begin", counting)
    monkeypatch.setattr(lookahead, "MAX_VALUES_AHEAD", values)
    cltool.train("blend", stream=stream, out="run")
    assert max(begun) == domains


def test_lightgbm_is_imported_without_scikit_learn_and_stays_whole_for_others():
    program = """
import sys
from cltool.lightgbm_core import lightgbm_core
assert lightgbm_core().Booster and "sklearn" not in sys.modules
import lightgbm
print(lightgbm.LGBMRegressor(verbose=-1).fit([[0], [1]], [2, 4]).predict([[0]]))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[3.]"
