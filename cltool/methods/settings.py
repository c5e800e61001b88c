"""The settings of the memory and of each method, kept apart from torch so that listing them is instant."""

from typing import Literal

from pydantic import Field, PositiveInt

from cltool.schema import Section


class MemorySettings(Section):
    size: int = Field(400, ge=0)
    """Samples kept from all earlier domains together."""
    batch_size: PositiveInt | Literal["all"] = 128
    """Samples replayed in a step, or all."""


class MethodSettings(Section):
    """The base of a method's own settings, and those of a method that has none."""


class DerppSettings(MethodSettings):
    alpha: float = Field(0.5, ge=0)
    """Weight of the squared error against the stored logits."""
    beta: float = Field(0.5, ge=0)
    """Weight of the cross-entropy against the stored labels."""
    shared_draw: bool = False
    """Use one replay batch for both terms, as the UDIL paper's code does, in place of two."""


class UdilSettings(MethodSettings):
    complexity: float = Field(5, ge=0)
    """C, the weight of the bound's generalisation term. A larger one trusts the memory less."""
    coefficient_lr: float = Field(2e-3, ge=0)
    """Learning rate of the logits behind α, β and γ."""
    adversarial: float = Field(0.5, ge=0)
    """λ_d, the weight of the encoder's loss against the discriminator."""
    discriminator_width: int = Field(800, ge=1)
    """Units in each hidden layer of the discriminator."""
    discriminator_depth: int = Field(2, ge=1)
    """Hidden layers of the discriminator."""
    discriminator_lr: float = Field(1e-5, ge=0)
    """Learning rate of the discriminator."""
    discriminator_restart: bool = False
    """Restart the discriminator's Adam in each domain, as the model's is."""
    feature_anchor: float = Field(0, ge=0)
    """μ, the weight of the squared distance between the memory's features and the previous model's."""
    contrastive: float = Field(0, ge=0)
    """λ_s, the weight of the supervised contrastive loss."""
    kd_threshold: float | None = Field(None, gt=0)
    """Skip distillation on the current batch in a step where its loss reaches this value."""
    normalise_beta: bool = False
    """Divide the discriminator's loss by Σβ."""
    confidence_target: bool = False
    """Set the encoder against the discriminator's own prediction, in place of the true domain."""
