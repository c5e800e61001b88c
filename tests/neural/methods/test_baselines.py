"""Each baseline's loss against a case worked by hand."""

from math import exp, log
from types import SimpleNamespace

import pytest
import torch
from helpers import (
    PICTURES,
    assert_same,
    make_domain,
    make_pass,
    make_stream,
    make_trainer,
    state,
    train_small,
)

from cltool.neural.methods.parts.herding import herd
from cltool.neural.methods.parts.optimizers import Sgd
from cltool.neural.networks.objectives import Classification


def costing(loss):
    """Two logits whose cross-entropy against class 0 is `loss`."""
    return [0, log(exp(loss) - 1)]


def test_finetune_is_the_mean_cross_entropy():
    step = make_pass([costing(1), costing(2)], [0, 0], current=2)
    assert make_trainer("finetune").method.loss(step).item() == pytest.approx(1.5)


def test_er_takes_one_mean_over_batch_and_replay():
    step = make_pass([costing(1), costing(1), costing(4)], [0, 0, 0], current=2, slots=[0])
    assert make_trainer("er").method.loss(step).item() == pytest.approx(2)


@pytest.mark.parametrize(
    ("shared", "replayed", "slots", "labelled"),
    [(False, [[1, 0], costing(4)], [1, 0], 4), (True, [[1, 0]], [1], log(1 + exp(-1)))],
)
def test_derpp(shared, replayed, slots, labelled):
    settings = {"method.alpha": 3, "method.beta": 0.25, "method.shared_draw": shared, "memory.batch_size": 1}
    method = make_trainer("derpp", settings, classes=2).method
    method.end(make_domain(0, count=2, classes=2))
    method.logits = torch.tensor([[9.0, 9.0], [0.0, 0.0]])
    step = make_pass([costing(1), *replayed], [0] * (1 + len(slots)), current=1, slots=slots)
    assert method.loss(step).item() == pytest.approx(1 + 3 * 0.5 + 0.25 * labelled)
    assert len(method.replay()) == len(slots)


def test_derpp_keeps_the_logits_that_a_sample_entered_with():
    trainer = make_trainer("derpp")
    method, expected = trainer.method, {}
    for number in range(3):
        trainer.learn_domain(make_domain(number))
        for x, logits in zip(method.memory.x, method.model.logits(method.memory.x), strict=True):
            expected.setdefault(tuple(x.tolist()), logits)
    torch.testing.assert_close(
        method.logits, torch.stack([expected[tuple(x)] for x in method.memory.x.tolist()])
    )


def test_derpp_shifts_the_images_that_it_replays_and_not_those_that_it_stores():
    method = make_trainer("derpp", {"method.shift": 1}, PICTURES).method
    method.end(make_domain(0, inputs=PICTURES))
    stored = method.memory.x.clone()
    drawn = method.replay()
    assert not torch.equal(drawn.x, stored[drawn.index].float())
    assert_same((method.memory.x, method.memory.y[drawn.index]), (stored, drawn.y))


def test_joint_on_one_domain_is_finetune():
    make_stream(sizes=[40])
    for method in ("joint", "finetune"):
        train_small(method, out=method)
    assert_same(state("joint"), state("finetune"))


def test_joint_gets_all_domains_steps_and_reports_only_acc():
    make_stream()
    results = train_small("joint")
    assert (results.steps, len(results.matrix), results.complete) == (18, 1, True)
    assert results.acc == pytest.approx(sum(results.matrix[0]) / 3)
    assert results.bwt is results.fwt is results.forgetting is None


@pytest.mark.parametrize("method", ["er", "derpp", "udil", "gem", "agem", "clser"])
def test_without_a_memory_a_replay_method_is_finetune(method):
    make_stream()
    train_small("finetune", out="plain")
    train_small(method, {"memory.size": 0, "methods.udil.contrastive": 0})
    assert_same({key: state("run")[key] for key in state("plain")}, state("plain"))


def with_teacher(name, logits, t=2, **settings):
    """A method in domain `t`, whose teacher always says `logits`."""
    method = make_trainer(name, {f"method.{key}": value for key, value in settings.items()}, classes=2).method
    method.begin(make_domain(t - 1, classes=2))
    method.teacher = lambda step: (torch.tensor(logits).float(), None)
    return method


def test_distillation_has_no_squared_temperature():
    logits, old = torch.randn(2, 5, 3)
    (gradient,) = torch.autograd.grad(Classification().distillation(logits.requires_grad_(), old, 2), logits)
    torch.testing.assert_close(gradient, ((logits / 2).softmax(1) - (old / 2).softmax(1)) / (2 * 5))


@pytest.mark.parametrize(("grows", "weight"), [(True, 1.5), (False, 0.5)])
def test_lwf(grows, weight):
    method = with_teacher("lwf", [[0, 0]], t=4, strength=0.5, grows=grows)
    step = make_pass([[log(9), 0]], [0], current=1)  # at temperature 2, the probabilities (¾, ¼)
    assert method.loss(step).item() == pytest.approx(log(10 / 9) + weight * (log(4 / 3) + log(4)) / 2)


def test_bic_in_domain_four():
    method = with_teacher("bic", [[0, 0]] * 2, t=4)
    step = make_pass([[log(9), 0]] * 2, [0, 1], current=1, slots=[0])
    expected = 0.25 * (log(10 / 9) + log(10)) / 2 + 0.75 * (log(4 / 3) + log(4)) / 2
    assert method.loss(step).item() == pytest.approx(expected)


def test_icarl_sums_over_classes_and_ignores_stored_labels():
    method = with_teacher("icarl", [[9, 9], [9, 9], [1, -2]])
    silent = make_pass([[0, 0]] * 3, [0, 1, 0], current=2, slots=[0])
    assert method.loss(silent).item() == pytest.approx(2 * log(2) * (1 + 1 / 2))
    logits = torch.tensor([[0.0, 0], [0, 0], [1, -2]], requires_grad=True)
    method.loss(make_pass(logits, [0, 1, 1], current=2, slots=[0])).backward()
    torch.testing.assert_close(logits.grad, torch.tensor([[-0.25, 0.25], [0.25, -0.25], [0, 0]]))


def test_herding_keeps_the_mean_and_shrinks_to_its_earliest_picks():
    assert herd(torch.tensor([[0.0], [10], [4.5], [6], [3]]), 3) == [2, 3, 4]
    trainer = make_trainer("icarl", {"method.herding": True, "memory.size": 6})
    trainer.learn_domain(make_domain(0))
    first = trainer.method.memory.x
    trainer.learn_domain(make_domain(1))
    assert_same(trainer.method.memory.x[:3], first[::2])


def saying(average, logits):
    average.model.forward = lambda x, task: make_pass(logits, [0] * len(logits), current=0).out


def test_clser_follows_whichever_average_is_surer_of_the_label():
    method = make_trainer("clser", {"method.consistency": 2}, classes=2).method
    saying(method.stable, [[3, 0], [3, 0], [1, 1]])
    saying(method.plastic, [[1, 0], [1, 0], [2, 2]])
    step = make_pass([[0, 0]] * 4, [0, 0, 1, 0], current=1, slots=[0, 1, 2])
    # The targets are stable's (3, 0), plastic's (1, 0), and in a tie plastic's (2, 2).
    assert method.loss(step).item() == pytest.approx(log(2) + 2 * (9 + 1 + 8) / 6)
    assert method.deployed is method.stable.model


def test_clsers_averages_start_as_a_plain_mean_or_never_move():
    method = make_trainer("clser", {"method.plastic_chance": 1, "method.stable_chance": 0}).method
    biases = [method.model.head.bias.detach().clone()]
    for _ in range(3):
        method.step(make_domain(0).samples, Sgd(method.model.parameters(), lr=0.1))
        biases.append(method.model.head.bias.detach().clone())
    torch.testing.assert_close(method.plastic.model.head.bias, torch.stack(biases).mean(0))
    assert_same(method.stable.model.head.bias, biases[0])


@pytest.mark.parametrize("warm_up", [0, 0.5])
def test_esmer(warm_up):
    settings = {"method.margin": 1.2, "method.consistency": 3, "method.warm_up": warm_up}
    method = make_trainer("esmer", settings | {"memory.policy": "reservoir"}, classes=2).method
    method.begin(make_domain(0))
    method.usual_error.fill_(1)
    saying(method.stable, [costing(0.5), costing(1.1), costing(4), [1, 0]])
    step = make_pass([costing(1), costing(2), costing(8), [0, 0]], [0] * 4, current=3, slots=[0])
    assert method.loss(step).item() == pytest.approx((1 + 2 + 0.25 * 8) / 3 + log(2) + 3 * 0.5)
    method.update(step, SimpleNamespace(step=lambda: None))
    # 4 lies above mean + sd = 3.74, so μ moves half-way to the mean of the other two.
    assert (int(method.memory.seen), method.usual_error.item()) == (
        (0, 1) if warm_up else (2, pytest.approx(0.9))
    )


def test_esmer_fills_a_balanced_memory_with_familiar_samples():
    method, domain = make_trainer("esmer").method, make_domain(0)
    errors = torch.nn.functional.cross_entropy(
        method.deployed.logits(domain.samples.x), domain.samples.y, reduction="none"
    )
    method.usual_error.fill_(errors.sort().values[4:6].mean() / method.settings.margin)
    method.end(domain)
    assert_same(method.memory.x, domain.samples.x[errors.argsort()[:5].sort().values])


@pytest.mark.parametrize("method", ["oewc", "si", "lwf", "ewc", "mas", "rwalk", "afec", "cpr"])
def test_a_penalty_is_finetune_at_weight_zero_and_not_at_its_presets(method):
    def weights(name, **settings):
        trainer = make_trainer(name, settings)
        for number in range(3):
            trainer.learn_domain(make_domain(number, steps=10))
        return trainer.deployed.head.weight

    plain = weights("finetune")
    second = {"afec": {"method.expansion": 0}, "cpr": {"method.entropy": 0}}.get(method, {})
    assert_same(weights(method, **{"method.strength": 0} | second), plain)
    assert not torch.allclose(weights(method), plain)
