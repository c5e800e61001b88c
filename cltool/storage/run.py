"""A run over a store: what it is of, its versions, and its history."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Self

from cltool.errors import InputError
from cltool.storage import migrate
from cltool.storage.contents import RunContents, require_unbroken
from cltool.storage.layout import CHECKPOINTS, HISTORY, INFO, REPLACED, RESULTS, UNDONE, folder_of
from cltool.storage.reading import store_at
from cltool.storage.records import Event, History, RunInfo
from cltool.storage.sealed_json import sealed, unsealed
from cltool.storage.store import Content, MemoryStore, Store
from cltool.storage.version import Version, remedy_for_damage

log = logging.getLogger(__name__)

START_AGAIN = "Choose another --out, or start again with --force."


class Run(RunContents):
    """Its contents are read-only. Each method that changes its versions does so atomically."""

    def __init__(self, place: str | Path | Store) -> None:
        self.store = place if isinstance(place, Store) else store_at(Path(place))

    @classmethod
    def existing(cls, path: str | Path) -> Self:
        """Refuses a folder that is no run, before any lock is left in it."""
        (run := cls(path)).info  # noqa: B018
        return run

    def exists(self) -> bool:
        return self.store.read(INFO) is not None

    @property
    def path(self) -> Path:
        return self.store.path

    @property
    def info(self) -> RunInfo:
        return self._info

    @property
    def history(self) -> History:
        return self._history

    @property
    def versions(self) -> Sequence[Version]:
        return self._versions

    @cached_property
    def _info(self) -> RunInfo:
        if (data := self.store.read(INFO)) is None:
            raise InputError(f"{self.path} is not a run: it has no {INFO}. `cltool train` makes one.")
        with unsealed(data, self.path / INFO, "Restore it, or train again with --force.") as content:
            return RunInfo.model_validate(migrate.lifted_info(content))

    @cached_property
    def _history(self) -> History:
        if (data := self.store.read(HISTORY)) is None:
            return History()
        with unsealed(data, self.path / HISTORY, "Restore it, or delete it.") as content:
            return History.model_validate(migrate.lifted_history(content, self.store))

    @cached_property
    def _versions(self) -> tuple[Version, ...]:
        """From the untrained one to the one that the history names. None of their files is read yet."""
        versions = self.stored_versions()
        if self.lacks_current_version():
            missing = self.path / folder_of(self.history.current or 0)
            raise InputError(f"The last checkpoint, {missing}, is missing. {remedy_for_damage(self.path)}")
        if versions and versions[-1].number != len(versions) - 1:  # as when a method pools its domains
            require_unbroken(self.path, versions)
        return tuple(versions)

    def stored_versions(self) -> list[Version]:
        """Return the versions that count and have a folder, even if some others are missing."""
        current = self.history.current
        numbers = [number for number in self._stored_numbers() if current is None or number <= current]
        return [Version(self.store, folder_of(number)) for number in numbers]

    def lacks_current_version(self) -> bool:
        return bool(self.history.current) and self.history.current not in self._stored_numbers()

    def can_train_lost_versions(self) -> bool:
        """Tell whether its last versions are missing, and `train` would make the same ones again."""
        follows_stream = all(event.event in ("learned", "rejected") for event in self.history.events)
        is_within_stream = (self.history.current or 0) <= len(self.info.manifest.to_learn)
        return follows_stream and is_within_stream and self.lacks_current_version()

    def drop_lost_versions(self) -> None:
        """Make the last version that has a folder the current one."""
        self._save_history(max((version.number for version in self.stored_versions()), default=0))
        self._reopen()

    def up_to(self, version: Version) -> "Run":
        """Return this run as if an earlier version were its current one. Nothing is written."""
        earlier = Run(self.store)
        earlier._history = self.history.changed(current=version.number)
        return earlier

    def verify(self) -> None:
        """Read every file. Otherwise each is checked when it is used."""
        for version, _ in zip(self.versions, self.records, strict=True):
            version.verify()
        self.manifest  # noqa: B018 (reading it checks it)

    def is_finished(self) -> bool:
        return (
            self.exists()
            and not self.can_train_lost_versions()
            and len(self.versions) > 1
            and self.head.record.learned >= len(self.manifest.to_learn)
        )

    def files(self) -> list[Path]:
        """All that a command reads of this run."""
        return [
            self.path / INFO,
            self.path / HISTORY,
            self.info.stream_path,
            *(self.path / CHECKPOINTS).glob("*/*"),
        ]

    def require_place(self) -> None:
        """Refuse a place that holds something other than a run."""
        if not self.path.exists() or self.exists():
            return
        is_ours = self.path.is_dir() and all(
            file.name.startswith((".", REPLACED)) for file in self.path.iterdir()
        )
        if not is_ours:
            raise InputError(f"{self.path} exists and is not a run. Give --out a new or empty folder.")

    @contextmanager
    def writing(self, wait: bool = False) -> Iterator[None]:
        with self.store.writing(wait):
            self._reopen()
            yield

    def start(self, info: RunInfo) -> None:
        """Become a new run. The old one is deleted, or set aside if it cannot be made again."""
        self._start_again([(INFO, sealed(info))])

    def start_as(self, contents: RunContents) -> None:
        """Become another run with all its versions. The old one fares as in `start`."""
        self._start_again(_files_of(contents))

    def save_info(self, info: RunInfo) -> None:
        self.store.write(INFO, sealed(info))
        self._info = info

    def append(self, new: Sequence[Version], rollback_depth: int | None = None) -> None:
        """Write further versions. They all count once the history names the last."""
        last = self.versions[-1].number if self.versions else -1
        if last > 0 and self.history.current != last:
            self._save_history(last)
        if Run(self.store).history != self.history:  # where locks hold only on one node
            raise InputError(f"Another cltool has changed {self.path} meanwhile. Repeat the command.")
        self._delete_after(last)
        for version in new:
            self.store.write(version.folder, version.files())
        together = [*self.history.saved_with_previous, *(version.number for version in new[1:])]
        self._save_history(new[-1].number, saved_with_previous=together)
        self._versions += tuple(Version(self.store, version.folder) for version in new)
        self._expire_past(rollback_depth)

    def replace_all(self, contents: RunContents, rollback_depth: int | None = None) -> None:
        """Take on other contents in one step.

        What rollbacks have set aside may depend on what is replaced, so it is deleted.
        """
        self.store.replace_run(_files_of(contents))
        self._reopen()
        self._expire_past(rollback_depth)

    def roll_back(self, staying: Version, events: Sequence[Event]) -> None:
        """Make `staying` the current version. It takes the place of the stored one of its number.

        The last of the `events` is the rollback. Copying the folder `undone` over the run reverses a whole
        series of these.
        """
        is_repeated = events[-2].event == "rolled_back" and self.store.read(f"{UNDONE}/{HISTORY}")
        stored = self.stored_versions()
        if not is_repeated:
            self.store.delete(UNDONE)
            before = self.history.changed(current=stored[-1].number, events=list(events[:-1]))
            self.store.write(f"{UNDONE}/{HISTORY}", sealed(before))
        set_aside = self.store.names(f"{UNDONE}/{CHECKPOINTS}")
        for version in stored:
            if version.number > staying.number and Path(version.folder).name not in set_aside:
                self.store.write(f"{UNDONE}/{version.folder}", version.files())
        self.save_version(staying)
        self._save_history(staying.number, events=list(events))
        self._delete_after(staying.number)
        self._reopen()

    def save_version(self, version: Version) -> None:
        """Put a version that was changed in memory in the place of the stored one of its number."""
        if version.store is not self.store:
            self.store.write_together([(version.folder, version.files())])
            self._reopen()

    def save_history(self, **fields: Any) -> None:
        self._save_history(self.head.number, **fields)

    def save_results(self, results: object) -> None:
        """A copy for people and scripts. cltool itself reads results from the records."""
        self.store.write(RESULTS, (json.dumps(results, default=vars, allow_nan=False) + "\n").encode())

    def replaced_runs(self) -> list["Run"]:
        """Those that `train --force` has set aside."""
        names = (place.name for place in sorted(self.path.glob(f"{REPLACED}*")))
        return [Run(self.path / name) for name in names if self.store.names(name)]

    @classmethod
    def in_memory(cls, contents: RunContents) -> Self:
        store = MemoryStore({INFO: sealed(contents.info), HISTORY: sealed(contents.history)})
        for version in contents.versions:
            store.write(version.folder, version.files())
        return cls(store)

    def copy_to(self, other: "Run", force: bool) -> None:
        """Without `force`, a run that is there already must be an earlier state of this one."""
        other.require_place()
        with other.writing():
            theirs = other.records if other.exists() and not force else []
            if theirs != self.records[: len(theirs)]:
                raise InputError(
                    f"{other.path} holds another run. Choose another path, or replace it by force."
                )
            if not theirs:
                other.start_as(self)
            elif new := self.versions[len(theirs) :]:
                other.append(new)
            pairs = zip(other.versions, self.versions, strict=True)
            other.expire(copy for copy, own in pairs if not all(part in own for part in own.record.expiring))

    def expire(self, versions: Iterable[Version]) -> None:
        """Delete the files that only a rollback to these versions would use."""
        for version in versions:
            for part in version.record.expiring:
                self.store.delete(f"{version.folder}/{part}.safetensors")

    def _expire_past(self, rollback_depth: int | None) -> None:
        if rollback_depth is not None:
            self.expire(self.versions[1 : -1 - rollback_depth])  # `eval --scratch` trains from the first

    def _start_again(self, files: Iterable[tuple[str, Content]]) -> None:
        names = (f"{REPLACED}{number}" for number in count(1))
        free = next(name for name in names if not (self.path / name).exists())
        is_kept = self._is_irreplaceable()
        self.store.replace_run(files, set_aside_as=free if is_kept else None)
        self._reopen()
        if is_kept:
            log.warning(
                "%s starts again. The old run, with any updates, is now %s.", self.path, self.path / free
            )

    def _is_irreplaceable(self) -> bool:
        """Tell whether it holds more than its stream can make again. What cannot be read may do so too."""
        try:
            has_updates = any(record.is_update for record in self.records) or bool(self.store.names(UNDONE))
            return has_updates or bool(self.versions and not self.info.stream_digest)
        except InputError:
            return True

    def _save_history(self, current: int, **fields: Any) -> None:
        history = self.history.changed(current=current, **fields)
        together = [number for number in history.saved_with_previous if number <= current]
        history = history.changed(saved_with_previous=together)
        self.store.write(HISTORY, sealed(history))
        self._history = history

    def _stored_numbers(self) -> list[int]:
        return sorted(int(name) for name in self.store.names(CHECKPOINTS) if name.isdecimal())

    def _delete_after(self, last: int) -> None:
        for number in reversed(self._stored_numbers()):
            if number > last:
                self.store.delete(folder_of(number))

    def _reopen(self) -> None:
        for name in ("_info", "_history", "_versions"):
            vars(self).pop(name, None)


def _files_of(contents: RunContents) -> Iterator[tuple[str, Content]]:
    """Yield a run's files. Only one version is in memory at a time."""
    yield INFO, sealed(contents.info)
    yield HISTORY, sealed(contents.history.changed(current=contents.head.number))
    for version in contents.versions:
        yield version.folder, version.files()
