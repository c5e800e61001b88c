"""Counting the floating-point operations of matrix products, convolutions, attention and linear solves."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

aten = torch.ops.aten
FORMULAS: dict[Any, Callable[..., int]] = {
    **flop_registry,
    aten.addmm_: flop_registry[aten.addmm],
    aten._scaled_dot_product_flash_attention_for_cpu: flop_registry[aten._scaled_dot_product_flash_attention],
    aten._scaled_dot_product_flash_attention_for_cpu_backward: flop_registry[
        aten._scaled_dot_product_flash_attention_backward
    ],
    aten.linalg_cholesky_ex: lambda matrix, *_, **__: matrix.numel() * matrix.shape[-1] // 3,
    aten.cholesky_solve: lambda right, factor, *_, **__: 2 * right.numel() * factor.shape[-1],
}


class FlopCounter(TorchDispatchMode):
    """It has the formulas of torch's FlopCounterMode, which itself hooks modules and decomposes kernels."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.total = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes seconds

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := FORMULAS.get(func.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
        return result


class SampledFlops:
    """Counting slows a call, so a repeated call is counted once, and its cost is scaled by the rows."""

    def __init__(self) -> None:
        self.total, self.per_row = 0.0, 0.0

    def run(self, call: Callable[[], None], rows: int, counts: bool) -> None:
        if counts:
            with (counter := FlopCounter()):
                call()
            self.per_row = counter.total / rows
        else:
            call()
        self.total += self.per_row * rows
