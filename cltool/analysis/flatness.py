"""The robust empirical risk: the worst that a model gets when its weights move by up to a given length."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from cltool.analysis.networks import as_samples, network_of, trainer_of
from cltool.neural.methods.parts.samples import Samples
from cltool.neural.training.device import seeded
from cltool.progress import progress_bar
from cltool.runs.eval_data import EvalData
from cltool.runs.loaded_run import LoadedRun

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


def flatness(loaded: LoadedRun, eval_data: EvalData, numbers: Sequence[int], radius: float) -> Flatness:
    """Of the last model on the domains with those `numbers`, which weigh the same."""
    device, most = trainer_of(loaded).device, ceil(SAMPLES / len(numbers))
    model = deepcopy(network_of(loaded)).eval().requires_grad_()
    model.in_bfloat16 = False  # which would round a small move away
    draws = [as_samples(eval_data.train(number, most)) for number in numbers]
    samples = Samples.joined(draws, device)
    shares = torch.cat([torch.full([len(each)], 1 / len(each) / len(draws), device=device) for each in draws])

    def measure() -> Tensor:
        risks, objective = torch.zeros(2, device=device), model.objective
        for batch, weights in zip(samples.batches(BATCH), shares.split(BATCH), strict=True):
            logits = model(batch.x, batch.task).logits
            (loss := weights @ objective.loss(logits, batch.y, reduction="none")).backward()
            risks += torch.stack([loss.detach(), weights @ (objective.decode(logits) != batch.y).float()])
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

    `measure` must leave its gradient in the weights. Ascents start at the centre and on the sphere.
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
