"""Keeping a run's settings from declaring a model that its files do not hold."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from cltool.errors import InputError

SPARE_BYTES = 2**28
"""For the temporary tensors of building a model."""
TENSOR_BYTES = 4096
"""What any tensor costs, with its module."""
FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)


class SizeGuard(TorchFunctionMode):
    """Within this, new tensors may together take about twice the `stored_bytes`."""

    def __init__(self, stored_bytes: int) -> None:
        super().__init__()
        self.left = SPARE_BYTES + 2 * stored_bytes

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in FACTORIES and args:
            shape = args[0] if isinstance(args[0], Sequence) else args
            itemsize = (kwargs.get("dtype") or torch.float32).itemsize
            self.left -= TENSOR_BYTES + (0 if str(kwargs.get("device")) == "meta" else prod(shape) * itemsize)
            if self.left < 0:
                raise InputError("The run's settings declare a far larger model than its files hold.")
        return func(*args, **kwargs)
