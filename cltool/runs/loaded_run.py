"""A run that is open for use, with its last checkpoint loaded."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from torch import Tensor

from cltool.errors import InputError
from cltool.runs.checkpoint import ENCODER, Checkpoint
from cltool.runs.eval_data import Evidence
from cltool.runs.folder import Run
from cltool.runs.size_guard import Allowance
from cltool.streams.names import some
from cltool.training.features import as_learned
from cltool.training.trainer import Learner

log = logging.getLogger(__name__)


def resume(learner: Learner, checkpoints: list[Checkpoint]) -> None:
    checkpoints[-1].restore(learner)
    if learner.frozen:
        checkpoints[0].restore(learner.frozen.module, ENCODER)


class Trained:
    def __init__(self, path: str | Path, device: torch.device) -> None:
        self.run = Run(Path(path))
        self.info = self.run.info()
        self.checkpoints = self.run.trained_checkpoints()
        with Allowance(self.checkpoints[0].folder):
            self.learner = self.info.new_learner(device)
        self.records = [checkpoint.record for checkpoint in self.checkpoints]
        self.manifest, self.learned = self.info.manifest_after(self.records), self.records[-1].learned
        resume(self.learner, self.checkpoints)

    def encoded(self, x: Tensor) -> Tensor:
        """From samples as a stream stores them to what the network takes, on its device."""
        return self.learner.frozen(x) if self.learner.frozen else x.to(self.learner.device)

    def training_rows(self, number: int) -> int:
        return self.learner.settings.training_rows(self.manifest.domains[number].train)

    def task_named(self, name: str | None) -> int | None:
        """The task that a user's --task stands for: its name, or its number from 1."""
        names = self.manifest.names[: self.learned]
        if not self.manifest.tasks:
            if name is not None:
                raise InputError(
                    f"{self.run.path} learned domains with one head for all, so it takes no --task."
                )
            return None
        places = {str(n + 1): n for n in range(len(names))} | {
            each.lower(): n for n, each in enumerate(names)
        }
        if (place := places.get(str(name).strip().lower())) is None:
            raise InputError(
                f"{self.run.path} has a head for each task. Choose one with --task, "
                f"from 1 to {len(names)} or by name: {some(names)}."
            )
        return place

    @contextmanager
    def at(self, checkpoint: Checkpoint) -> Iterator[None]:
        """Go back to an earlier checkpoint for a while."""
        checkpoint.restore(self.learner)
        try:
            yield
        finally:
            self.checkpoints[-1].restore(self.learner)

    def warn_if_unfinished(self) -> None:
        if self.learned < len(self.manifest.domains):
            log.warning(
                "%s is unfinished: it has learned only its first %d domain(s).", self.run.path, self.learned
            )

    @contextmanager
    def evidence(self, stream_path: str | Path | None = None) -> Iterator[Evidence]:
        """With the run's stream, unless that is gone and the run has kept samples to stand in for it."""
        origin = self.manifest.origin
        with ExitStack() as stack:
            try:
                stream = stack.enter_context(self.run.stream(stream_path))
            except InputError as error:
                if stream_path or not (origin and self.learner.settings.keep_test):
                    raise
                if self.info.stream_path.exists():
                    log.warning("%s", str(error).partition("\n")[0])
                log.info("Using the test samples that the run has kept, in place of its stream.")
                data = None
            else:
                data = stack.enter_context(as_learned(stream, self.learner.frozen))
            yield Evidence(data, self.checkpoints, by_time=bool(origin and origin.by_time))
