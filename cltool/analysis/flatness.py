"""The robust empirical risk: the worst that a model gets when its weights move by up to a given length."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils import get_total_norm

from cltool.progress import progress_bar
from cltool.runs.eval_data import Evidence
from cltool.runs.loaded_run import Trained
from cltool.training.device import seeded

SAMPLES, BATCH = 512, 128
RANDOM_STARTS, STEPS = 2, 10


@dataclass(frozen=True)
class Flatness:
    """On training samples. The errors are shares of 1, and the robust figures lower estimates."""

    radius: float
    loss: float
    robust_loss: float
    error: float
    robust_error: float


def flatness(trained: Trained, evidence: Evidence, numbers: Sequence[int], radius: float) -> Flatness:
    """Of the last model on the domains with those `numbers`, which weigh the same."""
    device, most = trained.learner.device, ceil(SAMPLES / len(numbers))
    model = deepcopy(trained.learner.deployed).eval().requires_grad_()
    model.in_bfloat16 = False  # which would round a small move away
    draws = [evidence.train(number, trained.training_rows(number), most) for number in numbers]
    x, y = (torch.cat(each).to(device) for each in zip(*draws, strict=True))
    shares = torch.cat([torch.full([len(labels)], 1 / len(labels) / len(draws)) for _, labels in draws]).to(
        device
    )

    def measure() -> Tensor:
        risks = torch.zeros(2, device=device)
        for inputs, labels, weights in zip(*(each.split(BATCH) for each in (x, y, shares)), strict=True):
            logits = model(inputs, model.tasks_of(labels)).logits
            (loss := weights @ F.cross_entropy(logits, labels, reduction="none")).backward()
            risks += torch.stack([loss.detach(), weights @ (logits.argmax(1) != labels).float()])
        return risks

    with seeded(device, 0, "flatness"):
        (loss, error), (robust_loss, robust_error) = worst_nearby(
            list(model.parameters()), measure, radius
        ).tolist()
    return Flatness(radius, loss, robust_loss, error, robust_error)


def worst_nearby(
    weights: Sequence[Tensor], measure: Callable[[], Tensor], radius: float, steps: int = STEPS
) -> Tensor:
    """What `measure` returns at the `weights`, and the largest that it returned within `radius` of them.

    It leaves behind the gradient to climb. Climbs start at the centre, and at random points of the sphere.
    """
    centre, seen = [weight.detach().clone() for weight in weights], []

    def visit(offsets: Sequence[Tensor]) -> list[Tensor]:
        for weight, middle, offset in zip(weights, centre, offsets, strict=True):
            weight.data, weight.grad = middle + offset, torch.zeros_like(middle)
        seen.append(measure())
        return [weight.grad for weight in weights if weight.grad is not None]

    with progress_bar("Climbing the loss", 1 + RANDOM_STARTS) as advance:
        for start in range(1 + RANDOM_STARTS):
            offsets = _with_length([torch.randn_like(each) for each in centre], radius if start else 0)
            for _ in range(steps):
                climb = _with_length(visit(offsets), radius / 4)
                offsets = list(map(torch.add, offsets, climb))
                offsets = _with_length(offsets, min(radius, float(get_total_norm(offsets))))
            visit(offsets)
            advance(1)
    for weight, middle in zip(weights, centre, strict=True):
        weight.data, weight.grad = middle, None
    return torch.stack([seen[0], torch.stack(seen).amax(0)])


def _with_length(parts: list[Tensor], length: float) -> list[Tensor]:
    factor = length / norm if (norm := float(get_total_norm(parts))) else 0
    return [factor * part for part in parts]
