"""The run folder. docs/formats.md describes its layout."""

import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cltool.config.settings import RunSettings
from cltool.data.names import some
from cltool.data.reader import Stream, open_stream
from cltool.errors import InputError
from cltool.files import PARTIAL_PREFIX, atomic_write
from cltool.neural.training.state import Tensors
from cltool.neural.training.trainer import Trainer
from cltool.runs.checked_json import read_checked, write_checked
from cltool.runs.checkpoint import TRAINING, Checkpoint, Record
from cltool.runs.events import Event, Log
from cltool.runs.info import RunInfo

log = logging.getLogger(__name__)

INFO, RESULTS, CHECKPOINTS, LOCK = "run.json", "results.json", "checkpoints", ".lock"
HISTORY, REPLACED = "history.json", "replaced-"
START_AGAIN = "Choose another --out, or start again with --force."


@dataclass(frozen=True)
class Run:
    path: Path

    def exists(self) -> bool:
        return (self.path / INFO).is_file()

    def info(self) -> RunInfo:
        if not self.exists():
            raise InputError(f"{self.path} is not a run: it has no {INFO}. `cltool train` makes one.")
        self._refuse_links(self.path / INFO)
        return read_checked(self.path / INFO, RunInfo, "Restore it, or train again with --force.")

    def checkpoints(self) -> list[Checkpoint]:
        """All of them in order, each one verified."""
        checkpoints = [Checkpoint.open(folder) for folder in self._checkpoint_folders()]
        expected, info = 0, self.info()
        for position, checkpoint in enumerate(checkpoints):
            record = checkpoint.record
            if record.learned_before != expected or (record.learned > 0) != (position > 0):
                raise InputError(
                    f"The checkpoint before {checkpoint.folder} is missing.\n"
                    "Restore it, or delete that folder and the later ones and repeat the train command."
                )
            domains = len(info.manifest_after([record]).domains)
            if len(record.accuracy) != domains or not (position == 0 or expected < record.learned <= domains):
                raise InputError(
                    f"{checkpoint.folder} does not fit the domains of {self.path}. Delete it and later ones."
                )
            expected = record.learned
        return checkpoints

    def trained_checkpoints(self) -> list[Checkpoint]:
        """As `checkpoints`, for the commands that need a domain to have been learned."""
        if len(checkpoints := self.checkpoints()) < 2:
            raise InputError(f"{self.path} has not learned a domain yet. Repeat its train command.")
        return checkpoints

    def files(self) -> list[Path]:
        """All that a command reads of this run."""
        return [
            self.path / INFO,
            self.path / HISTORY,
            self.info().stream_path,
            *(self.path / CHECKPOINTS).glob("*/*"),
        ]

    def is_finished(self) -> bool:
        """Whether the last domain has a checkpoint. It is not verified here."""
        return self.exists() and self._checkpoint_folder(len(self.info().manifest.domains)).is_dir()

    @contextmanager
    def stream(self, path: str | Path | None = None) -> Iterator[Stream]:
        """The run's stream: at `path`, or where it was in training."""
        info = self.info()
        if path is None and not info.stream_path.is_file():
            raise InputError(f"The stream of {self.path} is no longer at {info.stream_path}. Pass --stream.")
        with open_stream(Path(path or info.stream_path)) as stream:
            self.require_stream(stream, "Pass the run's own stream with --stream.")
            yield stream

    def require_stream(self, stream: Stream, remedy: str) -> None:
        if stream.digest != (digest := self.info().stream_digest):
            raise InputError(
                f"{stream.path} is not the stream that {self.path} was trained on: "
                f"its digest is {stream.digest[:12]}, not {digest[:12]}.\n{remedy}"
            )

    def require_settings(self, method: str, seed: int, settings: RunSettings) -> None:
        """Refuse to continue under settings other than the run's own."""
        info = self.info()
        pairs = {"method": (info.method, method), "seed": (info.seed, seed)}
        changed = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
        if changed := changed | info.read_settings(settings.stream is not None).differences(settings):
            lines = [f"  {key} is {old} there and {new} here" for key, (old, new) in changed.items()]
            raise InputError(
                "\n".join([f"{self.path} holds a run with other settings:", *lines, START_AGAIN])
            )

    def require_place(self) -> None:
        """Refuse a place that holds something other than a run."""
        if self.exists() or not self.path.exists():
            return
        if not self.path.is_dir() or any(not file.name.startswith(".") for file in self.path.iterdir()):
            raise InputError(f"{self.path} exists and is not a run. Give --out a new or empty folder.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the folder's only writer, and clear away what a killed one left half-written."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._refuse_links(self.path / LOCK, self.path / CHECKPOINTS)
        try:
            held = FileLock(self.path / LOCK).acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another cltool is writing to {self.path}. Wait for it to finish.") from None
        with held:
            for folder in (self.path, self.path / CHECKPOINTS, *self._all_checkpoint_folders()):
                for temporary in folder.glob(f"{PARTIAL_PREFIX}*"):
                    shutil.rmtree(temporary)
            self._delete_void_checkpoints()
            yield

    def events(self, records: Sequence[Record]) -> list[Event]:
        return self.log().including(records, self.info().manifest_after(records))

    def note(self, event: Event, records: Sequence[Record]) -> None:
        """Add an event that follows `records`. A rollback takes effect by this one write."""
        void_after = event.version if event.event == "rolled_back" else None
        self.save_log(Log(events=[*self.events(records), event], void_after=void_after))
        self._delete_void_checkpoints()

    def replaced_runs(self) -> list["Run"]:
        """Those that `train --force` has set aside."""
        self._refuse_links(*(places := sorted(self.path.glob(f"{REPLACED}*"))))
        return [run for run in map(Run, places) if run.exists()]

    def set_updates_aside(self) -> None:
        """An update's data may be gone, so a run with updates is moved before it starts again."""
        try:
            info, last = self.info(), Checkpoint.open(self._checkpoint_folders()[-1])
        except (InputError, IndexError):  # no run, or a damaged one
            return
        if last.record.manifest:
            updates = [
                each.name for each in last.record.manifest.domains if each not in info.manifest.domains
            ]
            place = next(each for n in count(1) if not os.path.lexists(each := self.path / f"{REPLACED}{n}"))
            place.mkdir()
            for file in filter(Path.exists, (self.path / INFO, self.path / HISTORY)):
                shutil.copy(file, place)
            (self.path / CHECKPOINTS).rename(place / CHECKPOINTS)
            log.warning(
                "%s starts again without its updates %s. The old run is now %s.",
                self.path,
                some(updates),
                place,
            )

    def clear(self) -> None:
        """Remove results and checkpoints, the last first, so that a kill leaves a shorter but sound run."""
        (self.path / RESULTS).unlink(missing_ok=True)
        _delete(self._all_checkpoint_folders())
        (self.path / HISTORY).unlink(missing_ok=True)

    def save_info(self, info: RunInfo) -> None:
        with atomic_write(self.path / INFO) as temporary:
            write_checked(temporary, info)

    def save_checkpoint(
        self, trainer: Trainer, record: Record, attachments: Mapping[str, Tensors]
    ) -> Checkpoint:
        checkpoint = self.add_checkpoint(Checkpoint.of(self.path, record, trainer, attachments))
        if (depth := trainer.settings.rollback_depth) is not None:
            self.drop_training_state(slice(1, -1 - depth))  # `eval --scratch` trains from the first
        return checkpoint

    def add_checkpoint(self, checkpoint: Checkpoint) -> Checkpoint:
        return checkpoint.write(self._checkpoint_folder(checkpoint.record.learned))

    def drop_training_state(self, versions: slice) -> None:
        for folder in self._checkpoint_folders()[versions]:
            (folder / TRAINING).unlink(missing_ok=True)

    def save_results(self, results: dict[str, Any]) -> None:
        """A copy for people and scripts. cltool itself reads results from the checkpoints."""
        with atomic_write(self.path / RESULTS) as temporary:
            temporary.write_text(json.dumps(results, indent=1, allow_nan=False) + "\n", encoding="utf-8")

    def _checkpoint_folder(self, learned: int) -> Path:
        return self.path / CHECKPOINTS / f"{learned:03}"

    def log(self) -> Log:
        self._refuse_links(path := self.path / HISTORY)
        return read_checked(path, Log, "Restore it, or delete it.") if path.exists() else Log()

    def save_log(self, history: Log) -> None:
        with atomic_write(self.path / HISTORY) as temporary:
            write_checked(temporary, history)

    def _delete_void_checkpoints(self) -> None:
        if (history := self.log()).void_after is not None:
            _delete(self._all_checkpoint_folders()[len(self._checkpoint_folders()) :])
            self.save_log(Log(events=history.events))

    def _checkpoint_folders(self) -> list[Path]:
        last = self.log().void_after
        return [each for each in self._all_checkpoint_folders() if last is None or int(each.name) <= last]

    def _all_checkpoint_folders(self) -> list[Path]:
        folders = [folder for folder in (self.path / CHECKPOINTS).glob("*") if folder.name.isdecimal()]
        self._refuse_links(
            self.path / CHECKPOINTS, *folders, *(file for folder in folders for file in folder.glob("*"))
        )
        return sorted(folders, key=lambda folder: int(folder.name))

    def _refuse_links(self, *parts: Path) -> None:
        for link in filter(Path.is_symlink, parts):
            raise InputError(
                f"{link} is a link, which could lead outside the run. If you trust it, use a copy: cp -RL."
            )


def _delete(checkpoints: Sequence[Path]) -> None:
    for folder in reversed(checkpoints):
        shutil.rmtree(folder.rename(folder.with_name(PARTIAL_PREFIX + folder.name)))
