"""Declare the settings of training, and gather all the settings of a run."""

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

# A domain holds out this range of rows for calibration. Both limits were chosen by judgement, not tuned.
MIN_CALIBRATION_ROWS = 8
MAX_CALIBRATION_ROWS = 2000
RECENT_VERSIONS = 4
"""With train.scoring=recent, the last this many versions are scored, which gives three next-period scores. It
was chosen by judgement."""


class TrainSettings(Section):
    """Hold the settings of training, scoring and storing a run, whose keys start with `train.`."""

    epochs: int | None = Field(None, ge=1)
    """Train for this many passes over each domain. Setting it cancels a preset's train.steps."""
    steps: int | None = Field(None, ge=1)
    """Train for this many steps (batches) on each domain. Setting it cancels a preset's train.epochs."""
    batch_size: int = Field(128, ge=1)
    """Each step takes this many samples of the current domain, not counting replayed ones."""
    optimizer: Literal["adam", "sgd"] = "adam"
    """The optimiser is adam or sgd. Its state is reset for each domain."""
    lr: float = Field(1e-3, ge=0, le=1e38)
    """The model is trained with this learning rate."""
    schedule: Literal["constant", "linear", "cosine", "step", "plateau"] = "constant"
    """The learning rate follows this schedule within each domain. constant keeps it. linear and cosine lower
    it to 0. step divides it by 10 for the last quarter. plateau divides it by 3 whenever the validation loss
    stalls, and keeps the best epoch's weights."""
    warm_up: float = Field(0.1, ge=0, lt=1)
    """Under the cosine schedule, the learning rate rises from 0 during this share of each domain's steps."""
    exact_epochs: bool = False
    """Show each sample exactly once in an epoch, so that the last batch may be short. Otherwise that batch is
    filled from the next epoch."""
    statistic: Literal["mean", "median"] = "mean"
    """A network predicts the mean or the median of a numeric target. If the target is skewed to the right,
    predicted medians add up to less than the true total."""
    patience: int = Field(5, ge=1)
    """Under the plateau schedule, the learning rate falls after this many epochs without a better validation
    loss."""
    min_lr: float = Field(0, ge=0)
    """Under the plateau schedule, training on a domain ends early once the learning rate is below this."""
    weight_decay: float = Field(0, ge=0)
    """The weights decay at this rate. Under adam the decay is decoupled (AdamW), and under sgd it is added to
    the gradient."""
    momentum: float = Field(0, ge=0, lt=1)
    """The optimiser sgd has this momentum."""
    average: float = Field(0, ge=0, lt=1)
    """Score and predict with an exponential moving average of the weights that has this decay per step. With
    0, the last weights are used."""
    flip: bool = False
    """Augment the training images by mirroring each from left to right with probability 1/2."""
    crop_padding: int = Field(0, ge=0, le=1024)
    """Augment each training image by adding a black border of this many pixels, and cropping it back at a
    random position."""
    crop_area: float = Field(1, gt=0, le=1)
    """Augment each training image by enlarging a random crop that has at least this share of its area."""
    validation: float = Field(0, ge=0, lt=1)
    """Hold out this share of each domain's training samples as a validation set, for tuning. If your own
    split has val rows, those are used instead."""
    calibration: float = Field(0, ge=0, lt=1)
    """Hold out this share of each domain's training samples, at most 2,000, to calibrate the predicted
    probabilities. A validation set is used instead if there is one. If the share is fewer than 8 samples,
    none are held out."""
    class_weights: Literal["balanced"] | None = None
    """With balanced, every class of a domain has the same weight in training, however rare it is."""
    scoring: Literal["all", "recent", "diagonal", "final"] = "all"
    """This chooses which domains are scored after each domain is learned. all scores every domain, which
    measuring forgetting needs. recent does that only after the stream's last four domains. diagonal scores
    the domain just learned and the next. final scores none. The last model is always scored on all
    domains."""
    aim: Text = None
    """Choose a class's decision threshold so as to reach this recall or precision in percent, such as
    recall:yes=80 or precision:yes=50. It works on your own data, and predict, gates and export then use that
    threshold."""
    learn_held_out: bool = True
    """Let the method blend also learn a domain's test rows, after it has been scored on them. It never does
    so if you gave the split or a --group, and a sweep turns this off."""
    keep_test: int | None = Field(None, ge=0)
    """The run stores this many real test samples of each domain of your own data, and never trains on them.
    Updates need them to score old domains. The default is none, or 1,000 if the network itself reads images
    or text."""
    keep_rows: bool = False
    """Make the method blend store each domain's real rows in place of synthetic ones. Updates can then score
    old domains, take corrected labels and skip rows that they already have, and `forget --where` can erase
    one person."""
    rollback_depth: int | None = Field(None, ge=0)
    """This many earlier versions keep the state that a rollback to them needs. By default all do. The method
    blend keeps 3 models, and refits an older one when it is needed."""
    graphs: bool = True
    """On a GPU, record the training step as a CUDA graph and replay that, which is faster."""
    precision: Literal["full", "mixed", "bfloat16"] = "mixed"
    """This is the number format of training. full is float32. mixed is float32 too, except that a GPU uses
    TF32, and bfloat16 for a ResNet or a fine-tuned encoder, and that a CPU with native bfloat16 uses it for
    most large matrix products of udil's two updates. bfloat16 runs any trained encoder in that format if the
    GPU or CPU supports it natively."""
    deterministic: bool = False
    """On a GPU, use only deterministic kernels, which are slower. On a CPU, training is always
    deterministic."""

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
        """Return how many of a domain's training rows are held out for validation."""
        return min(domain.train - 1, domain.validation or ceil(round(self.validation * domain.train, 6)))

    def training_rows(self, domain: DomainInfo) -> int:
        """Return how many of a domain's training rows are trained on. The last ones are held out for
        validation or calibration."""
        held_out = min(int(self.calibration * domain.train), MAX_CALIBRATION_ROWS)
        if held_out < MIN_CALIBRATION_ROWS:
            held_out = 0
        return domain.train - (self.validation_rows(domain) or held_out)

    def scored_domains(self, learned: int, domains: int) -> range:
        """Return the indices of the domains that are scored once `learned` of a stream's `domains` are
        learned."""
        is_recent = learned > domains - RECENT_VERSIONS
        if self.scoring == "all" or learned == domains or (self.scoring == "recent" and is_recent):
            return range(domains)
        if self.scoring != "diagonal":
            return range(0)
        return range(learned - 1, learned + 1) if learned else range(domains)

    def steps_for(self, rows: int) -> int:
        """Return the number of training steps for a domain with this many training rows."""
        return self.steps or (self.epochs or 0) * ceil(rows / self.batch_size)


@dataclass(frozen=True)
class RunSettings:
    """Hold all the settings of a run, in one section for each prefix of their keys."""

    stream: StreamSettings | None
    """This is None if the user gave a prepared stream file."""
    model: ModelSettings
    train: TrainSettings
    memory: MemorySettings
    method: MethodSettings

    def __post_init__(self) -> None:
        train = self.train
        if self.model.objective and (train.schedule == "plateau" or train.calibration or train.is_balanced):
            raise InputError(
                f"model.objective = {self.model.objective} sees no labels, which train.schedule = plateau, "
                "train.calibration and train.class_weights need. Turn those off."
            )

    @classmethod
    def read(cls, flat: Mapping[str, Any], method: MethodEntry, with_stream: bool) -> Self:
        """Check the values in `flat`, which has dotted keys. Without `with_stream` the stream's are
        ignored."""
        require_sections(flat, SECTIONS | {"method": method.settings})
        return cls(
            read_stream_settings(under("stream", flat)) if with_stream else None,
            read_model_settings(under("model", flat)),
            TrainSettings.read("train", under("train", flat)),
            MemorySettings.read("memory", under("memory", flat)),
            method.settings.read("method", under("method", flat)),
        )

    def as_dotted(self) -> dict[str, Any]:
        """Return the values by their dotted keys, such as "train.lr", as run.json stores them."""
        return dotted({name: section.model_dump() for name, section in vars(self).items() if section})

    def differences(self, other: Self) -> dict[str, tuple[Any, Any]]:
        """Return the settings in which the two differ, each with this value and the `other` one.

        A section that either lacks is not compared.
        """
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
    """Return the settings in `values` that differ from their defaults.

    A run from before a setting existed then compares as equal to a new one. A plugin's own settings are all
    kept.
    """
    entry = METHODS.get(method)
    sections = SECTIONS | ({"method": entry.settings} if entry and not entry.is_plugin else {})
    defaults = {
        f"{name}.{key}": field.default
        for name, section in sections.items()
        for key, field in section.model_fields.items()
    }
    return {key: value for key, value in values.items() if key not in defaults or value != defaults[key]}
