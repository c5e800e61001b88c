"""A checkpoint: the trainer's tensors and a record of the domain, published together."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Annotated, Any, Self

import safetensors.torch
import torch
from pydantic import Field
from torch import Tensor

from cltool.data.manifest import Manifest, Stored
from cltool.errors import InputError
from cltool.evaluation.metrics import average
from cltool.evaluation.standing import AnyScores
from cltool.files import atomic_write
from cltool.neural.training.state import StateMismatch, Tensors
from cltool.neural.training.trainer import Trainer
from cltool.runs.checked_json import read_checked, write_checked

STATE, ENCODER, RECORD = "state.safetensors", "encoder.safetensors", "record.json"
TRAINING = "training.safetensors"
"""The method's training state, where it is kept apart so that an old one can be deleted."""


class Record(Stored):
    learned: int
    """Domains learned so far: 0 for the untrained model."""
    learned_before: int = 0
    accuracy: list[float | None]
    """On each domain. For a numeric target, this and the like hold MAE."""
    validation: list[float | None] = Field(default_factory=list)
    steps: int = 0
    train_seconds: float = 0
    losses: list[float] = Field(default_factory=list)
    details: dict[str, Any] = Field(default_factory=dict)
    parameters: int
    state_bytes: int
    environment: dict[str, str | int]
    state_sha256: str = ""
    training_sha256: str = ""
    former_sha256: list[str] = Field(default_factory=list)
    """While `forget` replaces the state: that of the old files, so that a kill leaves a sound checkpoint."""
    attachments: dict[Annotated[str, Field(pattern=r"^[\w-]+\.safetensors$")], str] = Field(
        default_factory=dict
    )
    """The SHA-256 of each further file in the checkpoint."""
    manifest: Manifest | None = None
    """After an update: all domains, classes and categories, where the run's stream has only the first."""
    rescored: list[list[float | None]] = Field(default_factory=list)
    """After an update: every earlier checkpoint's accuracy, on the same samples as this one's."""
    scores: list[AnyScores | None] = Field(default_factory=list)
    """On each domain learned. Of a benchmark, only the last checkpoint has them."""
    before: AnyScores | None = None
    """Of the previous checkpoint, on this one's domain."""
    time: str | None = None
    gates: list[dict[str, Any]] = Field(default_factory=list)
    """Those that an update passed."""
    forgotten: list[int] = Field(default_factory=list)
    """Of the domains that this checkpoint learned, those whose samples were erased. From 0."""

    @property
    def score(self) -> float | None:
        """The mean test score on the domains learned so far."""
        return average(self.accuracy[: self.learned])


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    record: Record
    held: Mapping[str, bytes] | None = None
    """Its files, where it is in memory."""

    @classmethod
    def of(cls, folder: Path, record: Record, trainer: Trainer, attachments: Mapping[str, Tensors]) -> Self:
        """In memory."""
        files = {name: _serialised(tensors) for name, tensors in attachments.items()}
        state = _state_files(trainer, is_split=trainer.settings.rollback_depth is not None)
        digests = {name: sha256(data).hexdigest() for name, data in files.items()}
        return cls(
            folder, record.model_copy(update={"attachments": digests} | _digests_of(state)), files | state
        )

    def write(self, folder: Path) -> Self:
        with atomic_write(folder) as temporary:
            temporary.mkdir()
            for name, data in self.files().items():
                (temporary / name).write_bytes(data)
            write_checked(temporary / RECORD, self.record)
        return type(self)(folder, self.record)

    @classmethod
    def open(cls, folder: Path) -> Self:
        remedy = f"Delete {folder} and any later checkpoint, then repeat the command that made it."
        record = read_checked(folder / RECORD, Record, remedy)
        digests = {STATE: record.state_sha256} | record.attachments
        if (folder / TRAINING).exists():
            digests[TRAINING] = record.training_sha256
        for name, digest in digests.items():
            if _digest(folder / name) not in (digest, *record.former_sha256):
                raise InputError(f"{folder / name} is missing or damaged. {remedy}")
        return cls(folder, record)

    @property
    def is_whole(self) -> bool:
        """Whether training can go on from here."""
        return not self.record.training_sha256 or self._has(TRAINING)

    @property
    def size(self) -> int:
        """Of its tensors, in bytes."""
        on_disk = (file.stat().st_size for file in self.folder.glob("*.safetensors"))
        return sum(map(len, self.held.values()) if self.held else on_disk)

    def files(self) -> Mapping[str, bytes]:
        return {
            name: self._bytes(name) for name in (STATE, TRAINING, *self.record.attachments) if self._has(name)
        }

    def _has(self, name: str) -> bool:
        return name in self.held if self.held else (self.folder / name).exists()

    def _bytes(self, name: str) -> bytes:
        return self.held[name] if self.held else (self.folder / name).read_bytes()

    def require_whole(self) -> None:
        if not self.is_whole:
            raise InputError(
                f"{self.folder} has its model but no longer its training state, so nothing can follow it.\n"
                "train.rollback_depth says how many versions keep theirs."
            )

    def replace_record(self, **changes: Any) -> Self:
        record = self.record.model_copy(update=changes)
        with atomic_write(self.folder / RECORD) as temporary:
            write_checked(temporary, record)
        return type(self)(self.folder, record)

    def replace_state(self, trainer: Trainer) -> None:
        state = _state_files(trainer, is_split=bool(self.record.training_sha256))
        former = [_digest(self.folder / name) for name in state]
        if former == [sha256(data).hexdigest() for data in state.values()] and not self.record.former_sha256:
            return
        checkpoint = self.replace_record(**_digests_of(state), former_sha256=former)
        for name, data in state.items():
            with atomic_write(self.folder / name) as temporary:
                temporary.write_bytes(data)
        checkpoint.replace_record(former_sha256=[])

    def read(self, name: str) -> dict[str, Tensor]:
        try:
            return safetensors.torch.load(self._bytes(name))
        except (FileNotFoundError, safetensors.SafetensorError) as error:
            raise InputError(f"{self.folder / name} does not hold tensors.") from error

    def restore(self, trainer: Trainer) -> None:
        with self._naming(STATE):
            training = self.read(TRAINING) if self._has(TRAINING) else {}
            trainer.restore(self.read(STATE) | training, self.record.learned, self.is_whole)

    def restore_fixed(self, trainer: Trainer) -> None:
        with self._naming(ENCODER):
            trainer.fixed.load(self.read(ENCODER) if trainer.fixed.tensors() else {})

    @contextmanager
    def _naming(self, file: str) -> Iterator[None]:
        try:
            yield
        except StateMismatch as error:
            raise InputError(
                f"{self.folder / file} does not fit this run's method and model. {error}"
            ) from error


def _state_files(trainer: Trainer, is_split: bool) -> dict[str, bytes]:
    parts = (
        zip((STATE, TRAINING), trainer.split_state(), strict=True)
        if is_split
        else [(STATE, trainer.state_dict())]
    )
    return {name: _serialised(tensors) for name, tensors in parts}


def _digests_of(state: Mapping[str, bytes]) -> dict[str, str]:
    return {f"{Path(name).stem}_sha256": sha256(data).hexdigest() for name, data in state.items()}


def _serialised(tensors: Tensors) -> bytes:
    # safetensors takes neither channels-last tensors nor ones that share memory.
    layout = torch.contiguous_format
    return safetensors.torch.save(
        {key: value.to("cpu", memory_format=layout, copy=True) for key, value in tensors.items()}
    )


def _digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def forgotten_in(records: Iterable[Record]) -> set[int]:
    return {number for record in records for number in record.forgotten}
