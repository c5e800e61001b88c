"""A run that is in memory until it is saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from cltool.data.reader import IN_MEMORY
from cltool.errors import InputError
from cltool.runs.checkpoint import TRAINING, Checkpoint
from cltool.runs.events import Log
from cltool.runs.folder import Run
from cltool.runs.info import RunInfo
from cltool.runs.results import save_results


@dataclass
class Contents:
    info: RunInfo | None = None
    checkpoints: list[Checkpoint] = field(default_factory=list)
    log: Log = field(default_factory=Log)


@dataclass(frozen=True)
class HeldRun(Run):
    path: Path = IN_MEMORY
    contents: Contents = field(default_factory=Contents)

    @classmethod
    def copy_of(cls, run: Run) -> Self:
        held = [Checkpoint(IN_MEMORY, each.record, each.files()) for each in run.trained_checkpoints()]
        return cls(contents=Contents(run.info(), held, Log(events=run.log().events)))

    def write(self, run: Run, force: bool) -> None:
        """Without `force`, a run that is there already must be an earlier state of this one."""
        run.require_place()
        mine = self.checkpoints()
        with run.writing():
            theirs = [each.record for each in run.checkpoints()] if run.exists() and not force else []
            if theirs != [each.record for each in mine[: len(theirs)]]:
                raise InputError(f"{run.path} holds another run. Choose another path, or pass force=True.")
            if not theirs:
                run.set_updates_aside()
                run.clear()
                run.save_info(self.info())
                run.save_log(self.log())
            for checkpoint in mine[len(theirs) :]:
                run.add_checkpoint(checkpoint)
            run.drop_training_state(slice(1, 1 + sum(not each.is_whole for each in mine)))
            save_results(run, [each.record for each in mine])

    def exists(self) -> bool:
        return self.contents.info is not None

    def info(self) -> RunInfo:
        assert self.contents.info
        return self.contents.info

    def save_info(self, info: RunInfo) -> None:
        self.contents.info = info

    def checkpoints(self) -> list[Checkpoint]:
        return list(self.contents.checkpoints)

    def add_checkpoint(self, checkpoint: Checkpoint) -> Checkpoint:
        self.contents.checkpoints.append(checkpoint)
        return checkpoint

    def drop_training_state(self, versions: slice) -> None:
        self.contents.checkpoints[versions] = [
            replace(each, held={name: data for name, data in each.files().items() if name != TRAINING})
            for each in self.contents.checkpoints[versions]
        ]

    def log(self) -> Log:
        return self.contents.log

    def save_results(self, results: dict[str, Any]) -> None:
        """They follow from the checkpoints."""

    def set_updates_aside(self) -> None:
        """It starts only once."""

    def clear(self) -> None:
        self.contents.checkpoints.clear()

    @contextmanager
    def writing(self) -> Iterator[None]:
        yield
