from pathlib import Path

import pandas as pd
import pytest
from helpers import ON_DOMAINS, assert_same, cases, flip_byte, make_stream, snapshot, state, train_small
from own_data import QUICK, readings, save, table_run

import cltool
from cltool import InputError

INCREMENTAL = cases([name for name in ON_DOMAINS if name != "joint"], ("udil-plus", "derpp", "ranpac"))
SHORT = {"train.steps": 5, "train.average": 0.9, "train.keep_test": 1000}
KEPT = {"train.keep_test": 1000}


@pytest.mark.parametrize("method", INCREMENTAL)
@pytest.mark.slow_after(1)
def test_an_update_with_the_old_data_gone_equals_training_on_the_longer_stream(method):
    whole = table_run(method, (1, 2, 3), SHORT, out="whole")
    table_run(method, (1, 2), SHORT)
    for name in ("run.h5", "whole.h5", "sites.csv"):
        Path(name).unlink()
    Path("run").rename("moved")
    updated = cltool.update(
        "moved", save(readings(3).iloc[:, ::-1].assign(note="other")), no_default_gates=True
    )
    assert_same(state("moved"), state("whole"))
    assert (updated.matrix[1:], updated.fwt, updated.complete) == (whole.matrix[1:], whole.fwt, True)
    assert cltool.evaluate("moved", device="cpu").matrix == whole.matrix


@pytest.mark.parametrize("method", INCREMENTAL)
@pytest.mark.slow_after(1)
def test_a_new_class_and_category_can_be_predicted(method):
    pliable = {
        "lwf.strength": 0.01,
        "oewc.strength": 1,
        "clser.stable_decay": 0.5,
        "clser.plastic_decay": 0.5,
    }
    table_run(method, settings={"train.average": 0.5, "methods": pliable})
    frame = readings(3, classes=("high", "low", "burst"))
    frame.loc[frame.state == "burst", "shift"] = "weekend"
    assert cltool.update("run", save(frame), device="cpu").new_classes == ["burst"]
    cltool.update("run", save(frame.assign(drift=frame.drift + 0.001)), device="cpu")
    counts = cltool.predict("run", "table.csv").counts
    assert list(counts) == ["high", "low", "burst"]
    assert counts["burst"] > 0 or method == "bic"  # whose old model outvotes a label


def test_a_missed_gate_changes_nothing_but_the_history(cli):
    table_run("finetune", settings=KEPT)
    before = snapshot("run")
    save(readings(2, classes=("low", "high"), seed=1))
    missed = cli("update run table.csv --max-forgetting 5 --json", exits=3).json
    assert (missed["saved"], missed["forgetting"] > 5) == (False, True)
    assert "The run is unchanged" in cli("update run table.csv --min-acc 99", exits=3).stdout
    assert {path.name for path, _ in snapshot("run").items() ^ before.items()} == {"history.json"}
    assert cli("update run table.csv --min-acc 10 --no-default-gates --name flipped --json").json[
        "domains"
    ] == [
        "1",
        "2",
        "flipped",
    ]
    assert all(
        snapshot("run")[path] == data
        for path, data in before.items()
        if path.name not in ("results.json", "history.json")
    )


def test_the_same_data_is_noticed_in_any_order_and_a_name_is_not_reused(cli):
    table_run()
    save(readings(3))
    cli("update run table.csv")
    before = snapshot("run")
    for site in (3, 1):
        save(readings(site)[::-1], "again.csv")
        assert "already" in cli("update run again.csv").stderr
    assert snapshot("run") == before
    save(readings(4))
    assert "--name" in cli("update run table.csv --name table", exits=2).stderr
    assert cli("update run table.csv --json").json["domain"] == "table (2)"


def test_a_missing_column_is_named(cli):
    table_run()
    before = snapshot("run")
    for column in ("drift", "state"):
        save(readings(3).drop(columns=column))
        assert f"no column '{column}'" in cli("update run table.csv", exits=2).stderr
    assert snapshot("run") == before


def test_forgetting_compares_like_with_like_when_only_a_sample_is_kept():
    frozen = {"train.keep_test": 7, "train.lr": 0}
    trained = table_run("finetune", settings=frozen)
    for site in (3, 4):
        updated = cltool.update("run", save(readings(site)), device="cpu")
    assert updated.matrix[0][:2] != trained.matrix[0]
    assert cltool.evaluate("run", device="cpu").matrix == [updated.matrix[-1]] * 4
    assert [row[:2] for row in updated.matrix] == [updated.matrix[-1][:2]] * 4
    assert updated.forgetting == 0


def test_a_file_of_several_sites_is_cut_as_the_stream_was_and_saved_whole_or_not_at_all(cli):
    table_run()
    good, flipped = readings(3).assign(site=3), readings(4, classes=("low", "high")).assign(site=4)
    save(pd.concat([good, flipped]))
    assert cli("update run table.csv --json", exits=3).json["domain"] == "4"
    assert cltool.history("run").domains == ["1", "2"]
    save(pd.concat([good, readings(4).assign(site=4)]))
    assert cli("update run table.csv --json").json["new_domains"] == ["3", "4"]


def test_a_setting_changes_from_an_update_on(cli):
    table_run()
    save(readings(3))
    for key in ("model.width=7", "train.class_weights=balanced", "stream.label=shift", "train.average=0.9"):
        assert (
            f"{key.partition('=')[0]} cannot change"
            in cli(f"update run table.csv --set {key}", exits=2).stderr
        )
    assert cli("update run table.csv --set train.epochs=1 --json").json["steps"] == 120 + 4
    assert cltool.update("run", readings(4)).steps == 120 + 8
    cltool.rollback("run", to="2")
    assert cltool.update("run", readings(4)).steps == 180


def test_an_updated_run_serves_the_other_commands(cli):
    for out in ("run", "same"):
        table_run(out=out)
    updated = cltool.update("run", save(readings(3)), device="cpu")
    assert cltool.train("er", "table", stream="run.h5", out="run", settings=QUICK).matrix == updated.matrix
    assert [row.n for row in cltool.report(["run", "same"]).rows] == [1, 1]
    Path("run.h5").unlink()
    assert "<li>table</li>" in cltool.report("run", format="html").text
    assert cltool.divergence("run").domains == ["1", "2", "table"]
    flip_byte("run/checkpoints/001/stand-ins-1.safetensors")
    assert "stand-ins-1.safetensors is missing or damaged" in cli("eval run", exits=2).stderr


def test_runs_that_cannot_be_updated():
    data = save(readings(3))
    table_run("joint", out="joint")
    cltool.train("er", "table", stream="joint.h5", out="short", settings=QUICK, stop_after=1)
    train_small(stream=make_stream(), out="benchmark")
    causes = {
        "joint": "all domains at once",
        "short": "1 of its 2",
        "benchmark": "benchmark",
        "none": "not a run",
    }
    for run, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            cltool.update(run, data)
    assert not Path("none").exists()


def test_a_remembered_decimal_mark_is_not_forced_on_another_kind_of_file(cli):
    readings(1).to_csv("german.csv", sep=";", decimal=",", index=False)
    cli("prepare table --source german.csv --label state --out german.h5")
    cltool.train("er", "table", stream="german.h5", out="run", settings=QUICK)
    Path("one.csv").write_text("level\tdrift\tshift\n1,234\t100\tday\n")
    assert ",high," in cli("predict run one.csv").stdout
    Path("one.csv").write_text("level,drift,shift\n1.234,100,day\n")
    assert "--decimal" in cli("predict run one.csv", exits=2).stderr
