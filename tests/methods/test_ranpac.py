from dataclasses import replace

import pytest
import torch
from helpers import make_domain, make_learner
from torch.nn import functional as F

from cltool.methods.parts.samples import Domain, Samples


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_at_a_fixed_ridge_it_is_ridge_regression_on_all_domains(order):
    learner, domains = make_learner("ranpac", {"method.ridge": 3}), [make_domain(n) for n in range(3)]
    for number, which in enumerate(order):
        learner.learn(replace(domains[which], number=number))
    h = torch.cat([learner.deployed.features(each.samples.x) for each in domains]).double()
    y = F.one_hot(torch.cat([each.samples.y for each in domains])).double()
    ridge = torch.linalg.solve(h.T @ h + 3 * torch.eye(h.shape[1]), h.T @ y)
    weights = learner.deployed.head.weight / learner.method.details()["gain"]
    torch.testing.assert_close(weights, ridge.T.float(), rtol=1e-3, atol=1e-5)


def noisy(number, rows, sharpness):
    """Two classes, whose odds are exp(sharpness · x₀)."""
    generator = torch.Generator().manual_seed(number)
    x = torch.randn(rows, 4, generator=generator)
    y = torch.bernoulli((sharpness * x[:, 0]).sigmoid(), generator=generator).long()
    return Domain(number, Samples(x, y, torch.arange(rows)), 1, 8)


def test_its_confidence_is_its_accuracy_and_noise_gets_a_firmer_ridge():
    ridges = []
    for sharpness in (0.7, 20):
        learner = make_learner("ranpac", classes=2)
        for number in range(3):
            learner.learn(noisy(number, 2000, sharpness))
        test = noisy(9, 5000, sharpness).samples
        confidence, said = learner.deployed.logits(test.x).softmax(1).max(1)
        assert confidence.mean() == pytest.approx((said == test.y).float().mean().item(), abs=0.03)
        ridges.append(learner.method.details()["ridge"])
    assert ridges[0] > ridges[1]


def test_it_stores_no_samples():
    learner = make_learner("ranpac")
    before = {key: tensor.shape for key, tensor in learner.state_dict().items()}
    learner.learn(make_domain(0))
    assert {key: tensor.shape for key, tensor in learner.state_dict().items()} == before
