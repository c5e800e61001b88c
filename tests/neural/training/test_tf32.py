"""By default a GPU rounds the inputs of float32 products to TF32, which is emulated here."""

import pytest
import torch
from helpers import assert_same, make_domain, make_trainer
from torch.utils._python_dispatch import TorchDispatchMode

from cltool.config.settings import TrainSettings
from cltool.neural.methods.gem import correction
from cltool.neural.methods.parts.feature_sketches import FeatureSketches
from cltool.neural.methods.udil.subspace import FlatRows, Subspace
from cltool.neural.training.switches import configure_gpu, gpu_switches

aten = torch.ops.aten
DROPPED_BITS = 13
"""TF32 keeps 10 of the 23 bits of float32's mantissa."""


def rounded(x):
    if x.dtype != torch.float32:
        return x
    return ((x.view(torch.int32) + (1 << DROPPED_BITS - 1)) & -(1 << DROPPED_BITS)).view(torch.float32)


class Tf32(TorchDispatchMode):
    """It follows the switch that a GPU follows."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        is_product = function.overloadpacket in (aten.mm, aten.bmm, aten.addmm, aten.addmm_, aten.baddbmm)
        if is_product and torch.backends.cuda.matmul.fp32_precision == "tf32":
            args = (*args[:-2], *map(rounded, args[-2:]))
        return function(*args, **kwargs or {})


def sketched(rows=40, width=192):
    """Domains with fewer rows than features, which vary mostly along a few directions, as a ViT's do."""
    sketches = FeatureSketches(width, most=8)
    axes = torch.randn(width, width) / torch.arange(1, width + 1)[:, None]
    for number in range(4):
        before, change = (torch.randn(2, rows, width).double() @ axes.double()).float()
        after = before + 0.1 * change
        if number:
            sketches.draw(8, None)
            sketches.follow(before, after)
        sketches.add(after, make_domain(number, rows))
    return sketches


def test_small_domains_leave_a_covariance_that_can_be_factored():
    torch.manual_seed(0)
    with gpu_switches(), Tf32():
        configure_gpu(TrainSettings(steps=1))
        covariance = sketched(width=768).covariance(1e-3)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    assert torch.linalg.eigvalsh(covariance).min() > 0


def gems_correction():
    return correction(torch.randn(6, 50), margin=0, ridge=1e-3)[0]


def principal_directions():
    method = make_trainer("udil-plus").method
    flat_rows = FlatRows(method.model, method.settings, torch.device("cpu"))
    return Subspace(flat_rows, make_domain(0).samples, rank=3).directions


def ranpacs_weights():
    trainer = make_trainer("ranpac", {"method.width": 32})
    domain = make_domain(0)
    features = torch.randn(len(domain.samples), 32)
    trainer.method.model.features = lambda x: features[: len(x)]
    trainer.learn_domain(domain)
    return trainer.method.model.head.weight


@pytest.mark.parametrize(
    "compute", [lambda: sketched().scatter, gems_correction, principal_directions, ranpacs_weights]
)
def test_what_is_solved_or_factored_does_not_depend_on_tf32(compute):
    torch.manual_seed(0)
    expected = compute()
    torch.manual_seed(0)
    with gpu_switches(), Tf32():
        configure_gpu(TrainSettings(steps=1))
        assert_same(compute(), expected)
