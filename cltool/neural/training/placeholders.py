"""A plugin may add modules in `begin` or `end`, and only its own code can make those again for loading."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from cltool.neural.methods.base import Method
from cltool.neural.methods.parts.samples import Domain, Samples
from cltool.neural.training.device import seeded
from cltool.progress import log_level


def run_hooks(method: Method[Any], number: int, tasks: Sequence[Sequence[int]], device: torch.device) -> None:
    """Begin and end a made-up domain. If a hook fails on it, `load_state` names what is missing."""
    model = method.model
    classes = tasks[number] if tasks else range(2 if model.objective.kind == "numbers" else len(model.head))
    labels = torch.tensor(2 * list(classes), device=device)
    x = torch.stack([torch.full(model.inputs.shape, label) for label in labels.tolist()])
    samples = Samples.of(
        x.to(device, getattr(torch, model.inputs.dtype)),
        labels.to(model.objective.dtype),
        torch.full_like(labels, number) if tasks else None,
    )
    for hook in (method.begin, method.end):
        with suppress(Exception), log_level(logging.getLogger("cltool"), logging.ERROR), seeded(device, 0):
            hook(Domain(number, samples, steps=1, batch_size=2))
        method.to(device)
    method.zero_grad()
