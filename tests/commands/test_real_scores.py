"""A score is measured on real rows that the model has not learned, or it is not shown."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, snapshot
from own_data import month, run_on, save

import cltool


def months(count, rows=200):
    days = pd.date_range("2025-01-01", periods=count, freq="MS")
    return [
        month(n, rows).assign(day=day + pd.to_timedelta(np.arange(rows) % 28, "D"))
        for n, day in enumerate(days)
    ]


def monthly_run(frames, out="run", **options):
    stream = cltool.prepare(
        "table", source=pd.concat(frames), label="y", time="day", every="month", out="m.h5"
    )
    return cltool.train("auto", stream=stream.path, out=out, **options)


def test_train_scores_every_domain_with_a_model_that_has_not_learned_its_test_rows():
    """The end of each month follows a rule of its own, which only a model that learned it can know."""
    frames = months(3, 500)
    for frame in frames:
        frame.loc[frame.day.dt.day > 23, ["idle", "y"]] = 9, 2
    results = monthly_run(frames)
    assert (results.measured_at, results.last_scores) == ([3, 3, 3], results.matrix[-1])
    assert max(results.matrix[-1]) < 30
    assert (cltool.predict("run", frames[0][frames[0].y == 2]).prediction == "2").mean() > 0.9
    again = cltool.evaluate("run")
    assert (again.matrix, np.trace(again.confusion)) == (results.matrix, round(3 * 104 * results.acc / 100))


def test_after_an_update_old_domains_show_their_last_real_scores(cli):
    trained = run_on(month(0), month(1))
    said = cli(f"update run {save(month(2), 'm3.csv')}").stdout
    assert re.search(rf"m1 +{trained.matrix[-1][0]:.2f} +version 2, after 'm2'", said)
    assert said.startswith("On the test rows of 'm3': ACC")
    assert "BWT" not in said
    stored = json.loads(Path("run/results.json").read_text())
    for results in (stored, cli("eval run --json").json):
        assert (results["matrix"][-1][:2], results["measured_at"]) == ([None, None], [2, 2, 3])
        assert results["last_scores"] == [*trained.matrix[-1], results["newest"]["acc"]]
        assert results["acc"] is results["forgetting"] is results["bwt"] is None
        assert "estimated" not in results


def test_a_gate_that_needs_rows_which_are_gone_is_refused_before_any_work(cli):
    run_on(month(0), month(1))
    cli("eval run --min-acc 80 --max-forgetting 10")  # train measured them, and the stream is gone
    before = snapshot("run")
    gates = ["--max-forgetting 5", "--min-acc 50", "--at-least worst.auc=50", "--at-least recall:1=50"]
    for gate in gates:
        said = cli(f"update run never-read.csv {gate}", exits=2).stderr
        assert all(word in said for word in (gate, "'m1', 'm2'", "new.", "gain.", "train.keep_test"))
    assert snapshot("run") == before
    cli(f"update run {save(month(2))} --at-least new.acc=80 --at-least gain.acc=-10")
    cli("eval run --at-least new.acc=80")
    for gate in gates:
        cli(f"eval run {gate}", exits=2)
    cli("forget run m1")
    assert "'table'" in cli("eval run --at-least new.acc=80", exits=2).stderr


def test_with_kept_test_rows_old_domains_are_measured_and_gated_also_after_forget():
    run_on(*(month(n, 150) for n in range(6)), settings={"train.keep_test": 100})
    updated = cltool.update("run", month(6, 150), max_forgetting=15, min_acc=80)
    assert (updated.saved, updated.measured_at) == (True, [7] * 7)
    cltool.forget("run", "m2")
    assert cltool.update("run", month(7, 150), max_forgetting=15).saved


def test_a_long_history_scores_its_last_versions_and_eval_fills_in_what_a_gate_needs():
    recent = monthly_run(months(6))
    assert [row[0] is not None for row in recent.matrix] == [False] * 2 + [True] * 4
    assert (recent.forgetting, recent.next_period.domains) == (None, ["2025-04", "2025-05", "2025-06"])
    whole = cltool.train("auto", stream="m.h5", out="whole", settings={"train.scoring": "all"})
    gated = cltool.evaluate("run", max_forgetting=50)
    assert (gated.passed, gated.matrix, gated.forgetting) == (True, whole.matrix, whole.forgetting)


@pytest.mark.parametrize("stop_after", [2, 4, 1])
@pytest.mark.slow_after(2)
def test_a_resumed_run_of_blend_equals_an_unbroken_one(stop_after):
    aim = {"train.aim": "recall:1=80"}
    unbroken = monthly_run(months(6), "unbroken", settings=aim)
    paused = cltool.train("auto", stream="m.h5", out="run", settings=aim, stop_after=stop_after)
    assert paused.measured_at[:stop_after] == [stop_after] * stop_after
    resumed = cltool.train("auto", stream="m.h5", out="run", settings=aim)
    assert (resumed.matrix[2:], resumed.rare_class) == (unbroken.matrix[2:], unbroken.rare_class)
    assert resumed.next_period == unbroken.next_period
    new = months(7)[-1]
    assert cltool.predict("run", new, proba=True).equals(cltool.predict("unbroken", new, proba=True))


@pytest.mark.parametrize("kept", ["2025-05", "2025-01"])
def test_a_rollback_fits_a_model_that_is_not_stored(kept):
    frames = months(7)
    monthly_run(frames[:6], settings={"train.aim": "recall:1=80"})
    learned = cltool.rollback("run", to=kept).learned
    cltool.train("auto", stream="m.h5", out="short", stop_after=learned)
    said, expected = (cltool.predict(run, frames[6], proba=True) for run in ("run", "short"))
    assert said.p_1.equals(expected.p_1)
    assert (said.prediction[frames[6].y == 1] == "1").mean() == pytest.approx(0.8, abs=0.17)
    assert list(Path("run/checkpoints", f"{learned:03}").glob("state.*"))
    assert cltool.evaluate("run", min_acc=50).measured_at[:learned] == [learned] * learned


def test_a_run_that_is_cut_by_time_leads_with_the_next_period_beside_the_baseline(cli):
    *history, april = months(4)
    monthly_run(history)
    before = cltool.evaluate("run", april.sort_values("day", kind="stable").tail(35)).acc
    first, *_ = cli(f"update run {save(april)}").stdout.splitlines()
    results = cltool.evaluate("run")
    upcoming = results.next_period
    assert first.startswith(f"Next period (3 periods, each before it was learned): ACC {results.next:.2f}")
    assert f"baseline ACC {upcoming.baseline:.2f}" in first
    assert 50 <= upcoming.baseline < 70 < upcoming.acc
    assert re.search(r"version +next ACC +baseline", cli("history run").stdout)
    assert cltool.history("run").events[-1].next == pytest.approx(before, abs=6)
    assert "| method | n | next | next baseline |" in cli("report run").stdout


def test_the_estimates_of_a_stored_run_give_way_to_its_last_real_scores(monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/0.4.0", "old"))
    stored = json.loads(Path("classes/results.json").read_text())
    assert stored["estimated"] == stored["domains"][:1]
    results = cltool.evaluate("classes")
    assert (results.matrix[-1], results.measured_at) == ([None, stored["matrix"][1][1]], [1, 2])
    assert results.last_scores[0] == stored["matrix"][0][0]
    assert cltool.history("classes").events[-1].acc is None
    assert "at version 1" in cltool.report("classes", format="html").text
