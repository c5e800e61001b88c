"""Telling the user at the start that a run will be long."""

import logging
from time import perf_counter

import torch

from cltool.neural.methods.parts.rehearsal import Rehearsal
from cltool.neural.pretrained.adopted import Adopted
from cltool.neural.training.trainer import Trainer
from cltool.text import duration

log = logging.getLogger(__name__)

LONG_SECONDS = 1800
PROBE_ROWS = 128


def warn_if_long(trainer: Trainer, steps: int, fast_form: str | None) -> None:
    """On a CPU, time the model alone. A method's own work comes on top, so the forecast is a lower bound."""
    if trainer.device.type != "cpu" or not steps or not trainer.method.takes_steps:
        return
    if trainer.deployed.inputs.kind == "tokens" or isinstance(trainer.deployed.encoder, Adopted):
        return  # zeros are no fair probe of those
    method, rows = trainer.method, trainer.settings.batch_size
    if isinstance(method, Rehearsal):
        rows += method.memory.settings.full_batch
    probe = torch.zeros(PROBE_ROWS, *method.model.inputs.shape)

    def forward_seconds() -> float:
        start = perf_counter()
        method.model.features(probe)
        return perf_counter() - start

    # The first pass pays for set-up, and a backward pass costs about two forward ones.
    seconds = 3 * min(forward_seconds() for _ in range(2)) * steps * rows / PROBE_ROWS
    if seconds > LONG_SECONDS:
        remedy = f"--preset {fast_form} is made for a CPU" if fast_form else "Use a GPU, or lower train.steps"
        log.warning("On this CPU the run may take hours: %s or more. %s.", duration(seconds), remedy)
