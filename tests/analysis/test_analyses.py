"""CoSCL's analyses, and the commands that take a task."""

from math import log, sqrt
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import COSCL, PICTURES, make_stream, make_tasks, read_part, snapshot, train_small
from PIL import Image

import cltool
from cltool import InputError
from cltool.analysis.complexity import Complexity
from cltool.analysis.flatness import flatness, worst_nearby
from cltool.analysis.networks import network_of
from cltool.evaluation.metrics import Transfer
from cltool.runs.eval_data import open_eval_data
from cltool.runs.loaded_run import LoadedRun


def worst(risk, radius, steps=10):
    torch.manual_seed(0)
    weights = [torch.zeros(size, requires_grad=True) for size in (1, 2)]

    def measure():
        (value := risk(torch.cat(weights))).backward()
        return value.detach()

    result = worst_nearby(weights, measure, radius, steps).tolist()
    assert not torch.cat(weights).any()
    return result


def test_the_robust_risk_where_it_is_known():
    def linear(theta):
        return 1 + theta @ torch.tensor([2.0, -3, 6])

    assert worst(linear, 0) == [1, 1]
    assert worst(linear, 0.5) == pytest.approx([1, 1 + 0.5 * 7])
    assert worst(lambda theta: theta.square() @ torch.tensor([1.0, 9, 2]) / 2, 2, 40) == pytest.approx(
        [0, 18], rel=1e-3
    )


def test_the_complexity_terms_by_hand():
    five = Complexity(dimension=10, learner_dimension=2, learners=5, delta=0.05)
    names = ["proposition_1", "proposition_2", "proposition_3", "lemma_5", "lemma_7"]
    values = [getattr(five, name)(1000) for name in names]
    assert values == pytest.approx([0.22147, 0.44605, 0.35617, 1.12923, 0.40497], abs=1e-5)
    assert five.theorem_3_4(1000) == pytest.approx(sqrt(80 * (1 + log(200)) + 8 * log(40)))
    assert [getattr(five, name)(1) for name in [*names, "theorem_3_4"]] == [None] * 6
    one = Complexity(10, 10, 1, 0.05)
    assert one.proposition_3(1000) == one.proposition_2(1000)
    assert one.lemma_7(1000) == pytest.approx(one.lemma_5(1000) / sqrt(2))


def test_forward_transfer_over_scratch_by_hand():
    assert Transfer([[70, 50, 50], [90, 80, 50], [60, 70, 85]]).over_scratch([0, 70, 89]) == 3
    assert Transfer([[70]]).over_scratch([70]) is None


def test_eval_adds_what_is_asked_and_only_reads_the_run(cli):
    make_tasks()
    trained = train_small("ewc", COSCL)
    before, plain = snapshot("run"), cli("eval run --json").json
    assert [plain[key] for key in ("expertise", "flatness", "bounds", "scratch")] == [None] * 4
    line = "eval run --expertise --flatness --radius 1 --radius 0 --scratch --vc-dimension 21"
    found = cli(f"{line} --json").json
    assert (found["matrix"], snapshot("run")) == (plain["matrix"], before)
    assert np.shape(found["expertise"]["accuracy"]) == (5, 3)
    assert np.sum(found["expertise"]["relative"], axis=0) == pytest.approx(0, abs=1e-9)
    still, moved = found["flatness"]
    assert still["loss"] == still["robust_loss"] == moved["loss"] < moved["robust_loss"]
    assert found["scratch"]["accuracy"][0] == trained.matrix[0][0]
    # The old tasks have 40 samples, and the last one 20.
    assert [bound["status"] for bound in found["bounds"][:6]] == ["vacuous"] * 3 + ["undefined"] * 3
    assert "FWT over scratch" in cli(line).stdout


def test_the_expertise_of_a_method_with_its_own_classifier_is_that_classifiers_accuracy():
    trained = train_small("mixture", stream=make_stream())
    (accuracy,) = cltool.evaluate("run", expertise=True).expertise.accuracy
    assert accuracy == pytest.approx(trained.matrix[-1])


@pytest.mark.parametrize("option", ["--flatness", "--vc-dimension 2"])
def test_a_model_without_weights_has_no_flatness(option, cli):
    train_small("mixture", stream=make_stream())
    assert "mixture predicts without any" in cli(f"eval run {option}", exits=2).stderr


def test_flatness_leaves_a_backbone_frozen_for_learning_from_scratch(small_backbone):
    make_stream(sizes=[8], inputs=PICTURES)
    train_small("finetune", small_backbone | {"model.adapter": "lora", "train.steps": 1})
    loaded = LoadedRun.open("run")
    with open_eval_data(loaded) as eval_data:
        flatness(loaded, eval_data, [0], radius=0.1)
    assert {weight.requires_grad for weight in network_of(loaded).trained.fixed.values()} == {False}


def test_theorem_3_4_takes_the_runs_coefficients_and_the_memory_that_it_replayed():
    make_stream(sizes=[400, 400])
    (row,) = train_small("udil").coefficients
    *_, bound = cltool.evaluate("run", vc_dimension=2, radius=[0]).bounds
    (beta,) = row["beta"]
    spread = (1 + beta) ** 2 / 400 + (1 - beta) ** 2 / 20
    assert bound.terms["complexity"] == pytest.approx(
        Complexity(2, 2, 1, 0.05).theorem_3_4(420) * sqrt(spread) / 2
    )
    assert bound.terms["previous model's error"] == pytest.approx(
        (row["alpha"][0] + beta) * (1 - cltool.evaluate("run").matrix[0][0] / 100) / 2
    )
    assert bound.measured < bound.total == pytest.approx(sum(bound.terms.values()))


@pytest.mark.parametrize(
    ("method", "settings", "own", "beta"),
    [
        ("er", {}, "er", 0),
        ("bic", {}, "bic", 2 / 5),
        ("agem", {}, "lwf", 1),
        ("er", {"memory.size": 0}, "lwf", 1),
    ],
)
@pytest.mark.slow_after(1)
def test_a_run_without_coefficients_takes_its_methods_row_of_the_table(method, settings, own, beta):
    make_stream(sizes=[400] * 3)
    train_small(method, settings)
    found = cltool.evaluate("run", vc_dimension=2, radius=[0])
    first, *others = found.bound_by_coefficients
    stored = settings.get("memory.size", 20)
    spread = (1 + 2 * beta) ** 2 / 400 + 2 * (1 - beta) ** 2 / 10
    assert (first.name, first.terms) == (own, found.bounds[-1].terms)
    assert first.terms["complexity"] == pytest.approx(
        Complexity(2, 2, 1, 0.05).theorem_3_4(400 + stored) * sqrt(spread) / 3
    )
    assert [each.status for each in others].count("undefined") == (0 if stored else 6)


def test_no_choice_of_coefficients_has_a_lower_bound_than_the_best(cli):
    make_stream(sizes=[400] * 3)
    train_small("udil")
    line = "eval run --vc-dimension 1 --radius 0"
    totals = {each["name"]: each["total"] for each in cli(f"{line} --json").json["bound_by_coefficients"]}
    assert list(totals) == ["learned", "best", "lwf", "er", "derpp", "icarl", "clser", "esmer", "bic"]
    assert totals.pop("best") < min(totals.values())
    assert "Corollary 3.4.1" in cli(line).stdout


def test_a_bound_can_be_informative():
    make_stream(sizes=[5000, 5000])
    train_small("finetune", {"train.steps": 300, "train.lr": 0.02})
    *_, bound = cltool.evaluate("run", vc_dimension=1, radius=[0]).bounds
    assert (bound.status, bound.measured <= bound.total < 1) == ("informative", True)


def test_discrimination_is_followed_as_domains_accumulate(cli):
    make_stream(sizes=[200] * 3)
    train_small()
    result = cltool.divergence("run", over_time=True)
    assert [stage.learned for stage in result.over_time] == [2, 3]
    assert result.over_time[-1].loss == pytest.approx(
        np.mean([row.loss for row in result.one_against_rest]), abs=0.03
    )
    assert "as domains accumulate" in cli("divergence run --over-time").stdout


def test_the_report_draws_them():
    make_tasks()
    train_small("ewc", COSCL)
    page = cltool.report("run", format="html", vc_dimension=5).text
    for title in ("telling a domain", "Each learner", "worst training loss", "Terms of the bounds"):
        assert title in page
    Path("stream.h5").unlink()
    assert "The analyses cannot be drawn" in cltool.report("run", format="html", analyses=True).text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval run --vc-dimension 0", "at least 1"),
        ("eval run --vc-dimension 5", "two domains"),
        ("eval run --learner-vc-dimension 5", "Add --vc-dimension"),
        ("eval run --flatness --radius nan", "--radius"),
        ("eval run --delta 1", "--delta"),
        ("divergence stream.h5 --over-time", "checkpoints of a run"),
        ("report run --analyses", "--format html"),
        ("export run --out m.onnx --task 1", "takes no --task"),
    ],
)
def test_bad_requests_are_named(line, message, cli):
    make_stream(sizes=[40])
    train_small()
    assert message in cli(line, exits=2).stderr


def test_predict_and_export_need_the_task_and_agree_with_eval():
    make_tasks()
    trained = train_small("er", COSCL)
    x, y = read_part("stream.h5", 1, "test")
    Path("images").mkdir()
    for number, pixels in enumerate(x):
        Image.fromarray(pixels).save(f"images/{number}.png")
    with pytest.raises(InputError, match="Choose one with --task"):
        cltool.predict("run", "images")
    rows = cltool.predict("run", "images", task="task1").predictions
    names = np.array([row["prediction"] for row in rows])
    assert 100 * np.mean(names == np.array(list("abcdefghi"))[y]) == pytest.approx(trained.matrix[-1][1])
    cltool.export("run", out="model.onnx", task="2")
    said, confidence, _ = onnxruntime.InferenceSession("model.onnx").run(None, {"inputs": x})
    assert said.tolist() == names.tolist()
    assert confidence == pytest.approx([row["confidence"] for row in rows], abs=1e-4)
