"""What a run is of: its method, settings and data, as run.json holds them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch

from cltool.config.architecture import Architecture, described
from cltool.config.registry import find_method
from cltool.config.settings import RunSettings
from cltool.data.manifest import Manifest, Stored
from cltool.neural.featurizers.build import require_fit
from cltool.neural.pretrained.hub import text_model
from cltool.neural.training.trainer import Trainer
from cltool.runs.checked_json import checksum
from cltool.runs.checkpoint import Record

LATER_SETTINGS: dict[str, Any] = {
    "train.scoring": "all",
    "train.keep_test": 1000,
    "model.weights": None,
    "model.frozen": True,
    "model.leak": 0,
    "model.channels": 32,
    "model.learner_width": None,
    "model.cooperation": 0.02,
    "model.gates": True,
    "train.patience": 5,
    "method.shift": 0,
    "method.sketch_mb": 0,
    "method.sketch_directions": 48,
    "method.sketch_parts": 8,
    "method.sketch_least_rows": 32,
    "method.sketch_noise": 1,
    "method.sketch_batch_size": 128,
    "train.calibration": 0,
    "train.class_weights": None,
    "train.rollback_depth": None,
    "method.tolerance": 0,
    "method.lift": "dense",
    "method.statistics": "float64",
    "model.embeddings": None,
    "model.adapter": None,
    "model.rank": 8,
    "model.prompt": None,
    "model.pooling": "mean",
    "model.max_tokens": None,
    "train.min_lr": 0,
    "train.crop_padding": 0,
    "train.crop_area": 1,
    "model.gate_scale": 100,
    "model.objective": None,
    "model.projector": 2048,
    "method.fisher_scale": 1,
}
"""Settings that the first release lacked, each at the value that does what it did."""


class Given(Stored):
    """What the user's own files and flags said, as against a shipped preset or a default."""

    extends: str | None
    """The shipped preset beneath them."""
    keys: list[str]


class RunInfo(Stored):
    method: str
    preset: str
    seed: int
    settings: dict[str, Any]
    given: Given | None = None
    stream_path: Path
    stream_digest: str
    manifest: Manifest
    environment: dict[str, str | int]
    """Where the run was started. Each checkpoint records its own."""
    architecture: Architecture | None = None
    """Of a model from the hub, or an adopted one."""
    label_type: str | None = None
    """NumPy's name for the type of the labels that an estimator was given."""
    data_family: str | None = None
    """If each seed draws its own data: a checksum of all that those draws have in common."""

    @property
    def data(self) -> str:
        return self.data_family or self.stream_digest

    @property
    def fingerprint(self) -> str:
        """Equal for runs that differ in nothing but their seed. The digest stands for stream.*."""
        settings = {
            key: value
            for key, value in self.settings.items()
            if not key.startswith("stream.") and (key, value) not in LATER_SETTINGS.items()
        }
        return checksum({"method": self.method, "settings": settings, "stream": self.data})

    def manifest_after(self, records: Sequence[Record]) -> Manifest:
        """The stream's, with what updates have added."""
        return records[-1].manifest or self.manifest

    def read_settings(self, with_stream: bool = False) -> RunSettings:
        """Only the stream's section needs the plugin that made the stream."""
        with_stream &= "stream.kind" in self.settings
        return RunSettings.read(self.settings, find_method(self.method), with_stream)

    def with_architecture(self) -> Self:
        """Look that of a text encoder up, unless it is known."""
        model = self.read_settings().model
        require_fit(model, self.manifest.inputs)
        if self.architecture or not model.hub_name:
            return self
        return self.model_copy(update={"architecture": text_model(model.hub_name, model.max_tokens)})

    def new_trainer(self, device: torch.device) -> Trainer:
        inputs, classes, settings = self.manifest.inputs, len(self.manifest.classes), self.read_settings()
        if self.architecture:
            settings = replace(settings, model=described(settings.model, self.architecture))
        method, tasks = find_method(self.method), self.manifest.task_classes
        return Trainer(method, settings, inputs, classes, self.seed, device, tasks)
