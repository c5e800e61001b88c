import numpy as np
import pandas as pd
import pytest
from own_data import month, readings, run_on, save, table_run

import cltool


@pytest.mark.parametrize("target", ["run", "run.h5"])
def test_new_data_needs_no_labels_and_is_near_only_its_own_site(target, cli):
    table_run(rows=600)
    save(readings(2, rows=600, seed=1).drop(columns="state"))
    near = cli(f"divergence {target} --against table.csv --max 0.5 --json").json
    assert (near["domains"], near["nearest"]) == (["1", "2"], "2")
    assert near["divergence"][0] > 1.8
    assert near["lower"][1] <= near["divergence"][1] <= near["upper"][1]
    save(readings(9))
    assert (
        "Gate --max 0.5: missed" in cli(f"divergence {target} --against table.csv --max 0.5", exits=3).stdout
    )


def test_a_small_domain_that_is_nearest_by_chance_neither_fails_nor_passes_the_gate():
    small = [readings(1, rows=20, seed=seed) for seed in range(10, 15)]
    frames = [*small, readings(2, rows=20), readings(1, rows=600)]
    stream = cltool.prepare("table", source=frames, label="state").path
    alike = cltool.divergence(stream, against=readings(1, rows=600, seed=2), max=0.5)
    assert alike.nearest in alike.domains[: len(small)]
    assert alike.passed
    assert alike.gates[0].value == alike.divergence[-1]
    (gate,) = cltool.divergence(stream, against=readings(2, rows=600, seed=2), max=1).gates
    assert not gate.passed
    assert "too few" in gate.reason


@pytest.mark.parametrize("method", ["auto", "er"])
def test_with_the_stream_gone_a_month_that_was_learned_shows_no_drift(method):
    days = pd.date_range("2025-01-01", periods=1400, freq="h")
    table = month(0, 1400).assign(time=days, idle=np.linspace(0, 5, 1400).round(3))
    run_on(table, method=method, time="time", every="month")
    january, february = cltool.divergence("run", against=table[days.month == 1]).divergence
    assert january < 0.3 < 1.5 < february


def test_accuracy_is_estimated_only_with_an_interval_from_the_runs_own_errors(cli):
    run_on(month(0, noise=2), month(1, noise=2))
    new = month(9, 2000, noise=2)
    assert cltool.divergence("run", against=new).estimated_acc is None
    cltool.update("run", month(2, noise=2))
    found = cltool.divergence("run", against=save(new))
    assert 60 < found.estimated_acc_lower < cltool.evaluate("run", new).acc < found.estimated_acc_upper < 95
    assert "in nine cases of ten" in cli("divergence run --against table.csv").stdout


def test_a_gate_needs_data_and_data_needs_rows(cli):
    table_run()
    assert "--against" in cli("divergence run --max 1", exits=2).stderr
    assert "3 sample(s)" in cli(f"divergence run --against {save(readings(1, rows=3))}", exits=2).stderr


def test_eval_by_class(cli):
    frame = readings(1, rows=200, classes=("a", "b", "b", "c"))
    frame = frame.assign(level=(frame.state != "a") * 10.5, drift=1.5, shift="day")
    stream = cltool.prepare("table", source=save(frame), label="state").path
    cltool.train("ranpac", "table", stream=stream, out="run", settings={"method.width": 16})
    result = cli("eval run --json").json
    assert (result["classes"], result["confusion"]) == (["a", "b", "c"], [[10, 0, 0], [0, 20, 0], [0, 10, 0]])
    assert (result["acc"], result["recall"]) == (75, [100, 100, 0])
    assert result["balanced_acc"] == pytest.approx(200 / 3)
    assert ["c", "0.00", "undefined", "0", "10", "0"] in [
        line.split() for line in cli("eval run").stdout.splitlines()
    ]
