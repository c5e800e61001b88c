"""report --layout paper, on runs whose figures are set by hand."""

import csv
from dataclasses import replace
from importlib import import_module

import pytest
from helpers import make_stream, train_small

import cltool
from cltool import InputError
from cltool.config.registry import METHODS
from cltool.reports.paper import METHOD_TITLES
from cltool.reports.table import read_run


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


def test_the_paired_test_by_hand_and_with_too_few_seeds(add):
    add("er", [50, 60, 70])
    add("udil", [51, 62, 73, 0])
    add("si", [50, 60, 70])
    add("lwf", [90, 90])
    report = paper(against="ER")
    tests = {test.method: (test.pairs, test.difference, test.p) for test in report.comparisons}
    t = 2 * 3**0.5
    assert tests == {
        "UDIL": (3, 2, pytest.approx(1 - t / (2 + t**2) ** 0.5)),
        "SI": (3, 0, 1),
        "LwF": (2, 35, None),
    }
    assert "| 2 | too few seeds |" in report.text
    assert "| 4 | 0.074 |" in report.text


def test_variants_are_told_apart_and_names_stay_text(add):
    add("ewc", [50])
    add("ewc", [60], settings={"model.learners": 5})
    add("ewc", [61], settings={"model.learners": 5, "model.gates": False})
    add("pnc", [50], "mine", preset="=a|b_c")
    names = [line["method"] for line in csv.DictReader(paper(format="csv", against="ewc").text.splitlines())]
    assert names == ["EWC", "EWC + CoSCL (model.gates=true)", "EWC + CoSCL (model.gates=false)", "P&C"]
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
