"""One version of a run: a folder with its record, its snapshot and its arrays. Each is read on first use."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from cltool.errors import InputError
from cltool.learners.base import TRAINING, Arrays, State
from cltool.runs import migrate
from cltool.runs.records import Record, Snapshot
from cltool.runs.sealed_json import sealed, unsealed
from cltool.runs.store import MemoryStore, Store

RECORD, SNAPSHOT, CHECKPOINTS = "record.json", "snapshot.json", "checkpoints"
TEST, ROWS, STAND_INS = "test", "rows", "stand-ins"
"""What a version may keep of its own domain: test samples, hashes of its rows, and stand-ins."""
INTERVALS = "intervals"


def domain_part(kind: str, number: int) -> str:
    return f"{kind}-{number + 1}"


def folder_of(learned: int) -> str:
    return f"{CHECKPOINTS}/{learned:03}"


@dataclass(frozen=True, eq=False)
class Version(Mapping[str, Arrays]):
    """As a mapping, it gives each of its parts that still has its file."""

    store: Store
    folder: str

    __eq__, __hash__ = object.__eq__, object.__hash__

    @classmethod
    def new(cls, record: Record, snapshot: Snapshot, parts: State) -> Self:
        """In memory."""
        files = {name: _serialised(arrays) for name, arrays in parts.items() if arrays}
        digests = {name: sha256(files[name]).hexdigest() if name in files else "" for name in parts}
        described = sealed(snapshot)
        record = record.model_copy(
            update={"parts": digests, "snapshot_sha256": sha256(described).hexdigest()}
        )
        content = {f"{name}.safetensors": data for name, data in files.items()}
        (store := MemoryStore()).write(
            folder_of(record.learned), content | {RECORD: sealed(record), SNAPSHOT: described}
        )
        return cls(store, folder_of(record.learned))

    def changed(self, parts: State | None = None, snapshot: Snapshot | None = None, **record: Any) -> Self:
        """A copy in memory, with other `parts` in place of all its own."""
        return self.new(
            self.record.model_copy(update=record), snapshot or self.snapshot, self if parts is None else parts
        )

    @property
    def path(self) -> Path:
        return self.store.path / self.folder

    @property
    def record(self) -> Record:
        return self._opened[0]

    @cached_property
    def snapshot(self) -> Snapshot:
        if lifted := self._opened[1]:
            return lifted
        with unsealed(
            self._checked(SNAPSHOT, self.record.snapshot_sha256), self.path / SNAPSHOT, self._remedy
        ) as content:
            return Snapshot.model_validate(content)

    @property
    def is_whole(self) -> bool:
        """Whether learning can go on from here."""
        return TRAINING in self and all(name in self for name in self.record.expiring)

    def require_whole(self) -> None:
        if not self.is_whole:
            raise InputError(
                f"{self.path} no longer has its training state, so nothing can follow it.\n"
                "train.rollback_depth says how many versions keep theirs."
            )

    @property
    def size(self) -> int:
        """Of its arrays, in bytes."""
        return sum(self.store.size(f"{self.folder}/{name}.safetensors") for name in self.record.parts)

    def verify(self) -> None:
        self.snapshot  # noqa: B018 (reading it checks it)
        for name, digest in self.record.parts.items():
            if digest and (name in self or name not in self.record.expiring):
                self._checked(f"{name}.safetensors", digest)

    def files(self) -> dict[str, bytes]:
        return {
            name: self.store.read(f"{self.folder}/{name}") or b"" for name in self.store.names(self.folder)
        }

    def __getitem__(self, name: str) -> Arrays:
        if not (digest := self.record.parts[name]):
            return {}
        try:
            return migrate.lifted_part(
                name, safetensors.numpy.load(self._checked(f"{name}.safetensors", digest))
            )
        except safetensors.SafetensorError as error:
            raise InputError(f"{self.path / name}.safetensors does not hold tensors.") from error

    def __contains__(self, name: object) -> bool:
        digest = self.record.parts.get(str(name))
        return digest is not None and (not digest or f"{name}.safetensors" in self.store.names(self.folder))

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.record.parts if name in self)

    def __len__(self) -> int:
        return len(list(iter(self)))

    @cached_property
    def _opened(self) -> tuple[Record, Snapshot | None]:
        with unsealed(
            self.store.read(f"{self.folder}/{RECORD}"), self.path / RECORD, self._remedy
        ) as content:
            record, snapshot = migrate.lifted_record(
                content, lambda name: self.store.read(f"{self.folder}/{name}")
            )
            return Record.model_validate(record), None if snapshot is None else Snapshot.model_validate(
                snapshot
            )

    def _checked(self, name: str, digest: str) -> bytes:
        data = self.store.read(f"{self.folder}/{name}")
        if data is None or sha256(data).hexdigest() != digest:
            raise InputError(f"{self.path / name} is missing or damaged. {self._remedy}")
        return data

    @property
    def _remedy(self) -> str:
        return f"Delete {self.path} and any later checkpoint, then repeat the command that made it."


def forgotten_in(records: Iterable[Record]) -> set[int]:
    return {number for record in records for number in record.forgotten}


def _serialised(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({key: np.asarray(array, order="C") for key, array in arrays.items()})
