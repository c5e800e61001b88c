"""From a stream to samples on the device, one domain at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from cltool.config.settings import MOST_CALIBRATION_ROWS, TrainSettings
from cltool.data.manifest import Part
from cltool.data.reader import SLAB_BYTES, Selection
from cltool.learners.base import Readable
from cltool.neural.methods.parts.samples import Domain, Samples


@dataclass(frozen=True)
class DomainData(Domain):
    """A domain, with what only the trainer needs to know of it."""

    classes: int = 0
    """Of this domain and the earlier ones together."""
    validation: Samples | None = None
    """For the plateau schedule."""
    calibration: Samples | None = None


def step_budget(stream: Readable, numbers: Sequence[int], settings: TrainSettings) -> int:
    rows = (settings.training_rows(stream.manifest.domains[number]) for number in numbers)
    return sum(map(settings.steps_for, rows))


def load_domain(
    stream: Readable, numbers: Sequence[int], settings: TrainSettings, device: torch.device
) -> DomainData:
    """One domain, or several pooled into one."""
    manifest = stream.manifest
    counts = [settings.training_rows(manifest.domains[number]) for number in numbers]
    x = torch.empty(
        sum(counts), *manifest.inputs.shape, dtype=getattr(torch, manifest.inputs.dtype), device=device
    )
    y = torch.empty(len(x), dtype=getattr(torch, manifest.y_dtype), device=device)
    for number, x_part, y_part in zip(numbers, x.split(counts), y.split(counts), strict=True):
        size = max(1, SLAB_BYTES // x[0].nbytes)  # so that the domain is never in memory twice
        for start in range(0, len(y_part), size):
            rows = slice(start, min(start + size, len(y_part)))
            x_part[rows], y_part[rows] = map(torch.from_numpy, stream.read(number, "train", rows))
    task = y.new_tensor(numbers).repeat_interleave(y.new_tensor(counts)) if manifest.tasks else None
    validation = [read_validation(stream, n, settings) for n in numbers if settings.schedule == "plateau"]
    held_out = [
        read_samples(stream, number, "train", slice(start, start + MOST_CALIBRATION_ROWS))
        for number, start in zip(numbers, counts, strict=True)
        if settings.calibration
    ]
    return DomainData(
        numbers[0],
        Samples.of(x, y, task),
        step_budget(stream, numbers, settings),
        batch_size=min(settings.batch_size, max(len(x), 2)),  # BatchNorm needs two rows, if only one twice
        class_weights=_balancing_weights(y) if settings.is_balanced else None,
        classes=len(manifest.classes),
        validation=Samples.joined(validation, device) if validation else None,
        calibration=Samples.joined(held_out, device) if held_out else None,
    )


def _balancing_weights(y: torch.Tensor) -> torch.Tensor:
    """Their mean over the samples is 1, and so is an absent class's."""
    counts = y.bincount()
    return torch.where(counts > 0, len(y) / (counts.count_nonzero() * counts), 1)


def batch_rows(domain: Domain, seed: int) -> Iterator[torch.Tensor]:
    """Rows for each step. A batch runs on into the next shuffled epoch, so none is short."""
    y, weights = domain.samples.y, domain.class_weights
    generator, queue = torch.Generator(y.device).manual_seed(seed), domain.samples.index[:0]
    while True:
        while len(queue) < domain.batch_size:
            if weights is None:
                epoch = torch.randperm(len(y), generator=generator, device=y.device)
            else:
                epoch = weights[y].multinomial(len(y), replacement=True, generator=generator)
            queue = torch.cat([queue, epoch])
        yield queue[: domain.batch_size]
        queue = queue[domain.batch_size :]


def exact_batch_rows(domain: Domain, seed: int) -> Iterator[torch.Tensor]:
    """Rows for each step. An epoch has every row once, so its last batch may be short."""
    count, device = len(domain.samples), domain.samples.y.device
    if count == 1:
        yield from batch_rows(domain, seed)
    starts = list(range(domain.batch_size, count, domain.batch_size))
    if count % domain.batch_size == 1 and domain.batch_size > 2:  # BatchNorm needs two rows
        starts[-1] -= 1
    generator = torch.Generator(device).manual_seed(seed)
    while True:
        yield from torch.randperm(count, generator=generator, device=device).tensor_split(starts)


def read_samples(stream: Readable, number: int, part: Part, rows: Selection = slice(None)) -> Samples:
    x, y = map(torch.from_numpy, stream.read(number, part, rows))
    return Samples.of(x, y, torch.full_like(y, number) if stream.manifest.tasks else None)


def read_validation(stream: Readable, number: int, settings: TrainSettings) -> Samples:
    domain = stream.manifest.domains[number]
    return read_samples(stream, number, "train", slice(domain.train - settings.validation_rows(domain), None))
