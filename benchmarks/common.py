"""What the benchmarks share: a step ready to be timed, fair timing, and timed commands."""

import json
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Any

import torch

from cltool.config.presets import load_preset, resolve
from cltool.config.registry import find_method
from cltool.data.manifest import Inputs
from cltool.neural.methods.parts.samples import Samples
from cltool.neural.training.data import DomainData
from cltool.neural.training.device import using_device
from cltool.neural.training.trainer import Trainer

DIGITS = Inputs(kind="image", shape=(28, 28, 1), dtype="uint8")
OLD_DOMAINS = 10
DOMAIN_ROWS = 12_800
_UNTIL_EXIT = ExitStack()
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def ready_device(name: str) -> torch.device:
    """Set up as for a command, until the script ends."""
    return _UNTIL_EXIT.enter_context(using_device(name))


def random_domain(number: int, batch_size: int, device: torch.device) -> DomainData:
    x = torch.randint(256, (DOMAIN_ROWS, *DIGITS.shape), dtype=torch.uint8, device=device)
    y = torch.randint(10, (DOMAIN_ROWS,), device=device)
    return DomainData(number, Samples(x, y, torch.arange(DOMAIN_ROWS, device=device)), 10**6, batch_size)


def ready_step(
    method: str, device: torch.device, settings: Mapping[str, Any] | None = None
) -> Callable[[], None]:
    """The loop's own step under the `rmnist` preset, half-way through a stream of random images."""
    entry = find_method(method)
    resolved = resolve(load_preset("rmnist"), entry, settings)
    trainer = Trainer(entry, resolved, DIGITS, classes=10, seed=0, device=device)
    for number in range(OLD_DOMAINS + 1):
        domain = random_domain(number, resolved.train.batch_size, device)
        if number < OLD_DOMAINS:
            trainer.learn_domain(
                DomainData(number, domain.samples.take(domain.samples.index[:1000]), 2, domain.batch_size)
            )
    trainer.method.begin(domain)
    step, batches = (
        trainer.loop.step_function(domain, torch.zeros((), device=device)),
        trainer.batches(domain),
    )
    return lambda: step(next(batches))


def side_by_side(
    jobs: Mapping[str, Callable[[], object]], device: torch.device, calls: int = 10, rounds: int = 15
) -> dict[str, float]:
    """Median seconds a call. The jobs take turns, so that a change in the machine's load meets them all."""

    def timed(job: Callable[[], object]) -> float:
        start = perf_counter()
        for _ in range(calls):
            job()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return (perf_counter() - start) / calls

    _warm_up, *times = ([timed(job) for job in jobs.values()] for _ in range(rounds + 1))
    return dict(zip(jobs, map(median, zip(*times, strict=True)), strict=True))


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_bytes: int
    stdout: str

    @property
    def result(self) -> Any:
        return json.loads(self.stdout)


def timed_command(*words: object) -> Timed:
    """Run cltool in a process of its own, start-up included."""
    # A child starts with its parent's peak memory, so a small process in between does the measuring.
    command = [sys.executable, "-c", METER, sys.executable, "-m", "cltool", *map(str, words)]
    *lines, measures = subprocess.check_output(command, text=True).splitlines()
    seconds, peak = map(float, measures.split())
    return Timed(seconds, int(peak) * (1 if sys.platform == "darwin" else 1024), "\n".join(lines))
