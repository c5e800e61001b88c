"""One version of a run: a folder with its record, its snapshot and its arrays. Each is read on first use."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from cltool.arrays import TRAINING, Arrays, Parts
from cltool.errors import InputError
from cltool.storage import migrate
from cltool.storage.layout import RECORD, SNAPSHOT, folder_of
from cltool.storage.records import Record, Snapshot
from cltool.storage.sealed_json import sealed, unsealed
from cltool.storage.store import MemoryStore, Store


@dataclass(frozen=True, eq=False)
class Version(Mapping[str, Arrays]):
    """As a mapping, it gives each of its parts that still has its file."""

    store: Store
    folder: str

    __eq__, __hash__ = object.__eq__, object.__hash__

    @classmethod
    def new(cls, record: Record, snapshot: Snapshot, parts: Parts) -> Self:
        """In memory."""
        files = {name: _serialised(arrays) for name, arrays in parts.items() if arrays}
        digests = {name: sha256(files[name]).hexdigest() if name in files else "" for name in parts}
        described = sealed(snapshot)
        record = record.model_copy(
            update={"parts": digests, "snapshot_sha256": sha256(described).hexdigest()}
        )
        content = {f"{name}.safetensors": data for name, data in files.items()}
        (store := MemoryStore()).write(
            folder_of(record.version), content | {RECORD: sealed(record), SNAPSHOT: described}
        )
        return cls(store, folder_of(record.version))

    def changed(self, parts: Parts | None = None, snapshot: Snapshot | None = None, **record: Any) -> Self:
        """A copy in memory, with other `parts` in place of all its own."""
        return self.new(
            self.record.model_copy(update=record), snapshot or self.snapshot, self if parts is None else parts
        )

    def with_record(self, **fields: Any) -> Self:
        """Return a copy in memory that differs only in these fields of its record."""
        (store := MemoryStore()).write(
            self.folder, self.files() | {RECORD: sealed(self.record.changed(**fields))}
        )
        return type(self)(store, self.folder)

    @property
    def path(self) -> Path:
        return self.store.path / self.folder

    @property
    def number(self) -> int:
        """Its folder's name tells it even without a record."""
        return int(self.folder.rpartition("/")[2])

    @cached_property
    def record(self) -> Record:
        with unsealed(self._read(RECORD), self.path / RECORD, self._remedy) as content:
            return Record.model_validate(migrate.lifted_record(content, self.store, self.folder))

    @cached_property
    def snapshot(self) -> Snapshot:
        digest = self.record.snapshot_sha256
        file = SNAPSHOT if digest else RECORD  # the record used to hold the snapshot too
        data = self._checked(file, digest) if digest else self._read(file)
        with unsealed(data, self.path / file, self._remedy) as content:
            return Snapshot.model_validate(migrate.lifted_snapshot(content, self.store, self.record.learned))

    @property
    def is_whole(self) -> bool:
        """Whether learning can go on from here."""
        record = self.record
        return record.is_refittable or all(name in self for name in (TRAINING, *record.expiring))

    def require_whole(self) -> None:
        if not self.is_whole:
            raise InputError(
                f"{self.path} no longer has its training state, so nothing can follow it.\n"
                "train.rollback_depth says how many versions keep theirs."
            )

    @property
    def size(self) -> int:
        """Of its arrays, in bytes."""
        return sum(map(self.size_of, self.record.parts))

    def size_of(self, part: str) -> int:
        return self.store.size(f"{self.folder}/{part}.safetensors")

    def verify(self) -> None:
        for file, digest in self._digests().items():
            self._checked(file, digest)

    def damaged_parts(self) -> set[str]:
        """Name the parts that are missing or damaged, and the snapshot's file if it is."""
        digests = self._digests()
        damaged = (file for file in digests if sha256(self._read(file) or b"").hexdigest() != digests[file])
        return {file.removesuffix(".safetensors") for file in damaged}

    def has_row_hashes(self, part: str) -> bool:
        """Tell whether a part is stored as a hash of each row, as it was up to format 4."""
        return (
            part in self
            and bool(self.record.parts[part])
            and migrate.has_row_hashes(part, self._stored(part))
        )

    def files(self) -> dict[str, bytes]:
        return {name: self._read(name) or b"" for name in self.store.names(self.folder)}

    def __getitem__(self, name: str) -> Arrays:
        return migrate.lifted_part(name, self._stored(name)) if self.record.parts[name] else {}

    def __contains__(self, name: object) -> bool:
        digest = self.record.parts.get(str(name))
        return digest is not None and (not digest or self.size_of(str(name)) > 0)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.record.parts if name in self)

    def __len__(self) -> int:
        return len(list(iter(self)))

    def _stored(self, name: str) -> Arrays:
        try:
            return safetensors.numpy.load(self._checked(f"{name}.safetensors", self.record.parts[name]))
        except safetensors.SafetensorError as error:
            raise InputError(f"{self.path / name}.safetensors does not hold tensors.") from error

    def _digests(self) -> dict[str, str]:
        """Return the SHA-256 of each file that it should have."""
        record = self.record
        unexpired = (name for name in record.parts if name in self or name not in record.expiring)
        digests = {SNAPSHOT: record.snapshot_sha256}
        digests |= {f"{name}.safetensors": record.parts[name] for name in unexpired}
        return {file: digest for file, digest in digests.items() if digest}

    def _read(self, name: str) -> bytes | None:
        return self.store.read(f"{self.folder}/{name}")

    def _checked(self, name: str, digest: str) -> bytes:
        data = self._read(name)
        if data is None or sha256(data).hexdigest() != digest:
            raise InputError(f"{self.path / name} is missing or damaged. {self._remedy}")
        return data

    @property
    def _remedy(self) -> str:
        return remedy_for_damage(self.store.path)


def remedy_for_damage(run: Path) -> str:
    return f"Restore it from a copy, or let `cltool rollback {run}` find the repair that loses least."


def _serialised(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({key: np.asarray(array, order="C") for key, array in arrays.items()})
