"""A number in place of a label, through every command."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import METHOD_NAMES, assert_same, state
from own_data import QUICK, demand, demand_run, save, table_run
from sklearn import metrics

import cltool
from cltool import InputError

ABLE = ["finetune", "joint", "er", "derpp", "udil-plus", "ranpac", "blend"]


@pytest.mark.parametrize("method", ABLE)
@pytest.mark.slow_after(1)
def test_a_method_learns_numbers(method):
    results = demand_run(method)
    assert (results.acc, results.auc, results.target) == (None, None, "sales")
    assert results.mae == pytest.approx(np.mean(results.matrix[-1]))
    assert results.mae < results.baseline.mae / 3
    assert results.mae < results.rmse
    assert results.r2 > 0.85


def test_the_other_methods_refuse():
    stream = cltool.prepare("table", source=demand(1), target="sales").path
    for method in set(METHOD_NAMES) - set(ABLE):
        with pytest.raises(InputError, match=r"not numbers\. Choose from: udil-plus, finetune"):
            cltool.train(method, "table", stream=stream, out="run")
    for change in ({"method.coefficients": "adaptive"}, {"train.class_weights": "balanced"}):
        with pytest.raises(InputError, match="not a numeric target"):
            cltool.train("udil-plus", "table", stream=stream, out="run", settings=change)
    assert not Path("run").exists()


@pytest.mark.parametrize("scales", [(1, 30), (1e-5, 1e-5), (1e9, -1e9)])
@pytest.mark.slow_after(1)
def test_targets_may_have_any_scale_and_leave_their_first_range(scales):
    results = demand_run("finetune", {"train.steps": 400}, scales=scales)
    assert results.matrix[0][0] < 3 * abs(scales[0])
    assert results.matrix[1][1] < 6 * abs(scales[1])


def test_forgetting_is_a_rise_in_error_and_replay_lessens_it():
    plain = demand_run("finetune", out="plain", scales=(1, 2))
    (first, before), (after, _) = plain.matrix
    assert plain.forgetting == -plain.bwt == pytest.approx(after - first)
    assert (plain.next, plain.fwt) == (before, pytest.approx(plain.untrained[1] - before))
    for method, policy in [("er", "balanced"), ("derpp", "reservoir"), ("udil-plus", "balanced")]:
        results = demand_run(method, {"memory.policy": policy}, method, (1, 2))
        assert results.forgetting < plain.forgetting / 2


def test_a_paused_run_ends_as_an_unbroken_one():
    demand_run(settings=(settings := {"train.steps": 10, "train.average": 0.5, "method.herding": True}))
    for stop in (1, None):
        cltool.train(
            "udil-plus", "table", stream="run.h5", out="paused", settings=QUICK | settings, stop_after=stop
        )
    assert_same(state("run"), state("paused"))


def test_scores_on_new_data_are_those_of_scikit_learn(cli):
    demand_run()
    path = save(new := demand(2, seed=1))
    cli(f"predict run {path} --out said.csv")
    said, scored = pd.read_csv("said.csv"), cli(f"eval run {path} --json").json
    assert list(said) == ["row", "prediction"]
    for figures, predicted in [(scored, said.prediction), (scored["baseline"], [new.sales.median()] * 300)]:
        assert figures["mae"] == pytest.approx(metrics.mean_absolute_error(new.sales, predicted), 1e-4)
        assert figures["rmse"] == pytest.approx(metrics.root_mean_squared_error(new.sales, predicted), 1e-4)
        assert figures["r2"] == pytest.approx(metrics.r2_score(new.sales, predicted), abs=1e-4)
    assert "baseline MAE" in cli(f"eval run {path}").stdout


def test_gates_know_that_lower_is_better(cli):
    demand_run(settings={"train.keep_test": 1000})
    path = save(demand(3, scale=1.5))
    limits = "--at-most worst.mae=99 --at-least gain.mae=1 --at-least worst.r2=-9 --at-least gain.rmse=1"
    result = cli(f"update run {path} {limits} --dry-run --json").json
    values = {gate["name"]: gate["value"] for gate in result["gates"]}
    assert values["worst.mae"] == max(result["matrix"][-1])
    assert values["gain.mae"] == pytest.approx(result["matrix"][-2][2] - result["matrix"][-1][2])
    assert "missed" in cli(f"update run {path} --at-most new.mae=0.01", exits=3).stderr
    assert cltool.history("run").events[-1].mae == result["mae"]
    assert "MAE" in cli("history run").stdout
    assert "predicts a number" in cli("eval run --at-least acc=50 --at-least recall:a=5", exits=3).stderr
    for line in ("eval run --min-acc 50", "eval run --flatness", f"predict run {path} --proba"):
        assert "number" in cli(line, exits=2).stderr
    assert "number" in cli(f"predict run {path} --threshold a=0.5", exits=2).stderr
    table_run(out="classes")
    assert "predicts classes" in cli("eval classes --at-most mae=5", exits=3).stderr


def test_a_useless_model_is_called_so(caplog):
    demand_run("finetune", {"train.lr": 0}, scales=(1, 3))
    assert "no better than the baseline: its MAE is" in caplog.text


def test_the_rest_of_a_runs_life(cli):
    demand_run()
    new = demand(3)
    assert cltool.update("run", new, name="third").saved
    assert not cltool.update("run", new).saved
    drift = cltool.divergence("run", against=demand(7))
    assert (drift.columns[0].name, drift.estimated_acc) == ("drift", None)
    cltool.export("run", out="model.onnx", by_name=True)
    feed = {name: new[name].to_numpy(object if name == "shift" else np.float32) for name in list(new)[:3]}
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(["prediction"], feed)
    assert exported == pytest.approx(cltool.predict("run", new).prediction, 1e-4)
    assert "| new MAE |" in cli("report run").stdout
    assert "RMSE" in cltool.report("run", format="html").text
    cltool.forget("run", 1)
    assert cltool.rollback("run", to=2).mae == pytest.approx(cltool.evaluate("run").mae)


def test_a_sweep_chooses_the_least_error():
    settings = {"train.steps": 30, "stream.target": "sales"}
    swept = cltool.sweep(
        "table", ["er"], out="s", source=demand(1), grid={"train.lr": [0, 0.01]}, settings=settings
    )
    assert [row.settings for row in swept.best] == [{"train.lr": 0.01}]


def test_a_target_is_read_as_any_number_is(cli):
    clean = demand(1).round(2)
    clean.to_csv("german.csv", sep=";", decimal=",", index=False)
    streams = [
        cltool.prepare("table", source=each, target="sales") for each in (save(clean), clean, "german.csv")
    ]
    assert len({stream.domains[0].content for stream in streams}) == 1
    save(clean.assign(sales=clean.sales.mask(clean.index == 4)), "gap.csv")
    assert "Row 5" in cli("prepare table --source gap.csv --target sales", exits=2).stderr
    assert (
        cli("prepare table --source gap.csv --target sales --skip-unlabelled --json").json["rows"]["used"]
        == 299
    )
    assert "--target" in cli("prepare table --source table.csv --label sales", exits=2).stderr
    assert "--label" in cli("prepare table --source table.csv --target shift", exits=2).stderr


def test_a_target_that_starts_constant_has_no_r2_and_can_move_later():
    cltool.train(
        "finetune",
        "table",
        source=demand(1).assign(sales=0),
        out="run",
        settings=QUICK | {"stream.target": "sales"},
    )
    first = cltool.evaluate("run", at_least={"r2": 0})
    assert (first.mae, first.r2, first.gates[0].reason) == (0, None, "all test rows have the same target")
    assert cltool.update("run", demand(2), no_default_gates=True).matrix[-1][-1] < 10
