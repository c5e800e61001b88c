"""The settings of the network."""

import re
from collections.abc import Callable
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from cltool.errors import InputError
from cltool.schema import Section, Text

Encoder = TypeVar("Encoder", bound=Callable[..., Any])
BUILT_IN_ENCODERS = ("mlp", "resnet18")
PLUGIN_ENCODERS: dict[str, Callable[..., Any]] = {}
TIMM_NAME = re.compile(r"timm[:/](\w+(?:\.\w+)?)|(\w+\.\w+)", re.ASCII)
"""Only names from timm's list. timm also takes addresses and folders, which a stranger's run could abuse."""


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
    """mlp, resnet18 (trained from scratch), one from a plugin, or a pretrained one by its name in timm, such
    as resnet18.a1_in1k or timm:resnet50."""
    weights: Text = None
    """A local file with the pretrained encoder's weights, in place of the download."""
    frozen: bool = True
    """Keep a pretrained encoder as it is, and learn an MLP on its features. false fine-tunes it."""
    width: int = Field(800, ge=1)
    """Units in each hidden layer of the MLP."""
    depth: int = Field(2, ge=0, le=10_000)
    """Hidden layers of the MLP. With 0 the model is linear."""
    learners: int = Field(1, ge=1, le=1)
    """Networks whose features are summed. Only 1 is supported."""
    scaling: Literal["unit", "imagenet"] = "unit"
    """unit maps pixels to [0, 1]; imagenet then applies ImageNet's channel means and deviations. Tables and
    pretrained encoders have a scaling of their own."""
    resolution: int | None = Field(None, ge=1)
    """Shrink larger images to this many pixels a side before the encoder."""

    @field_validator("encoder")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in (known := [*BUILT_IN_ENCODERS, *PLUGIN_ENCODERS]) and not TIMM_NAME.fullmatch(name):
            raise ValueError(
                f"choose from {', '.join(known)}, name a pretrained one as timm:NAME, "
                "or pass the --plugin that registers it"
            )
        return name

    @model_validator(mode="after")
    def _weights_have_a_use(self) -> Self:
        if self.weights and not self.pretrained:
            raise ValueError("model.weights needs model.encoder to name their architecture, as timm:resnet18")
        return self

    @property
    def pretrained(self) -> str | None:
        """The encoder's name in timm, if it is one of those."""
        match = None if self.encoder in PLUGIN_ENCODERS else TIMM_NAME.fullmatch(self.encoder)
        return match[1] or match[2] if match else None

    @property
    def on_features(self) -> bool:
        """Whether the network takes a frozen encoder's features, in place of the stream's samples."""
        return self.frozen and self.pretrained is not None
