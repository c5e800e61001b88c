"""Measure what a method's steps will cost on later domains, by a short trial with a throwaway trainer."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter

import torch

from cltool.neural.methods.parts.samples import Samples
from cltool.neural.training.data import DomainData
from cltool.neural.training.device import seeded
from cltool.neural.training.trainer import Trainer
from cltool.progress import log_level, quietly

TIMED_STEPS = 4
"""A trial times this many steps of each domain, after one to warm up. It was chosen by judgement."""
MAX_PARAMETERS = 100_000_000
"""A second copy of a larger model might not fit into memory. The limit was chosen by judgement."""


def time_steps(
    trainer: Trainer,
    new_trainer: Callable[[], Trainer],
    domain: DomainData,
    tasks: Sequence[Sequence[int]],
    memory_size: int,
    domains: int,
    max_seconds: float,
) -> list[float]:
    """Return the seconds that a step of `trainer`'s method takes on each of a run's first `domains`.

    A trainer from `new_trainer` takes a few steps on samples of `domain` in the role of each domain in turn,
    so `trainer` and the random generators stay as they are. After two domains, the trial ends as soon as it
    has used `max_seconds`. The result is empty if no trial is possible.
    """
    if not trainer.method.takes_steps_in(replace(domain, number=1)):
        return [0, 0]
    parameters = sum(parameter.numel() for parameter in trainer.method.model.parameters())
    if trainer.device.type != "cpu" or parameters > MAX_PARAMETERS:  # a GPU's steps return before they end
        return []
    deadline = perf_counter() + max_seconds
    rows = max(memory_size, (TIMED_STEPS + 1) * domain.batch_size)
    seconds: list[float] = []
    with seeded(trainer.device, 0, "trial"), quietly(), log_level(logging.getLogger("cltool"), logging.ERROR):
        try:
            copy = new_trainer()
            copy.fixed.load({key: tensor.clone() for key, tensor in trainer.fixed.tensors().items()})
            # A trained encoder has more zeros among its activations, which makes sparse products faster.
            copy.method.model.encoder.load_state_dict(trainer.method.model.encoder.state_dict(), strict=False)
            while len(seconds) < domains and (len(seconds) < 2 or perf_counter() < deadline):
                seconds.append(_seconds_per_step(copy, _short_domain(domain, len(seconds), rows, tasks)))
        except Exception:  # the run itself may well succeed, and then only lacks an early estimate
            return []
    return seconds


def _short_domain(domain: DomainData, number: int, rows: int, tasks: Sequence[Sequence[int]]) -> DomainData:
    """Return up to `rows` samples of `domain` as the domain `number`, with that task's labels if any."""
    x = domain.samples.x[:rows].clone()
    samples = Samples.of(x, domain.samples.y[:rows].clone())
    if tasks:
        classes = torch.tensor(tasks[number])
        y = classes[samples.index % len(classes)]
        samples = Samples.of(x, y, torch.full_like(y, number))
    short = replace(domain, number=number, samples=samples, steps=TIMED_STEPS + 1)
    return replace(short, validation=None, calibration=None, people=None)


def _seconds_per_step(trainer: Trainer, domain: DomainData) -> float:
    ends: list[float] = []
    trainer.learn_domain(domain, lambda steps: ends.append(perf_counter()))
    return (ends[-1] - ends[0]) / TIMED_STEPS
