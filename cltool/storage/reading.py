"""Reading a run while another process changes it.

A reader takes no lock and writes nothing. It lists the run's files once, and reads each only if it is still
the listed one. If a writer has replaced a file that the reader needs, the command starts again.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, wraps
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG
from time import sleep
from typing import NamedTuple, ParamSpec, TypeVar

from cltool.errors import RunError
from cltool.files import is_pipe
from cltool.storage.layout import CHECKPOINTS, HISTORY, INFO, PENDING, PENDING_RUN, ROLES
from cltool.storage.store import FolderStore, Store, link_error

PAUSES = [0.02 * attempt for attempt in range(40)]
"""The seconds before each attempt. They add up to 16, and a writer needs one rename for each version."""
LISTED = (INFO, HISTORY, ROLES, CHECKPOINTS, PENDING, PENDING_RUN)
"""What has been set aside is no part of a run's state."""

P = ParamSpec("P")
R = TypeVar("R")


class RunChanged(Exception):
    """A file is no longer the one that was listed. This is no InputError, so nothing takes it for damage."""


class FileIdentity(NamedTuple):
    """A writer never edits a file in place, so these figures tell it from any successor."""

    inode: int
    size: int
    modified_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "FileIdentity":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


class FolderView(Store):
    """It shows a run's folder as it was at one moment, or raises `RunChanged`."""

    def __init__(self, path: Path, preloads_all: bool = False) -> None:
        self.path = path
        self._preloads_all = preloads_all
        self._preloaded: dict[str, bytes] = {}

    def read(self, name: str) -> bytes | None:
        if name not in self._files:
            return None
        return self._preloaded[name] if name in self._preloaded else self._read(*self._files[name])

    def size(self, name: str) -> int:
        return self._files[name][1].size if name in self._files else 0

    def names(self, folder: str) -> list[str]:
        return sorted(self._folders.get(folder, ()))

    @cached_property
    def _files(self) -> dict[str, tuple[str, FileIdentity]]:
        """Map each name to the file that holds it. Two equal listings show that no writer came between."""
        listing = _listing(self.path)
        if listing != _listing(self.path):
            raise RunChanged(self.path)
        files = {name: (place, listing[place]) for name, place in _places(listing).items()}
        # `train` rewrites these two as it adds versions, which need not disturb a reader.
        wanted = files if self._preloads_all else files.keys() & {INFO, HISTORY}
        self._preloaded = {name: self._read(*files[name]) for name in wanted}
        return files

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        folders = defaultdict(set)
        for name in self._files:
            while "/" in name:
                name, _, entry = name.rpartition("/")
                folders[name].add(entry)
        return folders

    def _read(self, place: str, identity: FileIdentity) -> bytes:
        with suppress(FileNotFoundError), (self.path / place).open("rb") as file:
            if FileIdentity.of(os.fstat(file.fileno())) == identity:
                return file.read()
        raise RunChanged(self.path)


def _listing(root: Path) -> dict[str, FileIdentity]:
    """List a run's files. A folder that is no run is not searched."""
    if not any(os.path.lexists(root / folder / INFO) for folder in (PENDING_RUN, PENDING, "")):
        return {}
    return dict(file for name in LISTED for file in _files_at(str(root), name))


def _files_at(root: str, name: str) -> Iterator[tuple[str, FileIdentity]]:
    """Yield the file of this name, or all files below that folder. Strings are several times faster here."""
    place = f"{root}/{name}"
    with suppress(FileNotFoundError, NotADirectoryError):
        status = os.lstat(place)
        if S_ISLNK(status.st_mode):
            raise link_error(place)
        if S_ISREG(status.st_mode):
            yield name, FileIdentity.of(status)
        for entry in os.listdir(place) if S_ISDIR(status.st_mode) else ():  # noqa: PTH208
            if not entry.startswith("."):
                yield from _files_at(root, f"{name}/{entry}")


def _places(listing: Mapping[str, FileIdentity]) -> dict[str, str]:
    """Return where each of the run's files lies. What is pending overrides the rest, as in `FolderStore`."""

    def below(folder: str) -> dict[str, str]:
        prefix = f"{folder}/"
        return {place.removeprefix(prefix): place for place in listing if place.startswith(prefix)}

    if new_run := below(PENDING_RUN):
        return new_run
    pending = below(PENDING)
    overridden = {name.rpartition("/")[0] for name in pending if "/" in name}
    return {place: place for place in listing if place.rpartition("/")[0] not in overridden} | pending


@dataclass
class _Attempt:
    """It holds the views of one attempt at a command, so that a run which is opened twice is the same."""

    preloads_all: bool
    views: dict[Path, FolderView] = field(default_factory=dict)


_attempt: ContextVar[_Attempt | None] = ContextVar("attempt", default=None)


def store_at(path: Path) -> Store:
    """Return a view of the folder within a `consistent_reader`, and otherwise the folder itself."""
    if (attempt := _attempt.get()) is None:
        return FolderStore(path)
    return attempt.views.setdefault(path, FolderView(path, attempt.preloads_all))


def consistent_reader(command: Callable[P, R]) -> Callable[P, R]:
    """Make a function see one whole state of each run that it opens, by repeating it where necessary.

    Data from a pipe cannot be read again, so a function that is given one reads its runs at the start.
    """

    @wraps(command)
    def repeated(*args: P.args, **options: P.kwargs) -> R:
        has_pipe = any(map(is_pipe, [*args, *options.values()]))
        for pause in PAUSES:
            sleep(pause)
            token = _attempt.set(_Attempt(preloads_all=has_pipe))
            try:
                return command(*args, **options)
            except RunChanged as change:
                place = str(change)
            finally:
                _attempt.reset(token)
        raise RunError(f"{place} kept changing while it was read. Repeat the command when it is at rest.")

    return repeated
