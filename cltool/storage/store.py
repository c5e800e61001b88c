"""Where a run's files are: in a folder, or in memory. Every write happens whole or not at all."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from io import UnsupportedOperation
from pathlib import Path

from cltool.errors import InputError
from cltool.files import IN_MEMORY, atomic_write, clear_drafts, discard, locked
from cltool.storage.layout import OF_A_RUN, PENDING, PENDING_RUN, REPLACED

LOCK = ".lock"

Content = bytes | Mapping[str, bytes]
"""A file, or a folder of files."""


class Store(ABC):
    """Names are paths with slashes, from the run's folder."""

    path: Path

    @abstractmethod
    def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def size(self, name: str) -> int:
        """In bytes, and 0 if there is no such file."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """Of what lies directly in `folder`."""

    def write(self, name: str, content: Content) -> None:
        """A file replaces any other of its name. A folder must be new."""
        raise UnsupportedOperation(f"{self.path} is open for reading")

    def delete(self, name: str) -> None:
        raise UnsupportedOperation(f"{self.path} is open for reading")

    def write_together(self, contents: Iterable[tuple[str, Content]]) -> None:
        """Replace several files and folders in one step."""
        for name, content in list(contents):
            self.delete(name)
            self.write(name, content)

    def replace_run(self, contents: Iterable[tuple[str, Content]], set_aside_as: str | None = None) -> None:
        """Replace all of a run's files in one step. A folder can keep the old ones under another name."""
        contents = list(contents)
        for name in OF_A_RUN:
            self.delete(name)
        self.write_together(contents)

    def writing(self, wait: bool = False) -> AbstractContextManager[None]:
        return nullcontext()


@dataclass
class MemoryStore(Store):
    files: dict[str, bytes] = field(default_factory=dict)
    path: Path = IN_MEMORY

    def read(self, name: str) -> bytes | None:
        return self.files.get(name)

    def size(self, name: str) -> int:
        return len(self.files.get(name, b""))

    def names(self, folder: str) -> list[str]:
        below = (name.removeprefix(f"{folder}/") for name in self.files if name.startswith(f"{folder}/"))
        return sorted({name.partition("/")[0] for name in below})

    def write(self, name: str, content: Content) -> None:
        self.files |= (
            {name: content}
            if isinstance(content, bytes)
            else {f"{name}/{file}": content[file] for file in content}
        )

    def delete(self, name: str) -> None:
        self.files = {key: data for key, data in self.files.items() if not f"{key}/".startswith(f"{name}/")}


@dataclass(frozen=True)
class FolderStore(Store):
    """A change of several files appears by one rename, and its files are then moved to their places.

    Until then the folder `pending` overrides the files of the same names, and `pending-run` overrides all.
    """

    path: Path

    def read(self, name: str) -> bytes | None:
        file = self._place(name)
        return file.read_bytes() if file.is_file() else None

    def size(self, name: str) -> int:
        return file.stat().st_size if (file := self._place(name)).is_file() else 0

    def names(self, folder: str) -> list[str]:
        places = [self._place(folder)]
        if "/" not in folder:  # pending versions come beside the present ones
            places.append(self._unlinked(f"{PENDING}/{folder}"))
        found = {name for place in places if place.is_dir() for name in os.listdir(place)}  # noqa: PTH208
        return sorted(name for name in found if not name.startswith("."))

    def write(self, name: str, content: Content) -> None:
        with atomic_write(self._unlinked(name)) as draft:
            _write(draft, content)

    def delete(self, name: str) -> None:
        discard(self._unlinked(name))

    def write_together(self, contents: Iterable[tuple[str, Content]]) -> None:
        with atomic_write(self.path / PENDING) as draft:
            for name, content in contents:
                _write(draft / name, content)
        self._finish_pending()

    def replace_run(self, contents: Iterable[tuple[str, Content]], set_aside_as: str | None = None) -> None:
        with atomic_write(self.path / PENDING_RUN) as draft:
            for name, content in contents:
                _write(draft / name, content)
            if set_aside_as:
                (draft / set_aside_as).mkdir()
        self._finish_pending()

    @contextmanager
    def writing(self, wait: bool = False) -> Iterator[None]:
        """Be the folder's only writer, and clear up after one that was killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(
            self._unlinked(LOCK), wait, f"Another cltool is writing to {self.path}. Wait for it to finish."
        ):
            for folder, _, _ in os.walk(self.path):
                clear_drafts(Path(folder))
            self._finish_pending()
            yield

    def _make_room_for(self, new_run: Path) -> None:
        """Delete the old run, or move it into the folder that the new one has for it."""
        kept = [self._unlinked(f"{PENDING_RUN}/{folder.name}") for folder in new_run.glob(f"{REPLACED}*")]
        for old in (self.path / name for name in OF_A_RUN):
            if kept and os.path.lexists(old):
                old.rename(kept[0] / old.name)
            else:
                discard(old)

    def _finish_pending(self) -> None:
        pending = self._unlinked(PENDING)
        if (new_run := self._unlinked(PENDING_RUN)).is_dir():
            self._make_room_for(new_run)
            new_run.rename(pending)
        for entry in [*pending.glob("*/*"), *filter(Path.is_file, pending.glob("*"))]:
            place = self._unlinked(entry.relative_to(pending).as_posix())
            if entry.is_dir():
                discard(place)
            place.parent.mkdir(exist_ok=True)
            entry.replace(place)
        if pending.exists():
            shutil.rmtree(pending)

    def _place(self, name: str) -> Path:
        """A pending file, or a pending version's whole folder, takes the place of the present one."""
        if os.access(f"{self.path}/{PENDING_RUN}", os.F_OK):
            return self._unlinked(f"{PENDING_RUN}/{name}")
        if not os.access(f"{self.path}/{PENDING}", os.F_OK):
            return self._unlinked(name)
        parts = name.split("/")
        unit = self.path.joinpath(PENDING, *parts[:2])
        is_pending = unit.is_file() or (len(parts) > 1 and unit.is_dir())
        return self._unlinked(f"{PENDING}/{name}" if is_pending else name)

    def _unlinked(self, name: str) -> Path:
        """Return where a name lies, and refuse a link on the way. Strings are several times faster here."""
        place = str(self.path)
        for part in name.split("/"):
            place += os.sep + part
            if os.path.islink(place):  # noqa: PTH114
                raise link_error(place)
        return Path(place)


def link_error(place: str) -> InputError:
    return InputError(
        f"{place} is a link, which could lead outside the run.\nIf you trust it, use a copy: cp -RL."
    )


def _write(place: Path, content: Content) -> None:
    (place.parent if isinstance(content, bytes) else place).mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        place.write_bytes(content)
        return
    for name, data in content.items():
        (place / name).write_bytes(data)
