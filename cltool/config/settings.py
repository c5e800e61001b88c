"""The settings of the loop, and all of a run's settings together."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from cltool.config.methods import MemorySettings, MethodSettings
from cltool.config.networks import ModelSettings, read_model_settings
from cltool.config.registry import METHODS, MethodEntry
from cltool.data.manifest import DomainInfo
from cltool.data.settings import StreamSettings, read_stream_settings
from cltool.errors import InputError
from cltool.schema import Section, Text, dotted, require_sections, under

FEWEST_CALIBRATION_ROWS, MOST_CALIBRATION_ROWS = 8, 2000
RECENT_VERSIONS = 4
"""Scoring this many gives three next-period scores, at a cost that does not grow with the domains."""


class TrainSettings(Section):
    epochs: int | None = Field(None, ge=1)
    """Passes over each domain. Of epochs and steps, the one set with higher precedence holds."""
    steps: int | None = Field(None, ge=1)
    """Updates in each domain."""
    batch_size: int = Field(128, ge=1)
    """Samples of the current domain in a step."""
    optimizer: Literal["adam", "sgd"] = "adam"
    """adam or sgd. It restarts in each domain."""
    lr: float = Field(1e-3, ge=0, le=1e38)
    """Learning rate of the model."""
    schedule: Literal["constant", "linear", "cosine", "step", "plateau"] = "constant"
    """constant; linear or cosine, which fall to 0 within each domain; step, which has a tenth of the rate for
    each domain's last quarter; or plateau, which divides the rate by 3 when the validation loss stalls, and
    ends on the best epoch's weights."""
    warm_up: float = Field(0.1, ge=0, lt=1)
    """Share of each domain's steps in which the cosine schedule rises from 0."""
    exact_epochs: bool = False
    """Show each sample exactly once in an epoch. Otherwise its last batch is filled from the next epoch."""
    statistic: Literal["mean", "median"] = "mean"
    """What a network's prediction of a number aims at. Medians of a skewed target add up to too little."""
    patience: int = Field(5, ge=1)
    """Epochs without a better validation loss that make a plateau."""
    min_lr: float = Field(0, ge=0)
    """A domain ends early once plateaus have brought the rate below this."""
    weight_decay: float = Field(0, ge=0)
    """Decoupled from the gradient under adam, and added to it under sgd."""
    momentum: float = Field(0, ge=0, lt=1)
    """Momentum of sgd."""
    average: float = Field(0, ge=0, lt=1)
    """Deploy a moving average of the weights with this decay per step. 0 deploys the last weights."""
    flip: bool = False
    """Mirror each image left to right with probability ½."""
    crop_padding: int = Field(0, ge=0, le=1024)
    """Give each image a black border of this many pixels, and crop it back at a random place."""
    crop_area: float = Field(1, gt=0, le=1)
    """Enlarge a random part of each image, which has at least this share of its area."""
    validation: float = Field(0, ge=0, lt=1)
    """Share of each domain's training samples that is held out and scored apart, for tuning. A val part
    of your own split takes its place."""
    calibration: float = Field(0, ge=0, lt=1)
    """Share of each domain's training samples, up to 2,000, that is held out to calibrate the confidence.
    Validation samples take their place. A domain that would spare fewer than 8 spares none."""
    class_weights: Literal["balanced"] | None = None
    """balanced makes each class of a domain weigh the same, by drawing the rare ones more often."""
    scoring: Literal["all", "recent", "diagonal", "final"] = "all"
    """What is scored after each domain but the last: all domains; all, but only in the stream's last four
    versions (recent); that one and the next (diagonal); or none (final). Forgetting needs all."""
    aim: Text = None
    """Such as recall:yes=80 or precision:yes=50. Each version of a run on your own data then has a
    threshold for that class, which predict, gates and export use."""
    learn_held_out: bool = True
    """blend learns a domain's held-out rows too, once it is scored on them. A sweep turns this off."""
    keep_test: int | None = Field(None, ge=0)
    """Real test samples of each domain of your own data that the run keeps, and never learns. By default
    none, but 1,000 for pixels and tokens. Only with them can an update score old domains."""
    keep_rows: bool = False
    """blend keeps each domain's real rows in place of synthetic ones. Updates then score old domains, take
    corrected labels and any overlapping export, and `forget --where` erases one person."""
    rollback_depth: int | None = Field(None, ge=0)
    """Earlier versions that keep their training state for a rollback. By default all. blend keeps 3 models,
    and fits any older one again."""
    graphs: bool = True
    """On a GPU, record the step as a CUDA graph and replay it."""
    precision: Literal["full", "mixed", "bfloat16"] = "mixed"
    """full is float32. So is mixed, but for TF32 and a bfloat16 ResNet or fine-tuned encoder on a GPU.
    bfloat16 runs any encoder that learns in that type wherever it is native, on a CPU too."""
    deterministic: bool = False
    """On a GPU, use only kernels that repeat bit for bit, which is slower. A CPU always repeats."""

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("set one of train.epochs and train.steps")
        if self.schedule == "plateau" and not self.validation:
            raise ValueError("train.schedule = plateau needs train.validation above 0")
        if self.keep_rows and self.keep_test:
            raise ValueError("train.keep_rows keeps the test rows too, so train.keep_test must be left out")
        return self

    @property
    def is_balanced(self) -> bool:
        return self.class_weights == "balanced"

    def validation_rows(self, domain: DomainInfo) -> int:
        return min(domain.train - 1, domain.validation or ceil(round(self.validation * domain.train, 6)))

    def training_rows(self, domain: DomainInfo) -> int:
        """How many of a domain's rows are trained on. The rest, at its end, are held out."""
        spared = min(int(self.calibration * domain.train), MOST_CALIBRATION_ROWS)
        return domain.train - (self.validation_rows(domain) or spared * (spared >= FEWEST_CALIBRATION_ROWS))

    def scored_domains(self, learned: int, domains: int) -> range:
        """Those of a stream's `domains` that are scored once `learned` of them are learned."""
        is_recent = learned > domains - RECENT_VERSIONS
        if self.scoring == "all" or learned == domains or (self.scoring == "recent" and is_recent):
            return range(domains)
        if self.scoring != "diagonal":
            return range(0)
        return range(learned - 1, learned + 1) if learned else range(domains)

    def steps_for(self, rows: int) -> int:
        return self.steps or (self.epochs or 0) * ceil(rows / self.batch_size)


@dataclass(frozen=True)
class RunSettings:
    stream: StreamSettings | None
    """None where the user gave a stream file."""
    model: ModelSettings
    train: TrainSettings
    memory: MemorySettings
    method: MethodSettings

    def __post_init__(self) -> None:
        train = self.train
        if self.model.objective and (train.schedule == "plateau" or train.calibration or train.is_balanced):
            raise InputError(
                f"model.objective = {self.model.objective} sees no labels, which train.schedule = plateau, "
                "train.calibration and train.class_weights need."
            )

    @classmethod
    def read(cls, flat: Mapping[str, Any], method: MethodEntry, with_stream: bool) -> Self:
        require_sections(flat, SECTIONS | {"method": method.settings})
        return cls(
            read_stream_settings(under("stream", flat)) if with_stream else None,
            read_model_settings(under("model", flat)),
            TrainSettings.read("train", under("train", flat)),
            MemorySettings.read("memory", under("memory", flat)),
            method.settings.read("method", under("method", flat)),
        )

    def as_dotted(self) -> dict[str, Any]:
        return dotted({name: section.model_dump() for name, section in vars(self).items() if section})

    def differences(self, other: Self) -> dict[str, tuple[Any, Any]]:
        """Both values of each setting in which the two differ, in the sections that both have."""
        sections = [(name, mine, getattr(other, name)) for name, mine in vars(self).items()]
        return {
            f"{name}.{key}": (value, getattr(theirs, key))
            for name, mine, theirs in sections
            if mine and theirs
            for key, value in mine
            if getattr(theirs, key, value) != value
        }


SECTIONS: dict[str, type[Section]] = {
    "stream": StreamSettings,
    "model": ModelSettings,
    "train": TrainSettings,
    "memory": MemorySettings,
}


def without_defaults(method: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """So that a run from before a setting existed compares as equal. A plugin's own settings all stay."""
    entry = METHODS.get(method)
    sections = SECTIONS | ({"method": entry.settings} if entry and not entry.is_plugin else {})
    defaults = {
        f"{name}.{key}": field.default
        for name, section in sections.items()
        for key, field in section.model_fields.items()
    }
    return {key: value for key, value in values.items() if key not in defaults or value != defaults[key]}
