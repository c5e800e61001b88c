"""A checkpoint: the trainer's tensors and a record of the domain, published together and never rewritten."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Annotated, Any, Self

import safetensors.torch
import torch
from pydantic import Field
from torch import Tensor, nn

from cltool.errors import InputError
from cltool.evaluation.metrics import average
from cltool.files import published
from cltool.runs.checked_json import read_checked, write_checked
from cltool.streams.manifest import Manifest, Stored
from cltool.training.state import StateMismatch, Tensors, load_state
from cltool.training.trainer import Trainer

STATE, ENCODER, RECORD = "state.safetensors", "encoder.safetensors", "record.json"


class Record(Stored):
    learned: int
    """Domains learned so far: 0 for the untrained model."""
    learned_before: int = 0
    accuracy: list[float | None]
    validation: list[float | None] = Field(default_factory=list)
    steps: int = 0
    train_seconds: float = 0
    losses: list[float] = Field(default_factory=list)
    details: dict[str, Any] = Field(default_factory=dict)
    parameters: int
    state_bytes: int
    environment: dict[str, str | int]
    state_sha256: str = ""
    attachments: dict[Annotated[str, Field(pattern=r"^[\w-]+\.safetensors$")], str] = Field(
        default_factory=dict
    )
    """The SHA-256 of each further file in the checkpoint."""
    manifest: Manifest | None = None
    """After an update: all domains, classes and categories, where the run's stream has only the first."""
    rescored: list[list[float | None]] = Field(default_factory=list)
    """After an update: every earlier checkpoint's accuracy, on the same samples as this one's."""

    @property
    def acc(self) -> float | None:
        """The mean test accuracy on the domains learned so far."""
        return average(self.accuracy[: self.learned])


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    record: Record

    @classmethod
    def save(cls, folder: Path, record: Record, state: Tensors, attachments: Mapping[str, Tensors]) -> Self:
        with published(folder) as temporary:
            temporary.mkdir()
            digests = {name: _write(temporary / name, tensors) for name, tensors in attachments.items()}
            record = record.model_copy(
                update={"state_sha256": _write(temporary / STATE, state), "attachments": digests}
            )
            write_checked(temporary / RECORD, record)
        return cls(folder, record)

    @classmethod
    def open(cls, folder: Path) -> Self:
        remedy = f"Delete {folder} and any later checkpoint, then repeat the command that made it."
        record = read_checked(folder / RECORD, Record, remedy)
        for name, digest in ({STATE: record.state_sha256} | record.attachments).items():
            if _digest(folder / name) != digest:
                raise InputError(f"{folder / name} is missing or damaged. {remedy}")
        return cls(folder, record)

    def read(self, name: str) -> dict[str, Tensor]:
        try:
            return safetensors.torch.load((self.folder / name).read_bytes())
        except (FileNotFoundError, safetensors.SafetensorError) as error:
            raise InputError(f"{self.folder / name} does not hold tensors.") from error

    def restore(self, trainer: Trainer) -> None:
        with self._naming(STATE):
            trainer.restore(self.read(STATE), self.record.learned)

    def restore_encoder(self, module: nn.Module) -> None:
        with self._naming(ENCODER):
            load_state(module, self.read(ENCODER))

    @contextmanager
    def _naming(self, file: str) -> Iterator[None]:
        try:
            yield
        except StateMismatch as error:
            raise InputError(
                f"{self.folder / file} does not fit this run's method and model. {error}"
            ) from error


def _write(path: Path, tensors: Tensors) -> str:
    # safetensors takes neither channels-last tensors nor ones that share memory.
    layout = torch.contiguous_format
    data = safetensors.torch.save(
        {key: value.to("cpu", memory_format=layout, copy=True) for key, value in tensors.items()}
    )
    path.write_bytes(data)
    return sha256(data).hexdigest()


def _digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
