"""What a run notes of a model from elsewhere, so that it can build it again with no hub and no folder."""

from operator import not_
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from cltool.config.networks import ModelSettings
from cltool.data import limits
from cltool.data.manifest import Stored
from cltool.errors import InputError

Pooling = Literal["mean", "first", "last", "max"]


class Pixels(Stored):
    """A hub model's own preprocessing of images."""

    size: tuple[int, int]
    scale: tuple[float, float, float]
    offset: tuple[float, float, float]
    resized: tuple[PositiveInt, PositiveInt] | None = Field(default=None, exclude_if=not_)
    """A square image gets this size, and is then cropped to `size` from `corner` on."""
    corner: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)
    resampling: int = Field(default=0, ge=0, le=5, exclude_if=not_)
    """The number of Pillow's filter for that."""
    margin: float = Field(default=0, ge=0, lt=0.5)
    """Without `resized`: the share of a side that is cropped at either end, before a bilinear resize."""
    is_bgr: bool = Field(default=False, exclude_if=not_)
    squeezes: bool = Field(default=False, exclude_if=not_)
    """Whether it keeps the whole of a photo that is not square."""


class Dense(Stored):
    """A layer that sentence-transformers applies to a text's pooled features."""

    folder: str
    width: int = Field(ge=1, le=limits.SAMPLE_VALUES)
    has_bias: bool
    has_tanh: bool


class Reading(Stored):
    """How a model takes a text, as its own files say."""

    pooling: Pooling = "mean"
    prompt: str | None = None
    lowers_case: bool = False
    dense: list[Dense] = Field(default_factory=list)
    windowed_tokens: PositiveInt | None = None
    """A frozen encoder reads so many tokens, a window at a time."""
    pads_left: bool = False
    token_types: dict[int, int] = Field(default_factory=dict)
    """The segments of the special tokens that lie outside the text's own."""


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
    """The most that a model of text takes at once."""
    reading: Reading = Field(default=Reading(), exclude_if=lambda reading: reading == Reading())
    pixels: Pixels | None = None
    averages_patches: bool = Field(default=False, exclude_if=not_)
    """Whether an encoder of images gives the mean of its patches, since it has no class token."""
    columns: list[NonNegativeInt] | None = None
    """The places of the stream's columns, in the order in which the model takes them."""
    codes: dict[int, list[int | None]] = Field(default_factory=dict)
    """By such a place, the model's code for each of the stream's categories."""
    side_width: int = Field(default=0, ge=0, le=limits.SAMPLE_VALUES, exclude_if=not_)
    """The units of the layer that learns beside an adopted model of a table."""
    outputs: Outputs | None = None
    weights_sha256: str = ""
    """Of an adopted model, as it came."""
    versions: dict[str, str] = Field(default_factory=dict, exclude_if=not_)
    """Those of the libraries that read it, and its commit on the hub."""


class Described(ModelSettings):
    architecture: Architecture


def described(settings: ModelSettings, architecture: Architecture) -> Described:
    return Described.model_validate(dict(settings) | {"architecture": architecture})


def architecture_of(settings: ModelSettings) -> Architecture:
    if not isinstance(settings, Described):
        raise InputError("model.encoder = adopted is set by `cltool adopt`, which starts such a run.")
    return settings.architecture
