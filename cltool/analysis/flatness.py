"""Estimate the robust empirical risk, which is the worst training loss within a distance of the weights."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from cltool.analysis.networks import as_samples, network_of, trainer_of
from cltool.errors import InputError
from cltool.neural.methods.parts.samples import Samples
from cltool.neural.training.device import seeded
from cltool.progress import progress_bar
from cltool.runs.eval_data import EvalData
from cltool.runs.loaded_run import LoadedRun

# CoSCL's supplement gives no estimator. These values were chosen by judgement, to keep the search short.
SAMPLES = 512
BATCH = 128
RANDOM_STARTS = 2
STEPS = 10
STEPS_PER_RADIUS = 4
"""Each step of gradient ascent is as long as the radius divided by this."""


@dataclass(frozen=True)
class Flatness:
    """The training loss and error at a model's weights, and the worst ones found within `radius` of them.

    Errors lie between 0 and 1. The search may miss the true worst case, so the robust values can be too low.
    """

    radius: float
    loss: float
    robust_loss: float
    error: float
    robust_error: float


def flatness(loaded: LoadedRun, eval_data: EvalData, numbers: Sequence[int], radius: float) -> Flatness:
    """Measure the final model's flatness on training samples of these domains, weighted equally."""
    device = trainer_of(loaded).device
    per_domain = ceil(SAMPLES / len(numbers))
    model = deepcopy(network_of(loaded)).eval()
    model.in_bfloat16 = False  # bfloat16 would round a small change of the weights away
    draws = [as_samples(eval_data.train(number, per_domain)) for number in numbers]
    samples = Samples.joined(draws, device)
    shares = torch.cat([torch.full([len(each)], 1 / len(each) / len(draws), device=device) for each in draws])

    def measure() -> Tensor:
        risks = torch.zeros(2, device=device)
        objective = model.objective
        for batch, weights in zip(samples.batches(BATCH), shares.split(BATCH), strict=True):
            logits = model(batch.x, batch.task).logits
            loss = weights @ objective.loss(logits, batch.y, reduction="none")
            if not loss.requires_grad:
                raise InputError(
                    "Flatness and the bounds are measured by changing a model's weights, "
                    f"but {loaded.info.method} predicts without any. Analyse a run of another method."
                )
            loss.backward()
            risks += torch.stack([loss.detach(), weights @ (objective.decode(logits) != batch.y).float()])
        return risks

    with seeded(device, 0, "flatness"):
        at_centre, worst = worst_nearby(list(model.parameters()), measure, radius).tolist()
    loss, error = at_centre
    robust_loss, robust_error = worst
    return Flatness(radius, loss, robust_loss, error, robust_error)


def worst_nearby(
    weights: Sequence[Tensor], measure: Callable[[], Tensor], radius: float, steps: int = STEPS
) -> Tensor:
    """Return the values of `measure` at the `weights`, and the largest ones found within `radius` of them.

    The search is projected gradient ascent, from the weights themselves and from random points at that
    distance. `measure` must leave its gradient in the weights, which are restored afterwards. So are their
    `requires_grad` flags, because a copy of a model shares its frozen pretrained weights with the original.
    """
    centre = [weight.detach().clone() for weight in weights]
    frozen = [weight for weight in weights if not weight.requires_grad]
    for weight in frozen:
        weight.requires_grad_(True)
    seen = []

    def visit(offsets: Sequence[Tensor]) -> list[Tensor]:
        for weight, middle, offset in zip(weights, centre, offsets, strict=True):
            weight.data = middle + offset
            weight.grad = torch.zeros_like(middle)
        seen.append(measure())
        return [weight.grad for weight in weights if weight.grad is not None]

    with progress_bar("Searching for the worst nearby weights", 1 + RANDOM_STARTS) as advance:
        for start in range(1 + RANDOM_STARTS):
            offsets = _with_length([torch.randn_like(each) for each in centre], radius if start else 0)
            for _ in range(steps):
                climb = _with_length(visit(offsets), radius / STEPS_PER_RADIUS)
                offsets = list(map(torch.add, offsets, climb))
                offsets = _with_length(offsets, min(radius, float(get_total_norm(offsets))))
            visit(offsets)
            advance(1)
    for weight, middle in zip(weights, centre, strict=True):
        weight.data = middle
        weight.grad = None
    for weight in frozen:
        weight.requires_grad_(False)
    return torch.stack([seen[0], torch.stack(seen).amax(0)])


def _with_length(tensors: list[Tensor], length: float) -> list[Tensor]:
    """Scale the tensors so that together they have this Euclidean norm. Zeros stay zeros."""
    norm = float(get_total_norm(tensors))
    factor = length / norm if norm else 0
    return [factor * tensor for tensor in tensors]
