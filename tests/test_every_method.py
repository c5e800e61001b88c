"""What must hold for each method in the registry."""

from pathlib import Path

import pytest
import torch
from helpers import (
    METHOD_NAMES,
    NUMBERS,
    PICTURES,
    RESNET,
    arrays,
    assert_same,
    make_domain,
    make_learner,
    make_stream,
    rows,
    state,
    train_small,
)

import cltool
from cltool.streams.writer import DomainDraft, Draft, write_stream

pytestmark = pytest.mark.parametrize("method", METHOD_NAMES)
EXTRAS = {"train.average": 0.9, "train.schedule": "linear", "train.validation": 0.2}


@pytest.mark.parametrize(
    ("inputs", "settings"), [(NUMBERS, EXTRAS), (PICTURES, RESNET)], ids=["mlp", "resnet"]
)
def test_a_resumed_run_equals_an_unbroken_one(method, inputs, settings):
    make_stream(inputs=inputs)
    unbroken = train_small(method, settings, out="unbroken")
    train_small(method, settings, stop_after=2)
    torch.manual_seed(123)  # the caller's random state is no part of a run
    resumed = train_small(method, settings)
    assert_same(state("run"), state("unbroken"))
    assert resumed.matrix == unbroken.matrix == cltool.evaluate("run", device="cpu").matrix


@pytest.mark.parametrize("sizes", [[40], [1, 7, 8, 9]], ids=["one domain", "around the batch size"])
@pytest.mark.parametrize("memory", [0, 3, 1000])
def test_odd_sizes(method, sizes, memory):
    make_stream(sizes=sizes)
    results = train_small(method, {"memory.size": memory})
    assert (results.complete, results.steps) == (True, 6 * len(sizes))
    assert all(tensor.isfinite().all() for tensor in state("run").values())


def test_test_samples_change_no_weight(method):
    for name, shift in (("a", 0), ("b", 1)):
        x, y = arrays(30)
        domains = [DomainDraft("d", rows(*arrays(40, n)), rows(x + shift, (y + shift) % 3)) for n in range(3)]
        write_stream(Path(f"{name}.h5"), Draft(["a", "b", "c"], NUMBERS, domains), {})
        train_small(method, EXTRAS, stream=f"{name}.h5", out=name)
    assert_same(state("a"), state("b"))


def test_a_step_runs_the_encoder_once_and_lowers_the_models_own_loss(method):
    learner = make_learner(method)
    learner.learn(make_domain(0))
    learner.method.begin(domain := make_domain(1))
    model, passes = learner.method.model, []
    model.knob = torch.nn.Parameter(torch.zeros(()))
    model.encoder.register_forward_hook(lambda *_: passes.append(1))
    model.register_forward_hook(lambda _, __, out: out._replace(aux=out.aux + model.knob))
    learner.step_function(domain, torch.zeros(()))(torch.arange(8))
    assert len(passes) == 1
    assert model.knob < 0


def test_it_learns(method):
    results = cltool.train(method, "rmnist-tiny", device="cpu")
    assert results.acc > 50
