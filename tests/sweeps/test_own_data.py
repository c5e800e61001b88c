"""Sweeps on a user's own table or images."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from own_data import paint, readings, save, stored_bytes, visits

import cltool
from cltool.config.presets import load_preset
from cltool.config.registry import find_method
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.request import Request
from cltool.storage.run import Run
from cltool.sweeps.streams import Streams

SITES = "--source table.csv --set stream.label=state --set stream.domain=site"


@pytest.fixture(autouse=True)
def table(sandbox):
    save(pd.concat(readings(site).assign(site=site) for site in (1, 2)))


def test_all_methods_learn_the_same_rows_and_no_copy_of_them_is_left(cli):
    line = f"sweep {SITES} --methods auto,er --ablate train.steps=2,3 --orders 1 --out out --json"
    trials = cli(line).json["trials"]
    assert [(trial["method"], trial["grid"]) for trial in trials] == [
        ("blend", {}),
        ("er", {"train.steps": "2"}),
        ("er", {"train.steps": "3"}),
    ]
    for trial in trials:
        loaded = LoadedRun.open(trial["run"])
        assert all(loaded.learner.training_rows(domain) == domain.train for domain in loaded.manifest.domains)
        assert not any(record.learned_held_out for record in loaded.run.records)
    assert not list(Path("home").rglob("*.h5"))
    assert {trial["status"] for trial in cli(line).json["trials"]} == {"found"}


def test_another_order_still_counts_people_and_copies_no_stream():
    table = visits(40).drop(columns=["born", "salary", "area"])
    table["town"] = np.where(table.email.isin(table.email.unique()[:2]), "Hamlet", "City")
    table["site"] = np.arange(len(table)) % 2
    cltool.prepare("table", source=table, label="y", domain="site", group="email", out="s.h5")
    trials = cltool.sweep(None, ["blend"], stream="s.h5", orders=2, out="out").trials
    assert sorted(Run(trial.run).manifest.names for trial in trials) == [["0", "1"], ["1", "0"]]
    assert {Run(trial.run).info.stream_path.name for trial in trials} == {"s.h5"}
    assert b"City" in stored_bytes("out")
    assert b"Hamlet" not in stored_bytes("out")


def test_a_run_of_train_in_the_same_folder_lends_a_sweep_no_settings(cli):
    cli(f"train er {SITES} --set train.steps=2")
    (trial,) = cli(f"sweep {SITES} --methods er --set train.steps=2 --out runs --json").json["trials"]
    assert trial["status"] == "trained"
    assert Run(trial["run"]).info.settings["train.calibration"] == 0


def test_a_sweep_that_ends_leaves_the_stream_of_another_on_the_same_source():
    settings = {"stream.label": "state", "train.steps": 2}
    with Streams(None, "table.csv", Path("out").resolve(), "another") as streams:
        path = streams.of(
            Request.of(load_preset("table"), find_method("er"), settings, with_stream=True)
        ).path
        cltool.sweep(None, ["er"], out="out", source="table.csv", settings=settings)
        assert list(Path("home/streams").resolve().iterdir()) == [path]
    assert not path.exists()


def test_no_features_of_a_source_are_left(small_backbone):
    for seed, domain in enumerate(["indoors", "outdoors"]):
        paint(f"photos/{domain}", seed=seed)
    result = cltool.sweep(
        None, ["ncm"], out="out", source="photos", orders=2, settings=small_backbone | {"stream.size": 32}
    )
    assert [row.n for row in result.rows] == [2]
    assert not [file for file in Path("home").rglob("*") if file.suffix in (".h5", ".npz")]


def test_finishing_an_interrupted_sweep_deletes_the_features_of_its_earlier_trials(
    small_backbone, monkeypatch
):
    def sweep(*sizes):
        cltool.sweep(
            None, ["ncm"], out="out", source="photos", settings=small_backbone, ablate={"stream.size": sizes}
        )

    paint("photos/indoors")
    with monkeypatch.context() as interrupted:
        interrupted.setattr(Streams, "delete_features", lambda *_: None)
        sweep(32)
    assert list(Path("home").rglob("*.npz"))
    sweep(32, 40)
    assert not list(Path("home").rglob("*.npz"))


def test_on_a_rare_class_auc_chooses_and_leads_and_the_warnings_show(cli):
    random = np.random.default_rng(0)
    level = random.normal(size=3000)
    state = np.where(random.random(3000) < 0.1 * (level > 0.3), "yes", "no")
    noise = {f"noise{number}": random.normal(size=3000) for number in range(3)}
    save(pd.DataFrame({"level": level, **noise, "state": state, "site": np.arange(3000) % 2}))
    line = f"sweep {SITES} --methods er --set train.steps=40 --grid train.lr=0,0.01 --out out"
    result = cli(f"{line} --json")
    assert result.json["selected_by"] == "validation_auc"
    scores = [row["figures"]["validation_auc"]["mean"] for row in result.json["rows"]]
    assert result.json["best"][0]["figures"]["validation_auc"]["mean"] == max(scores) > min(scores)
    assert "The model finds no test row of 'yes'" in result.stderr
    assert "| n | AUC | precision of yes | recall of yes | ACC |" in cli("report out").stdout
    assert (
        "| Own data (state) AUC | Own data (state) precision of yes | Own data (state) recall of yes |"
        in cli("report out --layout paper").stdout
    )


def test_blend_alone_needs_no_torch():
    code = """
import sys, cltool
cltool.sweep(out="out", source="table.csv", settings={"stream.label": "state"})
cltool.report("out", format="html")
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert [Run(path).info.method for path in Path("out").iterdir()] == ["blend"]
