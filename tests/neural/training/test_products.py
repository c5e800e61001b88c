"""The faster matrix products against torch's own, and the choice between them."""

import pytest
import torch
from torch.nn import functional as F

from cltool.neural.training import products
from cltool.neural.training.products import FasterProducts, faster_products, product

CPU = torch.device("cpu")


@pytest.fixture
def processor(monkeypatch):
    """Return a function that pretends to a processor with the given features and number of threads."""

    def pretend(features, threads=1):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True))
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)

    pretend({"avx2"})
    return pretend


def matrix(rows, columns, density, transposed=False):
    """Return small whole numbers, whose products are exact in any order of summation."""
    entries = torch.randint(-4, 5, (rows, columns)) * (torch.rand(rows, columns) < density)
    return entries.T.contiguous().T.float() if transposed else entries.float()


def used_kernels(call):
    with torch.profiler.profile() as profile:
        call()
    return {event.name for event in profile.events()}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("left", "right"), [(0.2, 1), (1, 0.2), (0.3, 0.1), (0.002, 1), (0, 1), (1, 0)])
def test_a_sparse_product_equals_the_dense_one(left, right, transposed, processor):
    factors = matrix(131, 150, left, transposed), matrix(150, 170, right, transposed)
    assert "aten::embedding_bag" in used_kernels(lambda: product(*factors))
    result = product(*factors)
    assert torch.equal(result, torch.mm(*factors))
    assert result.is_contiguous()


def test_a_dense_product_is_left_to_torch(processor):
    factors = matrix(131, 150, 0.7), matrix(150, 170, 1)
    assert "aten::embedding_bag" not in used_kernels(lambda: product(*factors))


def test_a_product_in_bfloat16_is_rounded_but_keeps_its_type(processor):
    factors = torch.randn(131, 150), torch.randn(150, 170)
    exact = torch.mm(*factors)
    with FasterProducts(in_bfloat16=True):
        rounded = torch.mm(*factors)
    assert rounded.dtype == torch.float32
    assert 1e-4 < (rounded - exact).norm() / exact.norm() < 1e-2


def test_a_value_that_is_not_finite_reaches_the_result(processor):
    sparse = matrix(130, 130, 0.1)
    sparse[5, 9] = torch.nan
    is_nan = product(sparse, torch.ones(130, 130)).isnan()
    assert is_nan[5].all()
    assert is_nan.sum() == 130


def test_gradients_of_any_order_stay_the_same(processor):
    x = matrix(130, 140, 0.2).requires_grad_()
    weight = matrix(150, 140, 1).requires_grad_()
    bias = torch.ones(150, requires_grad=True)

    def gradients():
        loss = F.linear(x, weight, bias).sub(30).relu().square().mean()
        first = torch.autograd.grad(loss, [x, weight, bias], create_graph=True)
        return *first, *torch.autograd.grad(first[0].square().sum(), weight)

    with FasterProducts():
        faster = gradients()
    torch.testing.assert_close(faster, gradients())


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_types_are_left_to_torch(dtype, processor):
    sparse = matrix(130, 130, 0.1).to(dtype)
    with FasterProducts():
        assert "cltool::product" not in used_kernels(lambda: sparse @ sparse)


def test_a_scaled_sum_with_a_product_keeps_its_scale(processor):
    sparse = matrix(130, 130, 0.1)
    with FasterProducts():
        result = torch.addmm(sparse, sparse, sparse, alpha=2, beta=3)
    assert torch.equal(result, 3 * sparse + 2 * sparse @ sparse)


@pytest.mark.parametrize(
    ("features", "threads", "sparse", "onednn"),
    [
        ({"avx2", "sse4a", "avx512_f"}, 1, True, True),
        ({"avx2", "sse4a", "avx512_f"}, 2, False, True),
        ({"avx2", "sse4a"}, 1, True, False),
        ({"avx2", "avx512_f"}, 2, False, False),
        ({"neon"}, 1, False, False),
    ],
)
def test_the_processor_decides_which_ways_are_used(features, threads, sparse, onednn, processor, monkeypatch):
    processor(features, threads)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert (products.prefers_sparse(), products.prefers_onednn()) == (sparse, onednn)
    assert isinstance(faster_products(CPU, rows=528, width=800), FasterProducts) == (sparse or onednn)


@pytest.mark.parametrize(("device", "rows", "width"), [("cpu", 256, 512), ("cuda", 528, 800)])
def test_a_small_step_and_a_gpu_are_not_intercepted(device, rows, width, processor):
    assert not isinstance(faster_products(torch.device(device), rows, width), FasterProducts)
