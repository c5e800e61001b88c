"""From a stream to tensors on the device, one domain at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cltool.config.settings import TrainSettings
from cltool.methods.parts.samples import Domain, Samples
from cltool.models.network import Network
from cltool.streams.manifest import Part
from cltool.streams.reader import SLAB_BYTES, Stream

Labelled = tuple[Tensor, Tensor]
"""Inputs and their labels."""


def step_budget(stream: Stream, numbers: Sequence[int], settings: TrainSettings) -> int:
    rows = (settings.training_rows(stream.manifest.domains[number].train) for number in numbers)
    return sum(map(settings.steps_for, rows))


def load_domain(
    stream: Stream, numbers: Sequence[int], settings: TrainSettings, device: torch.device
) -> Domain:
    """The training samples of one domain, or of several pooled into one."""
    counts = [settings.training_rows(stream.manifest.domains[number].train) for number in numbers]
    total, inputs = sum(counts), stream.manifest.inputs
    x = torch.empty(total, *inputs.shape, dtype=getattr(torch, inputs.dtype), device=device)
    y = torch.empty(total, dtype=torch.long, device=device)
    for number, x_part, y_part in zip(numbers, x.split(counts), y.split(counts), strict=True):
        size = max(1, SLAB_BYTES // x[0].nbytes)  # so that the domain is never in memory twice
        for start in range(0, len(y_part), size):
            rows = slice(start, min(start + size, len(y_part)))
            x_part[rows], y_part[rows] = map(torch.from_numpy, stream.read(number, "train", rows))
    samples = Samples(x, y, torch.arange(total, device=device))
    # BatchNorm needs two rows, so a lone sample is taken twice.
    batch_size = min(settings.batch_size, max(total, 2))
    return Domain(numbers[0], samples, step_budget(stream, numbers, settings), batch_size)


def load_held_out(
    stream: Stream, numbers: Sequence[int], settings: TrainSettings, device: torch.device
) -> Labelled | None:
    """The validation samples of those domains, if the schedule needs them and there are any."""
    if settings.schedule != "plateau":
        return None
    cuts = {number: settings.training_rows(stream.manifest.domains[number].train) for number in numbers}
    parts = [read_part(stream, number, "train", cut) for number, cut in cuts.items()]
    x, y = (torch.cat(each).to(device) for each in zip(*parts, strict=True))
    return (x, y) if len(y) else None


def read_part(stream: Stream, number: int, part: Part, start: int = 0) -> Labelled:
    x, y = stream.read(number, part, slice(start, None))
    return torch.from_numpy(x), torch.from_numpy(y)


def as_input(model: Network, samples: Labelled) -> tuple[Tensor, Tensor | None]:
    """The inputs and, on a stream of tasks, each one's task, on the model's device."""
    x, y = (tensor.to(model.head.weight.device) for tensor in samples)
    return x, model.tasks_of(y)


def predicted(model: Network, samples: Labelled) -> Tensor:
    return model.logits(*as_input(model, samples)).argmax(1).cpu()


def accuracy(model: Network, samples: Labelled | None) -> float | None:
    """In percent."""
    if samples is None:
        return None
    _, y = samples
    return 100 * int((predicted(model, samples) == y).sum()) / len(y)


def score_test(model: Network, stream: Stream, scored: range) -> list[float | None]:
    """On the `scored` domains. The others get None."""
    numbers = range(len(stream.manifest.domains))
    return [accuracy(model, read_part(stream, n, "test")) if n in scored else None for n in numbers]


def score_validation(
    model: Network, stream: Stream, learned: int, settings: TrainSettings
) -> list[float | None]:
    """On the held-out samples of each domain learned so far; None where there are none."""
    scores = []
    for number, domain in enumerate(stream.manifest.domains[:learned]):
        cut = settings.training_rows(domain.train)
        scores.append(
            accuracy(model, read_part(stream, number, "train", cut)) if cut < domain.train else None
        )
    return scores
