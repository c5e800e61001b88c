from dataclasses import replace

import pytest
import torch
from helpers import make_domain, make_trainer
from torch.nn import functional as F

from cltool.neural.methods.parts.lifts import ColumnFeatures
from cltool.neural.methods.parts.samples import Samples
from cltool.neural.training.data import DomainData


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_at_a_fixed_ridge_it_is_ridge_regression_on_all_domains(order):
    trainer = make_trainer("ranpac", {"method.ridge": 3, "method.statistics": "float64"})
    domains = [make_domain(number) for number in range(3)]
    for number, which in enumerate(order):
        trainer.learn_domain(replace(domains[which], number=number))
    h = torch.cat([trainer.deployed.features(domain.samples.x) for domain in domains]).double()
    y = F.one_hot(torch.cat([domain.samples.y for domain in domains])).double()
    ridge = torch.linalg.solve(h.T @ h + 3 * torch.eye(h.shape[1]), h.T @ y)
    weights = trainer.deployed.head.weight / trainer.method.details()["gain"]
    torch.testing.assert_close(weights, ridge.T.float(), rtol=1e-3, atol=1e-5)


def noisy(number, rows, sharpness):
    """Two classes, whose odds are exp(sharpness · x₀)."""
    generator = torch.Generator().manual_seed(number)
    x = torch.randn(rows, 4, generator=generator)
    y = torch.bernoulli((sharpness * x[:, 0]).sigmoid(), generator=generator).long()
    return DomainData(number, Samples(x, y, torch.arange(rows)), 1, 8)


def test_its_confidence_is_its_accuracy_and_noise_gets_a_firmer_ridge():
    ridges = []
    for sharpness in (0.7, 20):
        trainer = make_trainer("ranpac", classes=2)
        for number in range(3):
            trainer.learn_domain(noisy(number, 2000, sharpness))
        test = noisy(9, 5000, sharpness).samples
        confidence, said = trainer.deployed.logits(test.x).softmax(1).max(1)
        assert confidence.mean() == pytest.approx((said == test.y).float().mean().item(), abs=0.03)
        ridges.append(trainer.method.details()["ridge"])
    assert ridges[0] > ridges[1]


def test_it_stores_no_samples():
    trainer = make_trainer("ranpac")
    before = {key: tensor.shape for key, tensor in trainer.state_dict().items()}
    trainer.learn_domain(make_domain(0))
    assert {key: tensor.shape for key, tensor in trainer.state_dict().items()} == before


def test_the_column_lift_sees_few_columns_and_a_categorys_code_whole():
    sources = torch.tensor([0, 1, 2, 3, 4, 4, 4])
    lift = ColumnFeatures(torch.nn.Identity(), sources, 600)
    seen = torch.tensor([len(sources[row != 0].unique()) for row in lift.projection])
    assert seen.bincount().tolist() == [0, 300, 100, 100, 0, 100]
    assert set((lift.projection[:, 4:] != 0).sum(1).tolist()) == {0, 3}
    assert lift(100 * torch.randn(50, 7))[:, seen == 1].max() == 1


def test_a_tolerance_chooses_a_firmer_ridge():
    def ridge(tolerance):
        trainer = make_trainer("ranpac", {"method.tolerance": tolerance, "method.width": 64}, classes=2)
        trainer.learn_domain(noisy(0, 500, 20))
        return trainer.method.details()["ridge"]

    assert ridge(0) < ridge(1)
