"""A checkpoint: the learner's tensors and a record of the domain, published together and never rewritten."""

from dataclasses import dataclass
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from pydantic import Field
from torch import nn

from cltool.errors import InputError
from cltool.files import published
from cltool.streams.manifest import Stored
from cltool.training.metrics import average
from cltool.training.sealed import read_sealed, write_sealed

STATE, RECORD = "state.safetensors", "record.json"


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

    @property
    def acc(self) -> float | None:
        """The mean test accuracy on the domains learned so far."""
        return average(self.accuracy[: self.learned])


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    record: Record

    @classmethod
    def save(cls, folder: Path, module: nn.Module, record: Record) -> Self:
        # safetensors takes neither channels-last tensors nor ones that share memory.
        layout = torch.contiguous_format
        tensors = {
            key: value.to("cpu", memory_format=layout, copy=True)
            for key, value in module.state_dict().items()
        }
        data = safetensors.torch.save(tensors)
        record = record.model_copy(update={"state_sha256": sha256(data).hexdigest()})
        with published(folder) as draft:
            draft.mkdir()
            (draft / STATE).write_bytes(data)
            write_sealed(draft / RECORD, record)
        return cls(folder, record)

    @classmethod
    def open(cls, folder: Path) -> Self:
        remedy = f"Delete {folder} and any later checkpoint, then repeat the train command."
        record = read_sealed(folder / RECORD, Record, remedy)
        if (folder / STATE).is_file():
            with (folder / STATE).open("rb") as state:
                if file_digest(state, "sha256").hexdigest() == record.state_sha256:
                    return cls(folder, record)
        raise InputError(f"{folder / STATE} is missing or damaged. {remedy}")

    def restore(self, module: nn.Module) -> None:
        """Give `module` the saved state. Tensors that grow, as a memory or a head does, are resized."""
        path = self.folder / STATE
        try:
            saved = safetensors.torch.load(path.read_bytes())
            for key, tensor in module.state_dict(keep_vars=True).items():
                if tensor.shape != saved[key].shape:
                    tensor.data = tensor.new_empty(saved[key].shape)
            module.load_state_dict(saved)
        except (KeyError, RuntimeError, safetensors.SafetensorError) as error:
            raise InputError(f"{path} does not hold the state of this run's method and model.") from error
