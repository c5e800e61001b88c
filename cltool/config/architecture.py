"""What a run notes of a model from elsewhere, so that it can build it again with no hub and no folder."""

from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt

from cltool.config.networks import ModelSettings
from cltool.data import limits
from cltool.data.manifest import Stored
from cltool.errors import InputError


class Pixels(Stored):
    """A hub model's own preprocessing of images."""

    size: tuple[int, int]
    margin: float = Field(ge=0, lt=0.5)
    """The share of a side that is cropped at either end."""
    scale: tuple[float, float, float]
    offset: tuple[float, float, float]


class Outputs(Stored):
    """How a classifier's outputs come about."""

    layer: str | None
    """The linear layer that gives them, whose input serves as features. Without one, the logits serve."""
    width: int = Field(ge=1, le=limits.SAMPLE_VALUES)
    are_probabilities: bool
    order: list[NonNegativeInt]
    """The output of each of the run's classes."""


class Architecture(Stored):
    name: str
    """On the hub, as a folder, or as a plugin registers it."""
    config: dict[str, Any] | None = None
    """That of transformers. A plugin's model has none."""
    tokens: PositiveInt | None = None
    """The most that a model of text takes."""
    pixels: Pixels | None = None
    columns: list[NonNegativeInt] | None = None
    """The places of the stream's columns, in the order in which the model takes them."""
    codes: dict[int, list[int | None]] = Field(default_factory=dict)
    """By such a place, the model's code for each of the stream's categories."""
    outputs: Outputs | None = None
    weights_sha256: str = ""
    """Of an adopted model, as it came."""


class Described(ModelSettings):
    architecture: Architecture


def described(settings: ModelSettings, architecture: Architecture) -> Described:
    return Described.model_validate(dict(settings) | {"architecture": architecture})


def architecture_of(settings: ModelSettings) -> Architecture:
    if not isinstance(settings, Described):
        raise InputError("model.encoder = adopted is set by `cltool adopt`, which starts such a run.")
    return settings.architecture
