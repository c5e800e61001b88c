"""A missing or damaged checkpoint is an error, and the remedy that the error names works."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import (
    ROOT,
    assert_same,
    flip_byte,
    killed_at_each_rename,
    make_stream,
    snapshot,
    state,
    train_small,
)
from own_data import month, run_on

import cltool
from cltool import InputError
from cltool.runs.damage import Damage
from cltool.storage.run import Run


def site(name, seed=0):
    return month([seed, ord(name)], 100).assign(site=name)


def answers(run="run"):
    return cltool.predict(run, pd.concat(site(name, 1) for name in "abcd"), proba=True).to_csv()


def four_sites(method="auto", settings=None):
    """Train on two sites and update with two. Return the predictions before and after the last."""
    run_on(pd.concat([site("a"), site("b")]), domain="site", method=method, settings=settings)
    cltool.update("run", site("c"), no_default_gates=True)
    before = answers()
    cltool.update("run", site("d"), no_default_gates=True)
    return before, answers()


def remedy(command):
    with pytest.raises(InputError) as error:
        command()
    return re.search("`cltool (.*?)`", str(error.value))[1]


LOSSES = {
    "folder": lambda: shutil.rmtree("run/checkpoints/004"),
    "record": lambda: flip_byte("run/checkpoints/004/record.json"),
    "snapshot": lambda: Path("run/checkpoints/004/snapshot.json").unlink(),
}


@pytest.mark.parametrize("method", ["auto", "er"])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_last_checkpoint_is_lost(loss, method, cli):
    before, after = four_sites(method)
    LOSSES[loss]()
    others = [cltool.evaluate, cltool.history, cltool.inspect, cltool.report, cltool.ContinualClassifier.load]
    for command in (answers, lambda run: cltool.update(run, site("e")), *others):
        assert remedy(lambda command=command: command("run")) == "rollback run"
    assert "is at version 3, 'c'" in cli("rollback run").stdout
    assert (answers(), len(cltool.inspect("run").domains)) == (before, 3)
    cltool.update("run", site("d"), no_default_gates=True)
    assert answers() == after


def test_a_model_that_is_no_longer_stored_is_fitted_again():
    before, _ = four_sites(settings={"train.rollback_depth": 0})
    LOSSES["folder"]()
    assert cltool.rollback("run").undone == ["checkpoint 4"]
    assert answers() == before


def test_a_killed_repair_is_finished_by_repeating_it(monkeypatch):
    before, _ = four_sites(settings={"train.rollback_depth": 0})
    LOSSES["record"]()
    kills = 0
    for _ in killed_at_each_rename(monkeypatch, lambda: cltool.rollback("run")):
        cltool.rollback("run", to="c")
        assert answers() == before
        kills += 1
    assert kills > 3


@pytest.mark.parametrize("version", [3, 4])
def test_a_damaged_model_of_blend_costs_nothing(version, cli):
    _, after = four_sites()
    flip_byte(f"run/checkpoints/{version:03}/state.safetensors")
    cli(remedy(lambda: cltool.evaluate("run")))
    assert (cltool.evaluate("run").learned, answers()) == (4, after)


@pytest.mark.parametrize(
    ("method", "part", "settings"),
    [("auto", "expert", {}), ("auto", "stand-ins", {"train.aim": "recall:1=80"}), ("er", "stand-ins", {})],
)
def test_a_damaged_file_of_an_old_domain_costs_only_that_domain(method, part, settings, cli):
    four_sites(method, settings)
    flip_byte(f"run/checkpoints/002/{part}-2.safetensors")
    assert remedy(lambda: cltool.inspect("run")) == remedy(lambda: cltool.rollback("run")) == "forget run b"
    cli("forget run b")
    assert cltool.evaluate("run").forgotten == ["b"]
    assert cltool.update("run", site("b"), no_default_gates=True).saved


def test_sound_checkpoints_are_set_aside_only_on_request(cli):
    four_sites()
    shutil.rmtree("run/checkpoints/003")
    assert remedy(answers) == "rollback run"
    before = snapshot("run")
    line = remedy(lambda: cltool.rollback("run"))
    assert (line, snapshot("run")) == ("rollback run --to b", before)
    assert cli(f"{line} --json").json["undone"] == ["c", "d"]
    assert Path("run/undone/checkpoints/004/expert-4.safetensors").is_file()


def test_with_no_sound_checkpoint_the_run_is_trained_again():
    train_small(stream=make_stream(sizes=[40]))
    flip_byte("run/checkpoints/001/record.json")
    with pytest.raises(InputError, match="train it again with --force"):
        cltool.rollback("run")
    assert train_small(force=True).complete


@pytest.mark.parametrize("rolls_back", [False, True])
def test_train_makes_a_lost_checkpoint_of_its_stream_again(rolls_back):
    train_small(stream=make_stream())
    sound = state("run")
    shutil.rmtree("run/checkpoints/003")
    assert remedy(lambda: cltool.evaluate("run")) == "rollback run"
    if rolls_back:
        assert cltool.rollback("run").undone == ["d2"]
    train_small()
    assert_same(state("run"), sound)


def test_blend_trains_a_lost_checkpoint_again():
    stream = cltool.prepare("table", source=pd.concat(map(site, "abc")), label="y", domain="site").path
    cltool.train(stream=stream, out="run")
    sound = answers()
    shutil.rmtree("run/checkpoints/003")
    cltool.train(stream=stream, out="run")
    assert answers() == sound


def test_no_run_of_a_release_counts_as_damaged():
    runs = [Run(info.parent) for info in (ROOT / "tests/released").rglob("run.json")]
    assert len(runs) > 20
    assert not [run.path for run in runs if Damage.of(run)]


def test_train_does_not_pass_over_a_lost_update():
    stream = cltool.prepare("table", source=month(0, 100), label="y").path
    cltool.train(stream=stream, out="run")
    cltool.update("run", month(1, 100))
    shutil.rmtree("run/checkpoints/002")
    assert remedy(lambda: cltool.train(stream=stream, out="run")) == "rollback run"
