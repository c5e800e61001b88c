"""Compute large float32 matrix products on a CPU faster than torch does by default.

There are three ways:

- After a ReLU most activations and gradients are zero, as are most pixels of MNIST, and a sparse product
  skips those zeros.
- Torch's default library, Intel's MKL, leaves AVX-512 unused on AMD's processors. oneDNN, which also ships
  with torch, uses it.
- Where the caller allows it, a product is computed in bfloat16. That is the fastest way on a processor that
  has the format natively, but it keeps only two to three digits.

The choice depends on the matrices, the processor's features and the number of threads, but never on a
timing, so a resumed run stays bit-identical.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cltool.neural.training.dispatch import EagerDispatchMode

MIN_MULTIPLICATIONS = 200_000_000
"""The size of a hidden layer's product from which faster products repay the cost of intercepting every
operation. On an AMD Zen 1 that cost is 13 ms in a step of UDIL. The value was chosen by judgement."""
MIN_SIDE = 128
"""A product with a shorter side, such as a head's, is left to torch. The value was chosen by judgement."""
MAX_DENSITY = 0.4
"""The largest share of nonzero entries in a matrix that is treated as sparse. The two products took equally
long at about 0.5 on an AMD Zen 1, 0.25 on a Zen 3 and 0.4 on a Zen 5."""
DENSITY_STRIDE = 7
"""A matrix's density is estimated from every seventh row and column. The value was chosen by judgement."""
BLOCK_COLUMNS = 80
"""A sparse product takes this many columns of the dense matrix at a time, so that they stay in the cache. It
was the fastest of ten values from 48 to 400 on an AMD Zen 1."""

aten = torch.ops.aten


def faster_products(
    device: torch.device, rows: int, width: int, in_bfloat16: bool = False
) -> AbstractContextManager[object]:
    """Return a context that speeds up a step on so many rows with so wide a network, where that pays."""
    is_large = rows * width * width >= MIN_MULTIPLICATIONS
    has_faster_way = device.type == "cpu" and (in_bfloat16 or prefers_sparse() or prefers_onednn())
    return FasterProducts(in_bfloat16) if is_large and has_faster_way else nullcontext()


def prefers_sparse() -> bool:
    """Return True with one thread on a processor with AVX2, which torch's fast embedding kernels need.

    More threads do not share the search for the nonzero entries. With two threads of an AMD Zen 3, a step of
    UDIL took 94 ms with sparse products and 84 ms without them.
    """
    return bool(torch.cpu.get_capabilities().get("avx2")) and torch.get_num_threads() == 1


def prefers_onednn() -> bool:
    """Return True on an AMD processor with AVX-512. Only AMD's processors have SSE4a."""
    features = torch.cpu.get_capabilities()
    return bool(torch.backends.mkldnn.is_available() and features.get("sse4a") and features.get("avx512_f"))


class FasterProducts(EagerDispatchMode):
    """Within this context, `product` computes each large float32 product, in backward passes too."""

    def __init__(self, in_bfloat16: bool = False) -> None:
        super().__init__()
        self.in_bfloat16 = in_bfloat16

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is aten.mm.default and _is_large_float32(*args):
            return PRODUCT(*args, self.in_bfloat16)
        if func is aten.addmm.default and not kwargs and _is_large_float32(*args[1:]):
            bias, *factors = args
            return PRODUCT(*factors, self.in_bfloat16).add_(bias)
        return func(*args, **(kwargs or {}))


def _is_large_float32(left: Tensor, right: Tensor) -> bool:
    is_plain = all(each.dtype == torch.float32 and each.layout == torch.strided for each in (left, right))
    return is_plain and min(*left.shape, *right.shape) >= MIN_SIDE


def product(left: Tensor, right: Tensor, in_bfloat16: bool = False) -> Tensor:
    """Return the product of two matrices, computed in the way that suits them and the processor."""
    if in_bfloat16:
        return (left.bfloat16() @ right.bfloat16()).float()
    if prefers_sparse():
        left_density = _density(left)
        right_density = _density(right)
        if left_density <= min(right_density, MAX_DENSITY):
            return _sparse_product(left, right)
        if right_density <= MAX_DENSITY:
            return _sparse_product(right.T, left.T).T.contiguous()
    if prefers_onednn():
        return F.linear(left.contiguous().to_mkldnn(), right.T).to_dense()
    return left @ right


torch.library.define("cltool::product", "(Tensor left, Tensor right, bool in_bfloat16) -> Tensor")
torch.library.impl("cltool::product", "cpu", product)
PRODUCT = torch.ops.cltool.product
"""`product` as one operator of torch, so that a run's GFLOPs count it as dense however it is computed."""


def _density(matrix: Tensor) -> float:
    sample = matrix.numpy(force=True)[::DENSITY_STRIDE, ::DENSITY_STRIDE]
    return np.count_nonzero(sample != 0) / sample.size


def _sparse_product(sparse: Tensor, dense: Tensor) -> Tensor:
    """Return the product of two matrices, of which the first has mostly zeros.

    Each row of the result is a weighted sum of a few rows of `dense`, which is what an embedding bag
    computes. That kernel is twice as fast as the product of torch's sparse tensors.
    """
    columns, row_starts, values = _compressed_rows(sparse)
    entries = dense.numpy(force=True)  # NumPy copies a transposed block faster than torch does.
    sums = []
    for start in range(0, entries.shape[1], BLOCK_COLUMNS):
        block = torch.from_numpy(entries[:, start : start + BLOCK_COLUMNS].copy())
        sums.append(F.embedding_bag(columns, block, row_starts, mode="sum", per_sample_weights=values))
    return torch.cat(sums, 1)


def _compressed_rows(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the nonzero entries' columns, the position of each row's first such entry, and their values.

    This takes a quarter of the time of `Tensor.to_sparse_csr`.
    """
    height, width = matrix.shape
    entries = matrix.numpy(force=True).ravel()
    positions = np.flatnonzero(entries != 0)
    row_positions = np.arange(height + 1) * width
    row_starts = positions.searchsorted(row_positions)
    columns = positions - row_positions[:-1].repeat(np.diff(row_starts))
    return torch.from_numpy(columns), torch.from_numpy(row_starts[:-1]), torch.from_numpy(entries[positions])
