"""The settings of the memory and of each method, kept apart from torch so that listing them is instant."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from cltool.schema import Section


class MemorySettings(Section):
    size: int = Field(400, ge=0)
    """Samples kept from all earlier domains together."""
    batch_size: PositiveInt | Literal["all"] = 128
    """Samples replayed in a step, or all."""
    policy: Literal["balanced", "reservoir"] = "balanced"
    """balanced is filled evenly when a domain ends; reservoir is a uniform sample, written in every step."""

    @property
    def full_batch(self) -> int:
        """The rows of one draw from a full memory."""
        return self.size if self.batch_size == "all" else min(self.size, self.batch_size)


class MethodSettings(Section):
    """The base of a method's own settings, and those of a method that has none."""


class ReplaySettings(MethodSettings):
    shift: float = Field(0, ge=0)
    """A replayed image is moved and stretched by up to this many pixels, as a view of udil-plus is."""


class DerppSettings(ReplaySettings):
    alpha: float = Field(0.5, ge=0)
    """Weight of the squared error against the stored logits."""
    beta: float = Field(0.5, ge=0)
    """Weight of the cross-entropy against the stored labels."""
    shared_draw: bool = False
    """Use one replay batch for both terms, as the UDIL paper's code does, in place of two."""


FixedCoefficients = Literal["lwf", "er", "derpp", "icarl", "clser", "esmer", "bic"]


class UdilTermsSettings(MethodSettings):
    """Of the paper's losses, which udil and udil-plus share."""

    coefficients: Literal["off", "adaptive", FixedCoefficients] = "off"
    """off, or add udil's terms for old domains, on the views: adaptive, or fixed as for udil."""
    complexity: float = Field(5, ge=0)
    """C, the weight of the bound's generalisation term. A larger one trusts the memory less."""
    coefficient_lr: float = Field(2e-3, ge=0)
    """Learning rate of the logits behind α, β and γ."""
    adversarial: float = Field(0.5, ge=0)
    """λ_d, the weight of the encoder's loss against the discriminator."""
    discriminator_width: int = Field(800, ge=1)
    """Units in each hidden layer of the discriminator."""
    discriminator_depth: int = Field(2, ge=1, le=10_000)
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


class UdilSettings(UdilTermsSettings):
    coefficients: Literal["adaptive", FixedCoefficients] = "adaptive"
    """adaptive, or fixed to those that give the loss of lwf, er, derpp, icarl, clser, esmer or bic."""


class UdilPlusSettings(UdilTermsSettings):
    distillation: float = Field(0.05, ge=0)
    """w_kd, the weight for each old domain of the squared error against the previous model's logits."""
    labels: float = Field(0, ge=0)
    """w_ce, the weight for each old domain of the cross-entropy against the labels of views and draws."""
    mix: float = Field(0.5, ge=0, le=1)
    """A view lies up to this share of the way from its stored sample to a partner from the same domain."""
    swap: float = Field(0.1, ge=0, le=1)
    """Probability that a value of a view is the partner's."""
    shift: float = Field(0, ge=0)
    """A view of an image, or a sketched one, is moved and stretched by up to this many pixels."""
    noise: float = Field(0.2, ge=0)
    """Gaussian noise on a view, in standard deviations of the inputs."""
    candidates: int = Field(1, ge=1, le=64)
    """Draw this many views for each one that is used: that with the most disagreement."""
    herding: bool = False
    """Store the samples that best keep the mean feature of each domain and class, in place of random ones."""
    anchor: float = Field(0.5, ge=0)
    """κ, the weight for each old domain of the curvature anchor. 0 also spares its state."""
    anchor_samples: int = Field(4096, ge=1)
    """Measure a domain's curvature on at most this many samples."""
    anchor_width: int = Field(1024, ge=1)
    """A layer with more inputs or outputs goes without the anchor, whose size grows with their square."""
    sketch_mb: NonNegativeFloat | Literal["auto"] = "auto"
    """Megabytes for all old domains' Gaussian sketches. auto is 3 for a table or frozen features, and
    without a memory also for numbers and for pixels from which an encoder learns from scratch."""
    sketch_features: bool = True
    """With model.adapter on images and memory.size=0, sketch the features and anchor the adapter."""
    sketch_directions: int = Field(48, ge=1, le=1024)
    """A sketch has this many principal directions, or down to half as many when the budget is full."""
    sketch_parts: int = Field(8, ge=1)
    """A sketch has up to this many Gaussians for each class."""
    sketch_least_rows: int = Field(32, ge=10)
    """No Gaussian is fitted to fewer samples, since it would give them away."""
    sketch_noise: float = Field(1, ge=0)
    """Noise in place of what a sketch's directions leave out, in its standard deviations."""
    sketch_batch_size: int = Field(128, ge=1)
    """Draws from the sketches in a step."""


class RanpacSettings(MethodSettings):
    width: int = Field(2048, ge=1, le=20_000)
    """Random features. The training state grows with the square of this."""
    lift: Literal["auto", "dense", "columns"] = "auto"
    """dense, as published: each random feature sees all inputs. With columns, most see one to three. auto is
    columns for a table without text."""
    statistics: Literal["float64", "float32"] = "float32"
    """The type in which the Gram matrix is stored. float32 halves the training state."""
    ridge: float | None = Field(None, gt=0)
    """λ. By default it is chosen on held-out training samples."""
    tolerance: float = Field(0.015, ge=0)
    """The largest λ is chosen whose held-out error is within this share of the least."""


class MixtureSettings(MethodSettings):
    parts: int = Field(8, ge=1)
    """The most Gaussians for a class. Each domain brings one, and beyond this the nearest two are joined."""


class L2pSettings(MethodSettings):
    pool: int = Field(10, ge=1, le=10_000)
    """M, the prompts that all domains share."""
    length: int = Field(5, ge=1, le=1024)
    """Tokens in a prompt."""
    chosen: int = Field(5, ge=1)
    """N, the prompts that a sample gets."""
    pull: float = Field(0.5, ge=0)
    """λ, the weight of the distance between a sample's features and its prompts' keys."""

    @model_validator(mode="after")
    def _pool_suffices(self) -> Self:
        if self.chosen > self.pool:
            raise ValueError("method.chosen cannot exceed method.pool")
        return self


class SpromptsSettings(MethodSettings):
    length: int = Field(10, ge=1, le=1024)
    """Tokens in each domain's prompt."""
    centres: int = Field(5, ge=1)
    """K, the k-means centres by which a domain is recognised."""


class DuctSettings(MethodSettings):
    merge: float = Field(0.5, ge=0)
    """α_φ, the share of each domain's change of weights that joins the backbone."""
    transport: float = Field(0.5, ge=0, le=1)
    """α_W, how far an old domain's head moves towards the new one."""


class OewcSettings(MethodSettings):
    strength: float = Field(100, ge=0)
    """λ, the weight of the penalty. It does not carry over from one kind of Fisher to another."""
    decay: float = Field(1, ge=0, le=1)
    """γ, the share of the old importance that is kept after each domain."""
    fisher: Literal["model", "empirical", "mammoth"] = "model"
    """Labels drawn from the model, the true labels (empirical), or those weighted by their probability."""
    fisher_samples: int | None = Field(None, ge=1)
    """Estimate the Fisher diagonal on at most this many samples of a domain."""


class SiSettings(MethodSettings):
    strength: float = Field(1, ge=0)
    """c, the weight of the penalty."""
    damping: float = Field(0.1, gt=0)
    """ξ, which keeps the importance finite for a weight that hardly moved."""


class ImportanceSettings(MethodSettings):
    importance_batch: int = Field(20, ge=1)
    """Samples behind each gradient from which importance is measured. λ does not carry over to another."""
    importance_samples: int | None = Field(4096, ge=1)
    """Measure a domain's importance on at most this many samples."""
    fisher_scale: float = Field(1, gt=0)
    """Multiplies EWC's importance, but not MAS's. CoSCL's λ for large images belong to 64² / 20."""


class EwcSettings(ImportanceSettings):
    strength: float = Field(1000, ge=0)
    """λ, twice the weight of the penalty."""
    accumulate: Literal["mean", "sum"] = "mean"
    """The mean or the sum of the old domains' importances."""


class MasSettings(EwcSettings):
    strength: float = Field(0.1, ge=0)
    """λ, twice the weight of the penalty."""
    accumulate: Literal["mean", "sum"] = "sum"
    """The mean or the sum of the old domains' importances."""


class AfecSettings(EwcSettings):
    expansion: float = Field(1, ge=0)
    """λ_e, twice the weight of the pull towards the second network. 0 gives ewc."""


class CprSettings(EwcSettings):
    entropy: float = Field(0.5, ge=0)
    """β, the reward for the entropy of the predictions."""
    base: Literal["ewc", "mas"] = "ewc"
    """Whose importance is used. λ does not carry over between them."""


class PncSettings(EwcSettings):
    restart: bool = True
    """The active column starts each domain with random weights, and not with the knowledge base's. One
    without adaptors never does."""


class AgsclSettings(MethodSettings):
    strength: float = Field(40, ge=0)
    """λ, the pull of a used unit's weights to their old values, for each unit of its importance."""
    sparsity: float = Field(10, ge=0)
    """μ, the pull of an unused unit's weights to 0."""
    rebirth: float = Field(0.3, ge=0, le=1)
    """ρ, the chance that an unused unit gets fresh weights when a domain ends."""


class HatSettings(MethodSettings):
    sparsity: float = Field(0.75, ge=0)
    """c, the cost of taking all the units that are still free."""
    steepest: float = Field(400, ge=20)
    """s_max, the masks' steepness at the end of each epoch and at test time."""


class RwalkSettings(MethodSettings):
    strength: float = Field(1, ge=0)
    """λ, the weight of the penalty."""
    rate: float = Field(0.9, gt=0, le=1)
    """Share of the running mean of squared gradients that each step replaces."""
    damping: float = Field(0.01, gt=0)
    """ε, which keeps the score finite for a weight that hardly moved."""


class BicSettings(MethodSettings):
    temperature: float = Field(2, gt=0)
    """τ, the temperature of distillation."""


class LwfSettings(BicSettings):
    strength: float = Field(1, ge=0)
    """α, the weight of distillation."""
    grows: bool = True
    """Multiply that weight by the number of old domains."""


class GemSettings(MethodSettings):
    margin: float = Field(0.5, ge=0)
    """γ, the least share of each old domain's gradient that a corrected step takes on."""
    ridge: float = Field(1e-3, gt=0)
    """ε, added to the diagonal of the quadratic programme."""


class IcarlSettings(ReplaySettings):
    herding: bool = False
    """Store the samples that best keep the mean feature of each domain and class, in place of random ones."""


class ClserSettings(ReplaySettings):
    consistency: float = Field(1, ge=0)
    """λ, the weight of the squared error against the averaged models' logits."""
    plastic_decay: float = Field(0.99, ge=0, lt=1)
    """Decay of the plastic average in each of its updates."""
    plastic_chance: float = Field(1, ge=0, le=1)
    """Probability that a step updates the plastic average."""
    stable_decay: float = Field(0.99, ge=0, lt=1)
    """Decay of the stable average, which is the deployed model."""
    stable_chance: float = Field(0.8, ge=0, le=1)
    """Probability that a step updates the stable average."""


class EsmerSettings(ReplaySettings):
    consistency: float = Field(0.15, ge=0)
    """λ, the weight of the squared error against the stable model's logits."""
    decay: float = Field(0.99, ge=0, lt=1)
    """Decay of the stable average, which is the deployed model."""
    chance: float = Field(1, ge=0, le=1)
    """Probability that a step updates the stable average."""
    margin: float = Field(1.2, gt=0)
    """β: a sample is familiar while its loss is within this multiple of the usual one."""
    warm_up: float = Field(0.1, ge=0, lt=1)
    """Share of each domain's steps in which neither the usual loss nor a reservoir is updated."""
