"""report --layout paper, on runs whose figures are set by hand."""

import csv
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, make_stream, train_small
from scipy import stats

import cltool
from cltool import InputError
from cltool.config.registry import METHODS
from cltool.reports.columns import NAMED
from cltool.reports.significance import sampling_error
from cltool.reports.table import find_runs, on_shared_periods, read_run
from cltool.reports.titles import METHOD_TITLES


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    train_small(stream=make_stream(folder / "stream.h5"), out=folder / "run")
    return read_run(folder / "run")


@pytest.fixture
def add(model, monkeypatch):
    """Adds a method's seeds to what `report` finds."""
    runs = []
    monkeypatch.setattr(import_module("cltool.commands.report"), "find_runs", lambda paths: runs)

    def add(method, scores, kind="rmnist", forgetting=1, settings=None, preset="p"):
        for seed, acc in enumerate(scores):
            changes = {"method": method, "seed": seed, "stream_digest": kind, "preset": preset}
            changes["stream_departures"] = {}
            values = model.info.settings | {"stream.kind": kind} | (settings or {})
            results = replace(model.results, run=f"run{len(runs)}", acc=acc, forgetting=forgetting)
            runs.append(
                replace(
                    model, info=model.info.model_copy(update=changes | {"settings": values}), results=results
                )
            )

    return add


def paper(**options):
    return cltool.report("run", layout="paper", **options)


def test_benchmarks_stand_side_by_side_with_the_best_two_marked(add):
    add("joint", [99, 99], forgetting=None)
    add("udil", [90, 92], forgetting=3)
    add("derpp", [85, 85], forgetting=2)
    add("er", [70, 70], forgetting=2.001)
    add("udil", [60, 60], "pmnist")
    assert paper().text.splitlines()[:6] == [
        "| Method | P-MNIST ACC | P-MNIST forgetting | R-MNIST ACC | R-MNIST forgetting |",
        "| --- | ---: | ---: | ---: | ---: |",
        "| ER |  |  | 70.00 ± 0.00 | **2.00 ± 0.00** |",
        "| DER++ |  |  | <ins>85.00 ± 0.00</ins> | **2.00 ± 0.00** |",
        "| UDIL | 60.00 ± 0.00 | 1.00 ± 0.00 | **91.00 ± 1.41** | <ins>3.00 ± 0.00</ins> |",
        "| Joint |  |  | 99.00 ± 0.00 | n/a |",
    ]
    latex = paper(format="latex", columns=["ACC"]).text
    assert r" & \multicolumn{1}{c}{P-MNIST} & \multicolumn{1}{c}{R-MNIST} \\" in latex
    assert r"DER++ &  & \underline{$85.00 \pm 0.00$} \\" in latex
    assert r"$\mathbf{91.00 \pm 1.41}$" in latex
    er, *_ = csv.DictReader(paper(format="csv").text.splitlines())
    assert (er["R-MNIST forgetting_mean"], er["P-MNIST acc_mean"]) == ("2.001", "")


def test_the_test_by_hand_and_with_too_few_seeds(add, model):
    add("er", [50, 60, 70], "cub")
    add("udil", [70, 90, 110, 0], "cub")
    add("si", [50, 60, 70], "cub")
    add("lwf", [90, 90], "cub")
    report = paper(against="ER")
    tests = {test.method: (test.pairs, test.difference, test.p) for test in report.comparisons}
    # The differences 20, 30 and 40 have a variance of 100. All runs have the test set's scores of `model`.
    of_seeds = 100 / 3
    total = of_seeds + 2 * sampling_error(model, "acc") ** 2
    p = 2 * stats.t.sf(30 / total**0.5, df=2 * (total / of_seeds) ** 2)
    assert tests == {"UDIL": (3, 30, pytest.approx(p)), "SI": (3, 0, 1), "LwF": (2, 35, None)}
    assert "| 2 | too few seeds |" in report.text
    assert f"| 4 | {p:.3f} |" in report.text


def test_a_gap_of_a_test_sample_or_two_is_not_significant_however_steady_it_is_over_seeds(add):
    one_sample = 100 / 90
    ahead = [60 + count * one_sample for count in (1, 2) * 3]
    add("ncm", [60] * 6, "cub")
    add("ranpac", ahead, "cub")
    assert stats.ttest_rel(ahead, [60] * 6).pvalue < 0.01
    (test,) = paper(against="ncm").comparisons
    assert test.p > 0.7


def test_the_sampling_error_is_binomial_and_does_not_shrink_over_domains_that_share_their_images(model):
    errors = [100 * (acc / 100 * (1 - acc / 100) / 30) ** 0.5 for acc in model.results.matrix[-1]]
    of_mean = sum(error**2 for error in errors) ** 0.5 / 3
    assert sampling_error(model, "acc") == pytest.approx(of_mean, rel=0.1)
    assert sampling_error(model, "pooled_acc") == pytest.approx(of_mean, rel=0.1)
    rotated = replace(model, info=model.info.changed(settings={"stream.kind": "rmnist"}))
    assert sampling_error(rotated, "acc") == pytest.approx(3**0.5 * sampling_error(model, "acc"))
    assert sampling_error(rotated, "domain:d0") == sampling_error(model, "domain:d0")


def test_every_score_has_a_sampling_error_and_no_cost_has_one(model):
    keys = [*NAMED, "domain:d1", "acc_2_3", "worst.acc", "recall:a"]
    exact = {key for key in keys if model.value(key) is not None and not sampling_error(model, key)}
    assert exact == {
        "train_seconds",
        "state_bytes",
        "parameters",
        "trainable_parameters",
        "flops",
        "test_rows",
    }


@pytest.mark.parametrize("preset", ["pmnist-tiny", "rmnist-tiny"])
def test_prepared_digits_share_their_test_set_under_a_preset_that_names_no_benchmark(preset):
    cltool.prepare(preset=preset, out="digits.h5", max_train=50, max_test=50)
    cltool.train("er", "table", stream="digits.h5", out="run", settings=SMALL)
    run = read_run(Path("run"))
    named = replace(run, info=run.info.changed(settings={"stream.kind": "pmnist"}))
    assert sampling_error(run, "acc") == sampling_error(named, "acc")


def test_spans_follow_the_other_columns_in_every_layout(add):
    add("er", [50])
    assert "| R-MNIST ACC | R-MNIST forgetting | R-MNIST ACC 1-2 |" in paper(spans=[(1, 2)]).text
    both = {"columns": ["bwt"], "spans": [(1, 2)]}
    assert "| R-MNIST BWT | R-MNIST ACC 1-2 |" in paper(**both).text
    assert "| BWT | ACC 1-2 |" in cltool.report("run", **both).text
    assert "bwt_sd,acc_1_2_mean" in cltool.report("run", format="csv", **both).text


def noisy_table(rows):
    random = np.random.default_rng(0)
    level = random.normal(size=rows)
    return pd.DataFrame({"level": level, "high": level + random.normal(size=rows) > 0})


def test_next_period_scores_are_compared_on_the_same_periods(caplog):
    table = noisy_table(700).assign(time=pd.date_range("2020-01-01", "2020-07-31", periods=700).date)
    cltool.prepare("table", source=table, label="high", time="time", every="month", out="months.h5")
    every, recent = (
        cltool.train("er", stream="months.h5", out=f"run/{rule}", settings=SMALL | {"train.scoring": rule})
        for rule in ("all", "recent")
    )
    assert every.next != recent.next
    first, second = (row.figures for row in paper().rows)
    assert first["next"].mean == second["next"].mean == pytest.approx(recent.next)
    assert first["next_baseline"] == second["next_baseline"]
    assert "train.scoring=all" in caplog.text
    restricted, own = on_shared_periods(find_runs([Path("run")]))
    assert sampling_error(restricted, "next") == sampling_error(own, "next")
    assert cltool.report("run/all").rows[0].figures["next"].mean == every.next


def test_runs_that_were_updated_with_other_settings_are_not_averaged():
    table = noisy_table(400)
    cltool.prepare("table", source=table[:200], label="high", out="old.h5")
    for seed, rate in enumerate([0.1, 0.001]):
        cltool.train("er", stream="old.h5", out=f"run/{seed}", seed=seed, settings=SMALL)
        cltool.update(
            f"run/{seed}", table[200:], name="new", settings={"train.lr": rate}, no_default_gates=True
        )
    assert [row.settings for row in cltool.report("run").rows] == [{"train.lr": 0.1}, {"train.lr": 0.001}]


def heading_of(run):
    return cltool.report(run, layout="paper", format="csv").text.split(",")[1].removesuffix(" n")


def test_a_users_data_is_headed_by_its_own_name_and_not_by_the_presets():
    table = pd.DataFrame({"kg": [1, 2, 8, 9] * 30, "heavy": ["no", "no", "yes", "yes"] * 30})
    table.to_csv("table.csv", index=False)
    cltool.prepare("table", source="table.csv", label="heavy", out="parcels.h5")
    cltool.train("er", "table", stream="parcels.h5", out="prepared", settings=SMALL)
    cltool.train("er", "table", source=table, out="direct", settings=SMALL | {"stream.label": "heavy"})
    assert [heading_of("prepared"), heading_of("direct")] == ["parcels", "Own data (heavy)"]


def test_a_benchmark_is_headed_by_its_kind_and_marked_where_it_departs_from_the_preset():
    cltool.prepare("hdballs", domains=3, out="three.h5")
    cltool.prepare("hdballs", domains=2, out="two.h5")
    for name in ("three", "two"):
        cltool.train("er", "hdballs-tiny", stream=f"{name}.h5", out=name, settings=SMALL)
    train_small(stream="two.h5", out="other")
    assert list(map(heading_of, ["three", "two", "other"])) == ["HD-Balls", *["HD-Balls (modified)"] * 2]
    assert "preset hdballs-tiny in stream.domains." in cltool.report("two").text


def test_the_pooled_accuracy_is_shown_by_default_only_where_it_differs(add, model):
    add("er", [model.results.acc])
    assert "pooled" not in cltool.report("run").text
    assert f"{model.results.pooled_acc:.2f}" in paper(columns=["pooled ACC"]).text
    add("si", [model.results.acc + 1])
    assert "| ACC | pooled ACC |" in cltool.report("run").text


def test_variants_are_told_apart_and_names_stay_text(add):
    add("ewc", [50])
    add("ewc", [60], settings={"model.learners": 5})
    add("ewc", [61], settings={"model.learners": 5, "model.gates": False})
    add("pnc", [50], "=a|b_c")
    names = [line["method"] for line in csv.DictReader(paper(format="csv", against="ewc").text.splitlines())]
    assert names == ["EWC", "EWC + CoSCL (model.gates=false)", "EWC + CoSCL (model.gates=true)", "P&C"]
    assert r"=a\|b\_c ACC" in paper().text
    assert "'=a|b_c n" in paper(format="csv").text
    assert r"P\&C" in paper(format="latex").text


def test_every_method_has_its_papers_name():
    assert set(METHOD_TITLES) == set(METHODS.names)


def test_bad_requests(add):
    add("er", [50], settings={"train.lr": 1})
    add("er", [50])
    for options, message in [
        ({"against": "er"}, "could be any"),
        ({"against": "si"}, "si"),
        ({"columns": ["forgeting"]}, "forgetting"),
    ]:
        with pytest.raises(InputError, match=message):
            paper(**options)
    with pytest.raises(InputError, match="--layout paper"):
        cltool.report("run", against="er")
