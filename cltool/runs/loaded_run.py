"""A run that is open for use, with its last checkpoint loaded."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from cltool.data.names import position_of, some
from cltool.data.own.new_data import as_learned
from cltool.errors import InputError
from cltool.evaluation.scoring import give_neighbours
from cltool.named_numbers import Numbers, named_numbers
from cltool.neural.networks.decision import Decision
from cltool.neural.networks.network import Network
from cltool.neural.networks.predictor import Predictor
from cltool.neural.networks.self_supervised import NO_CLASSIFIER, SelfSupervisedNetwork
from cltool.neural.training.trainer import Trainer
from cltool.runs.checkpoint import Checkpoint
from cltool.runs.eval_data import EvalData
from cltool.runs.features import encoded_stream
from cltool.runs.folder import Run
from cltool.runs.size_guard import SizeGuard

log = logging.getLogger(__name__)


def resume(trainer: Trainer, checkpoints: list[Checkpoint]) -> None:
    checkpoints[-1].restore(trainer)
    checkpoints[0].restore_fixed(trainer)


class LoadedRun:
    def __init__(self, run: str | Path | Run, device: torch.device) -> None:
        self.run = run if isinstance(run, Run) else Run(Path(run))
        self.info = self.run.info()
        self.checkpoints = self.run.trained_checkpoints()
        with SizeGuard(self.checkpoints[0]):
            self.trainer = self.info.new_trainer(device)
        self.records = [checkpoint.record for checkpoint in self.checkpoints]
        self.manifest, self.learned = self.info.manifest_after(self.records), self.records[-1].learned
        resume(self.trainer, self.checkpoints)

    @property
    def predictor(self) -> Predictor:
        """For raw inputs."""
        return self.trainer.predictor

    @property
    def network(self) -> Network:
        """For the samples of `eval_data`, which have been through any frozen encoder."""
        return self.trainer.deployed

    def training_rows(self, number: int) -> int:
        return self.trainer.settings.training_rows(self.manifest.domains[number])

    def require_classifier(self) -> None:
        if isinstance(self.network, SelfSupervisedNetwork):
            raise InputError(NO_CLASSIFIER)

    def decision(self, threshold: Numbers = ()) -> Decision:
        """With a user's --threshold."""
        self.require_classifier()
        usage = "--threshold takes CLASS=P, with a probability from 0 to 1"
        if threshold and self.manifest.target:
            raise InputError(
                f"--threshold is about classes, and this run predicts the number '{self.manifest.target}'."
            )
        thresholds = {}
        for name, probability in named_numbers(threshold, usage):
            if not 0 <= probability <= 1:
                raise InputError(f"{usage}, not {probability:g}.")
            thresholds[position_of("class", name, self.manifest.classes)] = probability
        if thresholds and len(thresholds) == len(self.manifest.classes):
            raise InputError("Leave one class without a --threshold, for the rows that reach none.")
        return self.trainer.decision(thresholds)

    def outputs(self, x: NDArray[Any], task: int | None = None) -> Tensor:
        """For inputs as they were read."""
        return self.predictor.outputs(as_learned(x, self.manifest), task)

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
        """Load an earlier checkpoint, and afterwards the last one again."""
        checkpoint.restore(self.trainer)
        try:
            yield
        finally:
            self.checkpoints[-1].restore(self.trainer)

    def warn_if_unfinished(self) -> None:
        if self.learned < len(self.manifest.domains):
            log.warning(
                "%s is unfinished: it has learned only its first %d domain(s).", self.run.path, self.learned
            )

    @contextmanager
    def eval_data(self, stream_path: str | Path | None = None) -> Iterator[EvalData]:
        """With the run's stream, unless that is gone and the run has kept samples to stand in for it."""
        origin = self.manifest.origin
        with ExitStack() as stack:
            try:
                stream = stack.enter_context(self.run.stream(stream_path))
            except InputError as error:
                if stream_path or not (origin and self.trainer.settings.keep_test):
                    raise
                if self.info.stream_path.exists():
                    log.warning("%s", str(error).partition("\n")[0])
                log.info("Using the test samples that the run has kept, in place of its stream.")
                data = None
            else:
                data = stack.enter_context(encoded_stream(stream, self.trainer.featurizer))
                give_neighbours(self.trainer, data)
            yield EvalData(data, self.checkpoints, by_time=bool(origin and origin.by_time))
