"""Each baseline's loss against a case worked by hand."""

from math import exp, log

import pytest
import torch
from helpers import assert_same, make_domain, make_learner, make_pass, make_stream, state, train_small


def costing(loss):
    """Two logits whose cross-entropy against class 0 is `loss`."""
    return [0, log(exp(loss) - 1)]


def test_finetune_is_the_mean_cross_entropy():
    step = make_pass([costing(1), costing(2)], [0, 0], current=2)
    assert make_learner("finetune").method.loss(step).item() == pytest.approx(1.5)


def test_er_takes_one_mean_over_batch_and_replay():
    step = make_pass([costing(1), costing(1), costing(4)], [0, 0, 0], current=2, slots=[0])
    assert make_learner("er").method.loss(step).item() == pytest.approx(2)


@pytest.mark.parametrize(
    ("shared", "replayed", "slots", "labelled"),
    [(False, [[1, 0], costing(4)], [1, 0], 4), (True, [[1, 0]], [1], log(1 + exp(-1)))],
)
def test_derpp(shared, replayed, slots, labelled):
    settings = {"method.alpha": 3, "method.beta": 0.25, "method.shared_draw": shared, "memory.batch_size": 1}
    method = make_learner("derpp", settings, classes=2).method
    method.end(make_domain(0, count=2, classes=2))
    method.logits = torch.tensor([[9.0, 9.0], [0.0, 0.0]])
    step = make_pass([costing(1), *replayed], [0] * (1 + len(slots)), current=1, slots=slots)
    assert method.loss(step).item() == pytest.approx(1 + 3 * 0.5 + 0.25 * labelled)
    assert len(method.replay()) == len(slots)


def test_derpp_keeps_the_logits_that_a_sample_entered_with():
    learner = make_learner("derpp")
    method, expected = learner.method, {}
    for number in range(3):
        learner.learn(make_domain(number))
        for x, logits in zip(method.memory.x, method.model.logits(method.memory.x), strict=True):
            expected.setdefault(tuple(x.tolist()), logits)
    torch.testing.assert_close(
        method.logits, torch.stack([expected[tuple(x)] for x in method.memory.x.tolist()])
    )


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


@pytest.mark.parametrize("method", ["er", "derpp", "udil"])
def test_without_a_memory_a_replay_method_is_finetune(method):
    make_stream()
    train_small("finetune", out="plain")
    train_small(method, {"memory.size": 0, "methods.udil.contrastive": 0})
    assert_same({key: state("run")[key] for key in state("plain")}, state("plain"))
