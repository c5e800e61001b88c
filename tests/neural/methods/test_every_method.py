"""What must hold for each method in the registry. test_units.py has the like for hat, which needs tasks."""

from functools import cache
from pathlib import Path

import pytest
import torch
from helpers import (
    COSCL,
    FORMS,
    METHOD_NAMES,
    NUMBERS,
    ON_DOMAINS,
    PICTURES,
    RESNET,
    STEPPING,
    arrays,
    assert_same,
    fitting,
    form_for,
    make_domain,
    make_stream,
    make_tasks,
    make_trainer,
    rows,
    state,
    train_small,
)
from method_cases import TYPICAL, case, has_memory, in_each_form

import cltool
from cltool.data.writer import DomainRows, StreamData, save_stream
from cltool.reports.table import read_run

stepping_methods = pytest.mark.parametrize("method", STEPPING)
EXTRAS = {"train.average": 0.9, "train.schedule": "linear", "train.validation": 0.2}
SIZES = {"one domain": [40], "around the batch size": [1, 7, 8, 9]}
ODD_SIZES = [
    case(method, sizes, memory, is_quick=method in TYPICAL or (sizes != "one domain" and memory == 3))
    for method in ON_DOMAINS
    for sizes in SIZES
    for memory in ((3, 0, 1000) if has_memory(method) else (3,))
]
LEAST_ACC = {"hdballs-tiny": 60, "pmnist-tiny": 50, "rmnist-tiny": 50, "cifar100-sc-tiny": 50}
SMOKE_RUNS = set(zip(("udil", "udil-plus", "derpp", "ewc"), LEAST_ACC, strict=True))
BRIEFLY = {
    "model.width": 32,
    "train.steps": 50,
    "train.batch_size": 32,
    "train.lr": 0.01,
    "memory.batch_size": 32,
}
SGD = {"train.optimizer": "sgd", "train.lr": 0.2}


def quick_for(methods, quick):
    return [case(method, is_quick=method in quick) for method in methods]


@pytest.mark.parametrize(
    ("method", "form"),
    in_each_form(ON_DOMAINS, FORMS, lambda method, form: form == "mlp" and method in (*TYPICAL, "ranpac")),
)
def test_a_resumed_run_equals_an_unbroken_one(method, form):
    inputs, settings = form_for(method, form)
    make_stream(inputs=inputs, sizes=[12] * 3)
    unbroken = train_small(method, settings, out="unbroken")
    train_small(method, settings, stop_after=2)
    torch.manual_seed(123)  # the caller's random state is no part of a run
    resumed = train_small(method, settings)
    assert_same(state("run"), state("unbroken"))
    assert resumed.matrix == unbroken.matrix == cltool.evaluate("run", device="cpu").matrix


@pytest.mark.parametrize("method", quick_for(METHOD_NAMES, (*TYPICAL, "hat", "pnc", "esmer")))
@pytest.mark.slow_after(1)
def test_it_learns_and_resumes_tasks_with_gated_learners_under_the_plateau_schedule(method):
    make_tasks()
    settings = fitting(
        method, COSCL | {"train.schedule": "plateau", "train.validation": 0.2, "train.patience": 1}
    )
    unbroken = train_small(method, settings, out="unbroken")
    train_small(method, settings, stop_after=2)
    train_small(method, settings)
    assert_same(state("run"), state("unbroken"))
    scored = cltool.evaluate("run", device="cpu")
    assert scored.matrix == unbroken.matrix
    assert not any(scored.confusion[i][j] for i in range(9) for j in range(9) if i // 3 != j // 3)
    # A second model that was not told the task would be 10,000 off in its logits.
    assert all(abs(loss) < 1000 for record in read_run(Path("run")).records for loss in record.losses)


@pytest.mark.parametrize(("method", "form", "memory"), ODD_SIZES)
def test_odd_sizes(method, form, memory):
    sizes = SIZES[form]
    make_stream(sizes=sizes)
    results = train_small(method, {"memory.size": memory})
    assert (results.complete, results.steps) == (True, 6 * len(sizes) * (method in STEPPING))
    assert all(tensor.isfinite().all() for tensor in state("run").values())


@pytest.mark.parametrize("method", quick_for(ON_DOMAINS, (*TYPICAL, "joint", "ranpac")))
def test_test_samples_change_no_weight(method):
    for name, shift in (("a", 0), ("b", 1)):
        x, y = arrays(30)
        domains = [DomainRows("d", rows(*arrays(40, n)), rows(x + shift, (y + shift) % 3)) for n in range(3)]
        save_stream(Path(f"{name}.h5"), StreamData(["a", "b", "c"], NUMBERS, domains), {})
        train_small(method, EXTRAS, stream=f"{name}.h5", out=name)
    assert_same(state("a"), state("b"))


@stepping_methods
def test_a_step_runs_the_encoder_once_and_lowers_the_models_own_loss(method):
    trainer = make_trainer(method)
    trainer.learn_domain(make_domain(0))
    trainer.method.begin(domain := make_domain(1))
    model, passes, gradients = trainer.method.model, [], []

    def with_own_loss(module, inputs, out):
        aux = 0 * out.logits.sum(1)
        aux.register_hook(gradients.append)
        return out._replace(aux=aux)

    model.encoder.register_forward_hook(lambda *_: passes.append(1))
    model.register_forward_hook(with_own_loss)
    trainer.loop.step_function(domain, torch.zeros(()))(torch.arange(8))
    assert len(passes) == (2 if method in ("gem", "agem") else 1)  # these need the memory's own gradient
    assert [slope[:8].tolist() for slope in gradients] == [[1 / 8] * 8]
    assert not gradients[0][8:].any()


@pytest.fixture(scope="module")
def on_turning_digits(tmp_path_factory):
    """Trains a method on three angles of stand-in digits. Equal streams and runs are shared."""
    folder = tmp_path_factory.mktemp("digits")

    @cache
    def stream(turn):
        digits = {"domains": 3, "stand_in": True, "max_train": 600, "max_test": 300}
        return cltool.prepare("rmnist", out=folder / f"{turn}.h5", angles=[0, turn, 2 * turn], **digits).path

    def train(method, turn, settings):
        out = folder / f"{method}-{turn}"
        return cltool.train(
            method, "rmnist-tiny", stream=stream(turn), out=out, settings=settings, device="cpu"
        )

    return train


@pytest.mark.parametrize("method", [name for name in ON_DOMAINS if name != "finetune"])
def test_it_forgets_less_than_finetune(method, on_turning_digits):
    # A-GEM acts only where gradients conflict, and Adam would rescale the step that it has projected.
    turn, shared = (90, BRIEFLY | SGD) if method == "agem" else (35, BRIEFLY)
    own = {"method.strength": 30_000} if method in ("ewc", "afec", "pnc") else {}
    finetuned = on_turning_digits("finetune", turn, shared)
    results = on_turning_digits(method, turn, shared | own)
    assert results.matrix[-1][0] > finetuned.matrix[-1][0] + 3
    assert method == "joint" or results.forgetting < finetuned.forgetting - 3
    assert results.acc > 40  # so it has not kept the first domain by learning no other


@pytest.mark.parametrize(
    ("method", "preset"),
    [
        case(method, preset, is_quick=(method, preset) in SMOKE_RUNS)
        for method in ON_DOMAINS
        for preset in LEAST_ACC
        if preset != "pmnist-tiny" or method in TYPICAL  # it has the same digits and network as rmnist-tiny
        if (method, preset) != ("ncm", "hdballs-tiny")  # one mean a class cannot fit domains so far apart
    ],
)
@pytest.mark.slow_after(1)
def test_it_ends_well_above_chance(method, preset):
    assert cltool.train(method, preset, device="cpu").acc > LEAST_ACC[preset]


@pytest.mark.parametrize("method", quick_for([name for name in STEPPING if name != "agscl"], TYPICAL))
@pytest.mark.slow_after(1)
def test_it_trains_resnet(method):
    trainer = make_trainer(method, RESNET, PICTURES)
    before = trainer.deployed.encoder.body.conv1.weight.clone()
    for number in range(2):
        trainer.learn_domain(make_domain(number, count=2, steps=1, inputs=PICTURES))
    assert not torch.equal(trainer.deployed.encoder.body.conv1.weight, before)
