"""How many threads cltool and LightGBM take."""

import joblib
import numpy as np
import pytest
from own_data import month, run_on

from cltool.analysis.trees import tree_divergence
from cltool.lightgbm_core import lightgbm_core
from cltool.threads import allowed_threads


@pytest.mark.parametrize(("variable", "threads"), [("", 3), ("5", 5), ("0", 1)])
def test_threads_keep_to_a_containers_quota_unless_the_user_chose(variable, threads, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda only_physical_cores: 3)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert allowed_threads() == threads


def test_lightgbm_is_always_given_one_thread(monkeypatch):
    """By default it takes the host's cores, and on macOS its threads can crash beside torch's."""
    basic = lightgbm_core().basic
    as_text = basic._param_dict_to_str
    threads = []

    def note(parameters):
        if parameters != {"objective": "none"}:  # LightGBM's own change to a booster, which keeps the rest
            threads.append(parameters.get("num_threads"))
        return as_text(parameters)

    monkeypatch.setattr(basic, "_param_dict_to_str", note)
    run_on(month(0), month(1))
    assert set(threads) == {1}
    threads.clear()
    rows = np.random.default_rng(0).normal(size=(4, 50, 2))
    tree_divergence(rows[:2], rows[2:], [False, False], real_rows=100)
    assert set(threads) == {1}
