from copy import deepcopy

import pytest
import torch
from helpers import FORMS, assert_same, make_domain, make_trainer
from torch.nn import functional as F

from cltool.neural.methods.parts.fisher import diagonal_fisher
from cltool.neural.methods.parts.optimizers import Sgd
from cltool.neural.methods.parts.samples import Samples


@pytest.mark.parametrize(("variant", "expected"), [("model", 1), ("empirical", 1), ("mammoth", 0.5)])
def test_fisher_by_hand(variant, expected):
    model = make_trainer("oewc", {"model.width": 1}, classes=2).deployed
    model.encoder = torch.nn.Identity()
    model.head.weight.data.zero_()
    samples = Samples(torch.full((2, 1), 2.0), torch.tensor([0, 1]), torch.arange(2))
    model.preprocess = torch.nn.Identity()
    assert diagonal_fisher(model, samples, variant)[0].flatten().tolist() == pytest.approx([expected] * 2)


@pytest.mark.parametrize("form", ["mlp", "batchnorm, dropout, flips"])
def test_fisher_is_the_mean_over_single_samples_and_leaves_the_model_alone(form):
    inputs, settings = FORMS[form]
    model, samples = (
        make_trainer("oewc", settings, inputs).method.model,
        make_domain(0, inputs=inputs).samples,
    )
    twin = deepcopy(model).eval()
    fisher = diagonal_fisher(model, samples, "empirical")
    losses = F.cross_entropy(twin(samples.x).logits, samples.y, reduction="none")
    gradients = [torch.autograd.grad(loss, list(twin.parameters()), retain_graph=True) for loss in losses]
    torch.testing.assert_close(
        fisher, [torch.stack(each).square().mean(0) for each in zip(*gradients, strict=True)]
    )
    assert_same(model.state_dict(), twin.state_dict())
    assert model.training


def test_oewc_decays_old_importance_and_steps_down_its_penalty():
    settings = {"method.strength": 3, "method.decay": 0.5, "method.fisher": "empirical"}
    method, domain = make_trainer("oewc", settings).method, make_domain(0)
    method.end(domain)
    method.end(domain)
    fisher = diagonal_fisher(method.model, domain.samples, "empirical")
    method.begin(domain)
    weights = list(method.model.parameters())
    for weight in weights:
        weight.data += 0.1
        weight.grad = torch.ones_like(weight)
    before = deepcopy([weight.data for weight in weights])
    method.update(None, Sgd(weights, lr=1))
    for old, weight, importance in zip(before, weights, fisher, strict=True):
        torch.testing.assert_close(old - weight.data, 1 + 2 * 3 * (1.5 * importance) * 0.1)


def test_si_by_hand():
    method, domain = make_trainer("si", {"method.strength": 1, "method.damping": 0.1}).method, make_domain(0)
    theta, omega = method.model.head.bias, method.penalty.importance[-1]

    def learn(steps, lr):
        method.begin(domain)
        for _ in range(steps):
            (theta.square().sum() / 2).backward()
            method.update(None, Sgd([theta], lr))
        method.end(domain)

    theta.data.fill_(1)
    learn(1, lr=0.1)
    assert omega[0].item() == pytest.approx(0.1 / 0.11)
    # Two more steps: the penalty acts in the second, but the path counts the loss's own gradient.
    learn(2, lr=0.1)
    second = 0.1 * (0.81 + 2 * 0.1 / 0.11 * -0.09)
    assert theta[0].item() == pytest.approx(0.81 - second)
    assert omega[0].item() == pytest.approx(
        0.1 / 0.11 + (0.9 * 0.09 + 0.81 * second) / ((0.09 + second) ** 2 + 0.1)
    )
    method.begin(domain)
    method.paths[-1] -= 1
    method.end(domain)
    assert omega[0] == 0
