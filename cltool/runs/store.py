"""Where a run's files are: in a folder, or in memory. Every write happens whole or not at all."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from cltool.errors import InputError
from cltool.files import IN_MEMORY, atomic_write, clear_drafts, discard, locked

LOCK, PENDING = ".lock", "pending"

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

    @abstractmethod
    def write(self, name: str, content: Content) -> None:
        """A file replaces any other of its name. A folder must be new."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    def write_together(self, contents: Iterable[tuple[str, Content]]) -> None:
        """Replace several files and folders in one step."""
        for name, content in list(contents):
            self.delete(name)
            self.write(name, content)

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
    """A change of several files appears by one rename as the folder `pending`, which overrides the rest."""

    path: Path

    def read(self, name: str) -> bytes | None:
        file = self._place(name)
        return file.read_bytes() if file.is_file() else None

    def size(self, name: str) -> int:
        return file.stat().st_size if (file := self._place(name)).is_file() else 0

    def names(self, folder: str) -> list[str]:
        places = (self._place(folder), self._unlinked(folder), self._unlinked(f"{PENDING}/{folder}"))
        found = {entry.name for place in places if place.is_dir() for entry in place.iterdir()}
        return sorted(
            name for name in found if not name.startswith(".") and self._place(f"{folder}/{name}").exists()
        )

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

    def _finish_pending(self) -> None:
        pending = self._unlinked(PENDING)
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
        parts = name.split("/")
        unit = self.path.joinpath(PENDING, *parts[:2])
        is_pending = unit.is_file() or (len(parts) > 1 and unit.is_dir())
        return self._unlinked(f"{PENDING}/{name}" if is_pending else name)

    def _unlinked(self, name: str) -> Path:
        place = self.path
        for part in name.split("/"):
            if (place := place / part).is_symlink():
                raise InputError(
                    f"{place} is a link, which could lead outside the run.\n"
                    "If you trust it, use a copy: cp -RL."
                )
        return place


def _write(place: Path, content: Content) -> None:
    (place.parent if isinstance(content, bytes) else place).mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        place.write_bytes(content)
        return
    for name, data in content.items():
        (place / name).write_bytes(data)
