from math import log, nan

import pytest
import torch
from helpers import NUMBERS, PICTURES, make_domain, make_pass, make_trainer
from torch.nn import functional as F

from cltool.data.manifest import Column, Inputs
from cltool.neural.methods.parts.samples import Domain, Samples
from cltool.neural.networks.augment import moved

PLAIN = {"method.mix": 0, "method.swap": 0, "method.noise": 0}


def begun(settings=None, inputs=NUMBERS, old=2):
    trainer = make_trainer("udil-plus", settings, inputs)
    for number in range(old):
        trainer.learn_domain(make_domain(number, inputs=inputs))
    trainer.method.begin(make_domain(old, inputs=inputs))
    return trainer.method


def test_the_loss_by_hand():
    method = begun({"method.distillation": 0.3, "method.labels": 0.1}, old=3)
    method.teacher.model.head.weight.zero_()
    method.teacher.model.head.bias.copy_(torch.tensor([1.0, 2, 2]))
    loss = method.loss(make_pass([[0, 0, 0], [0, 0, 0]], [0, 1], current=1, slots=[0]))
    assert loss.item() == pytest.approx((log(3) + 3 * (0.3 * 9 / 3 + 0.1 * log(3))) / 2)


def test_the_anchors_gradient_is_autograds():
    method = begun({"method.anchor": 0.7})
    anchor, penalty = method.anchor, 0
    for layer, factors, start in zip(anchor.layers, anchor.factors, anchor.starts, strict=True):
        for parameter in layer.parameters():
            parameter.data += torch.randn_like(parameter)
            parameter.grad = torch.zeros_like(parameter)
        delta = torch.column_stack([layer.weight, layer.bias]) - start
        penalty += 0.5 * torch.trace(delta.T @ (factors.g / 2) @ delta @ (factors.a / 2))
    anchor.add_gradient()
    parameters = list(method.model.parameters())
    expected = torch.autograd.grad(2 / 3**0.5 * 0.7 * penalty, parameters)
    torch.testing.assert_close(
        [parameter.grad for parameter in parameters], list(expected), rtol=1e-4, atol=1e-5
    )


def test_one_layers_factors_give_the_exact_fisher_where_it_is_a_kronecker_product():
    """With weights of 0, every sample has the same softmax."""
    torch.manual_seed(0)
    method = make_trainer("udil-plus", {"model.depth": 0}).method
    head, x = method.model.head, torch.randn(10, 4) + 1
    head.weight.data.zero_()
    head.bias.data = torch.tensor([0.0, 1, 2])
    method.anchor.absorb(method.model, Samples(x.repeat(5000, 1), *torch.zeros(2, 50_000).long()))

    def divergence(weights):
        return F.cross_entropy(
            F.pad(x, (0, 1), value=1) @ weights.view(3, 5).T, head.bias.softmax(0).expand(10, 3)
        )

    fisher = torch.autograd.functional.hessian(
        divergence, torch.column_stack([head.weight, head.bias]).flatten()
    )
    (factors,) = method.anchor.factors
    torch.testing.assert_close(torch.kron(factors.g, factors.a), fisher, rtol=0.04, atol=0.002)


def test_a_wide_layer_goes_without_the_anchor_and_the_run_says_so(caplog):
    method = begun({"model.width": 3, "method.anchor_width": 3})
    assert method.details() == {"layers_without_anchor": ["encoder.layers.0"]}
    assert [len(factors.a) for factors in method.anchor.factors] == [4, 4]
    assert caplog.text.count("encoder.layers.0") == 1


def test_the_anchor_holds_a_domain_without_any_memory():
    def drift(anchor):
        trainer = make_trainer("udil-plus", {"memory.size": 0, "method.anchor": anchor})
        trainer.learn_domain(first := make_domain(0, steps=60))
        before = trainer.deployed.logits(first.samples.x).softmax(1)
        trainer.learn_domain(make_domain(5, steps=60))
        return (trainer.deployed.logits(first.samples.x).softmax(1) - before).abs().mean()

    assert drift(1e4) < drift(0) / 10


def views_of(x, settings, inputs=NUMBERS):
    """1,000 views of a memory that holds the first two rows from one domain, and the others from another."""
    trainer = make_trainer("udil-plus", PLAIN | {"memory.batch_size": 1000} | settings, inputs)
    for number, rows in enumerate(torch.tensor(x, dtype=torch.float32).split([2, len(x) - 2])):
        domain = Domain(number, Samples(rows, torch.zeros(len(rows)).long(), torch.arange(len(rows))), 1, 2)
        trainer.method.memory.renew(domain)
    trainer.method.begin(domain)
    return trainer.method.replay().x


def test_views_mix_within_a_domain_and_are_spread_evenly_over_domains():
    x = views_of([[0] * 4, [1] * 4] + [[10] * 4] * 8, {"method.mix": 1})
    first = x[x[:, 0] != 10]
    assert len(first) == 500
    assert ((first >= 0) & (first <= 1) & (first == first[:, :1])).all()
    assert len(first.unique()) > 100


def test_swap_and_noise_have_their_stated_size():
    torch.manual_seed(0)
    swapped = views_of([[0] * 4, [1] * 4] * 2, {"method.swap": 0.5})
    assert swapped.unique().tolist() == [0, 1]
    assert (swapped[:, 0] != swapped[:, 1]).float().mean() == pytest.approx(0.25, abs=0.05)
    noisy = views_of([[3, -3, 3, -3]] * 4, {"method.noise": 0.5})
    assert noisy.std(0).tolist() == pytest.approx([1.5] * 4, rel=0.1)


def test_a_view_of_a_table_invents_no_category_and_keeps_gaps_apart():
    columns = [Column(name="x"), Column(name="c", categories=list("abcde"))]
    table = Inputs(kind="table", shape=(2,), dtype="float32", columns=columns)
    x = views_of([[1, 0], [nan, 4]] * 2, {"method.mix": 1, "method.noise": 0.1}, table)
    assert x[:, 1].unique().tolist() == [0, 4]
    assert x[:, 0].isnan().float().mean() == pytest.approx(0.5, abs=0.07)
    assert x[:, 0].nanmean() == pytest.approx(1, abs=0.05)


def test_only_images_are_shifted_and_by_no_more_than_asked():
    dot = torch.zeros(500, 15, 31, 1)
    dot[:, 7, 15] = 1
    images = moved(dot, 2)[..., 0]
    for axis, centre in ((2, 7), (1, 15)):
        weights = images.sum(axis) / images.sum((1, 2))[:, None]
        assert 1.5 < (weights @ torch.arange(2.0 * centre + 1) - centre).abs().max() < 2.9
    for inputs in (NUMBERS, PICTURES):
        method = begun(PLAIN | {"method.shift": 2}, inputs)
        views = method.replay()
        assert torch.equal(views.x, method.memory.x[views.index].float()) == (inputs is NUMBERS)


def test_of_each_views_candidates_the_one_on_which_the_model_strayed_furthest_is_used():
    method = begun({"method.candidates": 3})
    method.model.head.weight.data += 1
    torch.manual_seed(0)
    candidates = method.views.draw(3).x
    torch.manual_seed(0)
    used = method.replay().x

    def strayed(x):
        return (method.model.logits(x) - method.teacher.model.logits(x)).norm(dim=1)

    torch.testing.assert_close(strayed(used), strayed(candidates).view(3, -1).amax(0))


def test_herding_stores_samples_whose_mean_is_nearer_their_classes():
    def gap(herding):
        method = make_trainer("udil-plus", {"method.herding": herding, "model.depth": 0}).method
        torch.manual_seed(0)
        method.end(domain := make_domain(0, count=600))
        stored, every = (
            torch.stack([F.normalize(method.model.features(part.x[part.y == y])).mean(0) for y in range(3)])
            for part in (method.memory, domain.samples)
        )
        return (stored - every).norm()

    assert gap(True) < gap(False) / 2


def test_udils_terms_add_to_the_loss_and_er_is_the_label_term():
    """At (0, 0, 1), UDIL adds the cross-entropy on the views, once for each old domain."""
    on_top = begun({"method.coefficients": "er", "method.adversarial": 0})
    assert on_top.details()["coefficients"]["gamma"] == pytest.approx([1, 1])
    step = on_top.run_model(make_domain(2).samples.take(torch.arange(8)), on_top.replay())
    with_terms = on_top.loss(step)
    on_top.past = None
    on_top.settings = on_top.settings.model_copy(update={"labels": 1})
    assert with_terms.item() == pytest.approx(on_top.loss(step).item(), rel=1e-4)


def test_each_learner_has_the_factors_that_it_would_have_alone():
    method = make_trainer("udil-plus", {"model.learners": 2, "model.learner_width": 5}).method
    samples = make_domain(0).samples
    method.anchor.absorb(method.model, samples)
    inputs = F.pad(method.model.preprocess(samples.x), (0, 1), value=1)
    first, second, _ = method.anchor.factors
    torch.testing.assert_close(first.a, (inputs.T @ inputs / len(inputs)).expand_as(first.a))
    assert second.a.shape == (2, 6, 6)
    assert not torch.allclose(*second.a)
