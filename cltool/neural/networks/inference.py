"""Running a module over any number of samples."""

from math import prod

from torch import Tensor

INFERENCE_VALUES = 2**20
"""Values in one batch of inference: enough to fill a CPU's cache, and no more."""


def batches(x: Tensor, width: int = 0) -> tuple[Tensor, ...]:
    """`width` is that of the module's output, in case it is wider than a sample."""
    scale = 16 if x.is_cuda else 1
    return x.split(max(64, scale * INFERENCE_VALUES // max(prod(x.shape[1:]), width // 2)))
