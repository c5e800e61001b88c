"""The settings of the network."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from pydantic import Field, field_validator

from cltool.errors import InputError
from cltool.schema import Section

Encoder = TypeVar("Encoder", bound=Callable[..., Any])
BUILT_IN_ENCODERS = ("mlp", "resnet18")
PLUGIN_ENCODERS: dict[str, Callable[..., Any]] = {}


def register_encoder(name: str) -> Callable[[Encoder], Encoder]:
    """Offer the decorated module class as `model.encoder = name`.

    It is built from one sample's shape and the `ModelSettings`, and tells its number of features in `width`.
    """
    if name.lower() in BUILT_IN_ENCODERS:
        raise InputError(f"'{name}' is the name of a built-in encoder. Choose another.")

    def register(encoder: Encoder) -> Encoder:
        PLUGIN_ENCODERS[name.lower()] = encoder
        return encoder

    return register


class ModelSettings(Section):
    encoder: str = "mlp"
    """mlp, resnet18 (torchvision's, trained from scratch), or one from a plugin."""
    width: int = Field(800, ge=1)
    """Units in each hidden layer of the MLP."""
    depth: int = Field(2, ge=1)
    """Hidden layers of the MLP."""
    learners: int = Field(1, ge=1, le=1)
    """Networks whose features are summed. Only 1 is supported."""
    scaling: Literal["unit", "imagenet"] = "unit"
    """unit maps pixels to [0, 1]; imagenet then applies ImageNet's channel means and deviations."""
    resolution: int | None = Field(None, ge=1)
    """Shrink larger images to this many pixels a side before the encoder."""

    @field_validator("encoder")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in (known := [*BUILT_IN_ENCODERS, *PLUGIN_ENCODERS]):
            raise ValueError(f"choose from {', '.join(known)}, or pass the --plugin that registers it")
        return name
