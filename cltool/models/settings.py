"""The settings of the network."""

from typing import Literal

from pydantic import Field

from cltool.schema import Section


class ModelSettings(Section):
    encoder: Literal["mlp", "resnet18"] = "mlp"
    """mlp, or resnet18 (torchvision's, trained from scratch)."""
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
