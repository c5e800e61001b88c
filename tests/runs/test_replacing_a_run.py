"""A command that is killed while it replaces a run leaves the old run or the new one."""

import shutil
import signal
from functools import partial
from itertools import count
from pathlib import Path

import pytest
import torch
from faults import run_with, signal_at
from helpers import killed_at_each_rename
from own_data import month, readings, run_on, table_stream

import cltool

PLUGIN = """
import torch
from cltool.plugin import register_model

@register_model("tiny")
def tiny():
    return torch.nn.Linear(2, 2)
"""


def answers(run="run"):
    return cltool.predict(run, month(99, 20), proba=True).to_json()


@pytest.mark.parametrize("stride", [11, 1])
@pytest.mark.slow_after(1)
def test_merge_killed_at_any_change_to_the_files(stride):
    run_on(month(1, 60), out="one")
    run_on(month(2, 60), out="other")
    run_on(month(3, 60), month(4, 60), out="old")
    cltool.update("old", month(5, 60), no_default_gates=True)
    cltool.merge(["one", "other"], out="new")
    old = answers("old")
    seen = set()
    for point in count(0, stride):
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("old", "run")
        code, _ = run_with(partial(signal_at, point, signal.SIGKILL), "merge one other --out run --force")
        found = answers()
        seen.add(found)
        assert cltool.update("run", month(6, 60), no_default_gates=True).learned == (4 if found == old else 3)
        assert found == old or answers("run/replaced-1") == old
        if code == 0:
            break
    assert seen == {old, answers("new")}


@pytest.mark.parametrize("has_old_run", [True, False])
def test_an_estimators_save(has_old_run, monkeypatch):
    def outcome():
        return answers() if Path("run", "run.json").exists() or any(Path("run").glob("pending*")) else None

    Path("run").mkdir()
    if has_old_run:
        run_on(month(1, 60), month(2, 60), month(3, 60))
    old = outcome()
    table = month(4, 60)
    estimator = cltool.ContinualClassifier().fit(table.drop(columns="y"), table.y)
    seen = {outcome() for _ in killed_at_each_rename(monkeypatch, lambda: estimator.save("run", force=True))}
    assert seen == {old, answers()}


def test_adopt(monkeypatch):
    def adopt(method, **options):
        flags = {"model": "tiny", "plugin": "tiny.py", "classes": ["high", "low"], "device": "cpu"}
        return cltool.adopt(method, stream=stream, out="run", weights="tiny.pt", **flags, **options)

    Path("tiny.py").write_text(PLUGIN)
    torch.save(torch.nn.Linear(2, 2).state_dict(), "tiny.pt")
    stream = cltool.prepare("table", source=readings(1).drop(columns="shift"), label="state").path
    adopt("finetune")
    kills = killed_at_each_rename(monkeypatch, lambda: adopt("er", force=True))
    assert {cltool.evaluate("run", plugin="tiny.py").method for _ in kills} == {"finetune", "er"}


def test_train_never_leaves_a_part_of_the_old_run(monkeypatch):
    def train(**options):
        return cltool.train(stream="sites.h5", out="run", **options)

    table_stream(rows=40)
    train()
    cltool.update("run", readings(3, rows=40), no_default_gates=True)
    places = set()
    for _ in killed_at_each_rename(monkeypatch, lambda: train(force=True, stop_after=1)):
        train()
        place = "run/replaced-1" if Path("run/replaced-1").exists() else "run"
        assert cltool.evaluate(place).learned == 3
        places.add(place)
    assert places == {"run", "run/replaced-1"}
