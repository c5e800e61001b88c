"""What a plugin's method may hold: parameters, optimisers, and state that grows with the domains."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import (
    ON_DOMAINS,
    PICTURES,
    TASKS,
    assert_same,
    make_domain,
    make_stream,
    make_task,
    make_trainer,
    state,
    train_small,
)
from torch import nn

import cltool
from cltool import InputError
from cltool.neural.methods.parts.optimizers import Sgd
from cltool.neural.training.trainer import Trainer
from cltool.plugin import Method, Rehearsal, Samples, Udil, register_encoder, register_method
from cltool.runs.loaded_run import LoadedRun

SGD = {"train.optimizer": "sgd", "train.lr": 0.25}


def registered(method):
    register_method("mine")(method)
    return "mine"


@pytest.mark.parametrize("base", [Method, Udil])
@pytest.mark.parametrize("own_optimizer", [None, Sgd, torch.optim.SGD])
def test_an_own_parameter_takes_one_update_a_step(base, own_optimizer):
    class Own(base):
        def __init__(self, setup):
            super().__init__(setup)
            self.offset = nn.Parameter(torch.zeros(1))

        def begin(self, domain):
            super().begin(domain)
            self.optimizers = {"mine": [own_optimizer([self.offset], lr=1)] if own_optimizer else []}

        def loss(self, step):
            return super().loss(step) - self.offset.sum()

        def update(self, step, optimizer):
            optimizer.step()
            for each in self.optimizers["mine"]:
                each.step()

    trainer = make_trainer(registered(Own), SGD)
    for number in range(2):
        trainer.learn_domain(make_domain(number, steps=2))
    assert trainer.method.offset.item() == (4 if own_optimizer else 1)


def test_udils_discriminator_is_left_to_its_own_optimiser():
    trainer = make_trainer("udil", {"method.discriminator_lr": 0})
    before = trainer.method.discriminator.body.layers[0].weight.clone()
    for number in range(2):
        trainer.learn_domain(make_domain(number))
    assert_same(trainer.method.discriminator.body.layers[0].weight, before)


class InAList(Method):
    def __init__(self, setup):
        super().__init__(setup)
        self.adapters = nn.ParameterList()

    def begin(self, domain):
        self.adapters.append(torch.randn(3))

    def loss(self, step):
        return self.objective.loss(step.out.logits + sum(self.adapters), step.y)

    def end(self, domain):
        self.adapters[-1].requires_grad_(False)


class AsModules(Method):
    """In the model itself, so that they change what is scored."""

    def __init__(self, setup):
        super().__init__(setup)
        self.model.encoder = nn.Sequential(self.model.encoder)

    def grow(self, number):
        self.model.encoder.append(nn.Linear(16, 16))


class ByTheData(InAList):
    def begin(self, domain):
        self.adapters.extend(torch.randn(3) for _ in range(abs(len(domain.samples) - 38)))

    def end(self, domain):
        pass


@pytest.mark.parametrize("method", [InAList, AsModules, ByTheData])
def test_state_that_grows_is_trained_resumed_and_scored(method):
    make_stream()
    unbroken = train_small(name := registered(method), out="unbroken")
    train_small(name, stop_after=2)
    train_small(name)
    assert_same(state("run"), state("unbroken"))
    assert len(state("run", 3)) > len(state("run", 2)) > len(state("run", 1))
    assert cltool.evaluate("run", device="cpu", scratch=True).matrix == unbroken.matrix


@pytest.mark.parametrize("value", [torch.tensor([2**40 + 1]), torch.tensor([0.1], dtype=torch.float64)])
def test_an_empty_buffer_is_resumed_with_the_type_that_it_was_given(value):
    class Typed(Method):
        def __init__(self, setup):
            super().__init__(setup)
            self.register_buffer("total", torch.empty(0))

        def end(self, domain):
            self.total = self.total + value if domain.number else value

    train_small(name := registered(Typed), stream=make_stream(), stop_after=2)
    train_small(name)
    assert_same(state("run")["method.total"], value + value + value)


@pytest.mark.parametrize("hook", ["add_classes", "details", "forget"])
def test_a_hook_outside_the_steps_draws_from_the_runs_seed(hook):
    drawn = []

    def draw(self, *arguments):
        drawn.append(torch.rand(()).item())
        return {}

    name = registered(type("Drawing", (Method,), {hook: draw}))
    train_small(name, stream=make_stream(sizes=[40]))
    drawn.clear()
    for _ in range(2):
        learner = LoadedRun.open("run", to_learn=True).learner
        learner.trainer.learn_domain(replace(make_domain(1, classes=4), classes=4))
        learner.forgetter(0, learner.state(), learner.state())()
    first, second = drawn
    assert first == second


def add_module(method):
    method.extra = nn.Linear(2, 2)


def add_buffer(method):
    method.register_buffer("extra", torch.zeros(2))


def add_list(method):
    method.extra = nn.ParameterList([torch.zeros(2)])


@pytest.mark.parametrize(
    ("hook", "add"), [("begin", add_module), ("end", add_module), ("end", add_buffer), ("begin", add_list)]
)
def test_state_that_loading_could_not_create_is_refused_in_training(hook, add):
    late = type("Late", (Method,), {hook: lambda self, domain: add(self)})
    with pytest.raises(InputError, match=r"(?s)mine added or removed 'extra.*grow\(number\)"):
        train_small(registered(late), stream=make_stream())
    assert not Path("run/checkpoints/001").exists()


def test_a_module_that_lasts_only_for_a_domain_is_allowed():
    class Brief(Method):
        def begin(self, domain):
            add_module(self)

        def end(self, domain):
            del self.extra

    trained = train_small(registered(Brief), stream=make_stream())
    assert cltool.evaluate("run", device="cpu").matrix == trained.matrix


def test_a_run_whose_plugin_added_modules_in_begin_opens_once_they_are_added_in_grow(monkeypatch):
    class InBegin(AsModules):
        grow = Method.grow

        def begin(self, domain):
            AsModules.grow(self, domain.number)

    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(Trainer, "_checking_state", lambda self: nullcontext())
        trained = train_small(registered(InBegin), stream=make_stream())
    with pytest.raises(InputError, match=r"(?s)no place for.*grow\(number\)"):
        cltool.evaluate("run", device="cpu")
    registered(AsModules)
    assert cltool.evaluate("run", device="cpu").matrix == trained.matrix


def test_state_that_does_not_fit_is_named():
    def with_buffer(name):
        class Own(Method):
            def __init__(self, setup):
                super().__init__(setup)
                self.register_buffer(name, torch.zeros(1))

        return registered(Own)

    train_small(with_buffer("old"), stream=make_stream(), stop_after=1)
    with_buffer("new")
    with pytest.raises(InputError, match=r"lacks 'method\.new'.*no place for its 'method\.old'"):
        train_small("mine")


def test_replay_sees_the_batch_and_may_make_its_own_samples():
    seen = []

    class Sighted(Rehearsal):
        def replay(self, batch):
            seen.append(len(batch))
            return super().replay(batch)

    class Untasked(Rehearsal):
        def replay(self, batch):
            drawn = super().replay()
            return drawn and Samples(drawn.x, drawn.y, drawn.index)

    def learned(name):
        trainer = make_trainer(name, inputs=PICTURES, classes=9, tasks=TASKS)
        for number in range(2):
            trainer.learn_domain(make_task(number))
        return trainer.state_dict()

    for method in (Sighted, Untasked):
        assert_same(learned(registered(method)), learned("er"))
    assert seen == [8] * 12


def test_a_method_that_lacks_the_streams_objective_is_refused():
    class Regressor(Method):
        objectives = ("numbers",)

    with pytest.raises(InputError, match="mine learns numbers, not classes"):
        cltool.train(registered(Regressor), "hdballs-tiny")


class Awkward(nn.Module):
    """A frozen layer, an unused one, and a BatchNorm and a dropout that are kept in eval mode."""

    width = 4

    def __init__(self, shape, settings):
        super().__init__()
        self.frozen, self.unused = nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 4)
        self.asleep = nn.Sequential(nn.BatchNorm1d(4, affine=settings.depth == 2), nn.Dropout(0.5)).eval()
        self.last = nn.Linear(4, 4)

    def forward(self, x):
        assert not any(module.training for module in self.asleep)
        return self.last(self.asleep(self.frozen(x)))


@pytest.mark.parametrize("only_linear", [False, True])
@pytest.mark.parametrize("method", [name for name in ON_DOMAINS if name != "agscl"])
def test_frozen_unused_and_eval_mode_parts_stay_as_they_are(method, only_linear):
    def parts():
        everything = trainer.method.model.state_dict().items()
        return {
            key: each.clone()
            for key, each in everything
            if any(w in key for w in ("frozen", "unused", "running"))
        }

    register_encoder("awkward")(Awkward)
    trainer = make_trainer(
        method, {"model.encoder": "awkward", "model.depth": 2 - only_linear, "train.weight_decay": 0.1}
    )
    before = parts()
    for number in range(2):
        trainer.learn_domain(make_domain(number, count=10, steps=2))
    assert_same(parts(), before)
