"""This module counts floating-point operations in matrix products, convolutions, attention and solvers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from cltool.neural.training.dispatch import EagerDispatchMode
from cltool.neural.training.products import PRODUCT

aten = torch.ops.aten
FORMULAS: dict[Any, Callable[..., int]] = {
    **flop_registry,
    aten.addmm_: flop_registry[aten.addmm],
    aten._scaled_dot_product_flash_attention_for_cpu: flop_registry[aten._scaled_dot_product_flash_attention],
    aten._scaled_dot_product_flash_attention_for_cpu_backward: flop_registry[
        aten._scaled_dot_product_flash_attention_backward
    ],
    PRODUCT: flop_registry[aten.mm],
    aten.linalg_cholesky_ex: lambda matrix, *_, **__: matrix.numel() * matrix.shape[-1] // 3,
    aten.cholesky_solve: lambda right, factor, *_, **__: 2 * right.numel() * factor.shape[-1],
}


class FlopCounter(EagerDispatchMode):
    """Count in `total` the floating-point operations that torch executes within this context.

    It uses the formulas of torch's FlopCounterMode, without that class's module hooks and decomposed kernels.
    """

    def __init__(self) -> None:
        super().__init__()
        self.total = 0

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := FORMULAS.get(func.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
        return result


class SampledFlops:
    """Estimate the operations of a repeated call from a few counted calls, because counting is slow."""

    def __init__(self) -> None:
        self.total = 0.0
        self.per_row = 0.0

    def run(self, call: Callable[[], None], rows: int, counts: bool) -> None:
        """Make the call, and add its cost. Unless it `counts`, the last measured cost per row is assumed."""
        if counts:
            with (counter := FlopCounter()):
                call()
            self.per_row = counter.total / rows
        else:
            call()
        self.total += self.per_row * rows
