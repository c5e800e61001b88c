"""A run over a store: what it is of, its versions, and its history."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Self

from cltool.data.manifest import Manifest
from cltool.errors import InputError
from cltool.evaluation.metrics import mean_of_known
from cltool.evaluation.targets import target_of
from cltool.runs import migrate
from cltool.runs.records import Event, History, Record, RunInfo
from cltool.runs.sealed_json import sealed, unsealed
from cltool.runs.store import Content, FolderStore, MemoryStore, Store
from cltool.runs.version import CHECKPOINTS, Version, folder_of

log = logging.getLogger(__name__)

INFO, HISTORY, RESULTS, ROLES = "run.json", "history.json", "results.json", "sweep.json"
REPLACED, UNDONE = "replaced-", "undone"
START_AGAIN = "Choose another --out, or start again with --force."


class Run:
    """New `versions` are appended in memory, and `save` makes them part of the stored run."""

    def __init__(self, place: str | Path | Store) -> None:
        self.store = place if isinstance(place, Store) else FolderStore(Path(place))
        self.path = self.store.path

    @classmethod
    def existing(cls, path: str | Path) -> Self:
        """Refuses a folder that is no run, before any lock is left in it."""
        (run := cls(path)).info  # noqa: B018
        return run

    def exists(self) -> bool:
        return self.store.read(INFO) is not None

    @cached_property
    def info(self) -> RunInfo:
        if (data := self.store.read(INFO)) is None:
            raise InputError(f"{self.path} is not a run: it has no {INFO}. `cltool train` makes one.")
        with unsealed(data, self.path / INFO, "Restore it, or train again with --force.") as content:
            return RunInfo.model_validate(migrate.lifted_info(content))

    @cached_property
    def history(self) -> History:
        if (data := self.store.read(HISTORY)) is None:
            return History()
        with unsealed(data, self.path / HISTORY, "Restore it, or delete it.") as content:
            return History.model_validate(migrate.lifted_history(content))

    @cached_property
    def versions(self) -> list[Version]:
        """From the untrained one to the one that the history names. None of their files is read yet."""
        current = self.history.current
        numbers = [number for number in self._stored_numbers() if current is None or number <= current]
        if numbers and current and numbers[-1] < current:
            log.warning("%s lacks its checkpoint %d, and is back at %d.", self.path, current, numbers[-1])
        return [Version(self.store, folder_of(number)) for number in numbers]

    @property
    def head(self) -> Version:
        """The current version, for the commands that need a domain to have been learned."""
        self.info  # noqa: B018 (a folder that is no run is told as such)
        if len(self.versions) < 2:
            raise InputError(f"{self.path} has not learned a domain yet. Repeat its train command.")
        return self.versions[-1]

    @property
    def manifest(self) -> Manifest:
        return self.manifest_at(self.versions[-1]) if self.versions else self.info.manifest

    def manifest_at(self, version: Version) -> Manifest:
        manifest = version.snapshot.manifest or self.info.manifest
        if not version.record.learned <= len(version.record.matrix_row) == len(manifest.domains):
            raise InputError(
                f"{version.path} does not fit the domains of {self.path}. Delete it and later ones."
            )
        return manifest

    @property
    def records(self) -> list[Record]:
        """Of all versions, which must follow each other."""
        expected = 0
        for position, version in enumerate(self.versions):
            record = version.record
            if record.learned_before != expected or (record.learned > expected) != (position > 0):
                raise InputError(
                    f"The checkpoint before {version.path} is missing.\n"
                    "Restore it, or delete that folder and the later ones and repeat the train command."
                )
            expected = record.learned
        return [version.record for version in self.versions]

    def verify(self) -> None:
        """Read every file. Otherwise each is checked when it is used."""
        for version, _ in zip(self.versions, self.records, strict=True):
            version.verify()
            self.manifest_at(version)

    def is_finished(self) -> bool:
        return (
            self.exists()
            and len(self.versions) > 1
            and self.head.record.learned >= len(self.manifest.to_learn)
        )

    @property
    def was_rolled_back(self) -> bool:
        """Then its owner may not want the rest of its stream."""
        return any(event.event == "rolled_back" for event in self.history.events)

    @property
    def unlearned(self) -> list[str]:
        """The domains that it has yet to learn."""
        return (
            []
            if self.was_rolled_back
            else [domain.name for domain in self.manifest.to_learn[self.versions[-1].record.learned :]]
        )

    def events(self) -> list[Event]:
        events, manifest = list(self.history.events), self.manifest
        noted, metric = (
            {(event.version, event.time) for event in events if event.event == "learned"},
            target_of(manifest).metric,
        )
        for record in self.records:
            if (record.learned, record.time) not in noted:
                facts: dict[str, Any] = {
                    metric: mean_of_known(record.matrix_row[: record.learned])
                } | record.model_dump(include={"time", "gates"})
                names = manifest.names[record.learned_before : record.learned]
                events += [
                    Event(event="learned", domain=name, version=record.learned, **facts) for name in names
                ]
        return events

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
        if not self.path.exists() or (self.path / INFO).is_file():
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
        self._set_aside_if_irreplaceable()
        for name in (RESULTS, ROLES, *map(folder_of, reversed(self._stored_numbers())), HISTORY):
            self.store.delete(name)  # the last first, so that a kill leaves a shorter but sound run
        self.save_info(info)
        self._reopen()

    def save_info(self, info: RunInfo) -> None:
        self.store.write(INFO, sealed(info))
        self.info = info

    def save(self, rollback_depth: int | None = None) -> None:
        """Write the new versions. They all count once the history names the last."""
        new = [version for version in self.versions if version.store is not self.store]
        stored = self.versions[: -len(new)]
        last = stored[-1].record.learned if stored else -1
        if last > 0 and self.history.current != last:
            self._save_history(last, self.history.events)
        if Run(self.store).history != self.history:  # where locks hold only on one node
            raise InputError(f"Another cltool has changed {self.path} meanwhile. Repeat the command.")
        self._delete_after(last)
        for version in new:
            self.store.write(version.folder, version.files())
        self._save_history(new[-1].record.learned, self.history.events)
        self.versions = [*stored, *(Version(self.store, version.folder) for version in new)]
        if rollback_depth is not None:
            self.expire(self.versions[1 : -1 - rollback_depth])  # `eval --scratch` trains from the first

    def expire(self, versions: Iterable[Version]) -> None:
        for version in versions:
            for part in version.record.expiring:
                self.store.delete(f"{version.folder}/{part}.safetensors")

    def note(self, event: Event) -> None:
        self._save_history(self.head.record.learned, [*self.events(), event])

    def roll_back(self, event: Event) -> None:
        """To `event.version`. Copying the folder `undone` over the run reverses a whole series of these."""
        undone = [version for version in self.versions if version.record.learned > event.version]
        events, aside = self.events(), f"{UNDONE}/{CHECKPOINTS}"
        is_repeated = events[-1].event == "rolled_back" and self.store.read(f"{UNDONE}/{HISTORY}")
        if not is_repeated:
            self.store.delete(UNDONE)
            self.store.write(
                f"{UNDONE}/{HISTORY}", sealed(History(current=self.head.record.learned, events=events))
            )
        for version in undone:
            if Path(version.folder).name not in self.store.names(aside):
                self.store.write(f"{UNDONE}/{version.folder}", version.files())
        self._save_history(event.version, [*events, event])
        self._delete_after(event.version)
        self.versions = self.versions[: -len(undone)]

    def rewrite(self, events: Sequence[Event]) -> None:
        """Save `info` and the versions that have been exchanged or added, all in one step.

        What rollbacks have set aside may depend on what these replace, so it is deleted.
        """
        history = History(current=self.head.record.learned, events=list(events))
        changed: dict[str, Content] = {
            version.folder: version.files() for version in self.versions if version.store is not self.store
        }
        self._delete_after(Run(self.store).head.record.learned)
        for name in (UNDONE, RESULTS, ROLES):
            self.store.delete(name)
        self.store.write_together([*changed.items(), (HISTORY, sealed(history)), (INFO, sealed(self.info))])
        self._reopen()

    def save_results(self, results: dict[str, Any]) -> None:
        """A copy for people and scripts. cltool itself reads results from the records."""
        self.store.write(RESULTS, (json.dumps(results, indent=1, allow_nan=False) + "\n").encode())

    def replaced_runs(self) -> list["Run"]:
        """Those that `train --force` has set aside."""
        names = (place.name for place in sorted(self.path.glob(f"{REPLACED}*")))
        return [Run(self.path / name) for name in names if self.store.names(name)]

    def in_memory(self) -> Self:
        store = MemoryStore({INFO: sealed(self.info), HISTORY: sealed(self.history)})
        for version in self.versions:
            store.write(version.folder, version.files())
        return type(self)(store)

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
                other.start(self.info)
                other._save_history(0, self.history.events)
            if new := self.versions[len(theirs) :]:
                other.versions += new
                other.save()
            other.expire(
                kept for kept, own in zip(other.versions, self.versions, strict=True) if not own.is_whole
            )

    def _set_aside_if_irreplaceable(self) -> None:
        """What cannot be read may hold updates too."""
        try:
            has_updates = any(record.is_update for record in self.records) or bool(self.store.names(UNDONE))
            if not has_updates and (not self.versions or self.info.stream_digest):
                return
        except InputError:
            pass
        name = next(name for number in count(1) if not (self.path / (name := f"{REPLACED}{number}")).exists())
        self.store.write(name, {file: data for file in (INFO, HISTORY) if (data := self.store.read(file))})
        for folder in filter(Path.exists, (self.path / UNDONE, self.path / CHECKPOINTS)):
            folder.rename(self.path / name / folder.name)
        log.warning("%s starts again. The old run, with any updates, is now %s.", self.path, self.path / name)

    def _save_history(self, current: int, events: Sequence[Event]) -> None:
        history = History(current=current, events=list(events))
        self.store.write(HISTORY, sealed(history))
        self.history = history

    def _stored_numbers(self) -> list[int]:
        return sorted(int(name) for name in self.store.names(CHECKPOINTS) if name.isdecimal())

    def _delete_after(self, learned: int) -> None:
        for number in reversed(self._stored_numbers()):
            if number > learned:
                self.store.delete(folder_of(number))

    def _reopen(self) -> None:
        for name in ("info", "history", "versions"):
            vars(self).pop(name, None)
