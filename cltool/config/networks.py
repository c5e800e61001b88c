"""The settings of the network."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from cltool.data import limits
from cltool.registry import Code, Entry, Registry
from cltool.schema import VERBATIM, Section, Text

TIMM_NAME = re.compile(r"timm[:/](\w+(?:\.\w+)?)|(\w+\.\w+)", re.ASCII)
"""Only names from timm's list. timm also takes addresses and folders, which an untrusted run could abuse."""
HUB_NAME = re.compile(r"hf:(.+)|((?:[A-Za-z]:)?[^:]*[/\\][^:]*)")
"""OWNER/NAME on the Hugging Face hub, or a folder. Only a new run looks there."""
ADOPTED = "adopted"
GROUPED = ("cnn", "wrn", "alexnet", "resnet18-cifar")
"""The convolutional encoders that can be several learners."""


class ModelSettings(Section):
    encoder: Annotated[str, VERBATIM] = "mlp"
    """mlp, cnn (six convolutions), alexnet, wrn (WideResNet-28), resnet18 or resnet18-cifar (for small
    images), all trained from scratch; one from a plugin; a pretrained one for images by its name in timm,
    such as resnet18.a1_in1k or timm:resnet50; or OWNER/NAME on the Hugging Face hub, or a folder."""
    weights: Text = None
    """A local file with the pretrained encoder's weights, in place of the download."""
    frozen: bool = True
    """Keep a pretrained encoder as it is, and learn an MLP on its features; of an adopted model, learn only
    the head. false fine-tunes it."""
    adapter: Literal["lora"] | None = None
    """lora keeps the weights of a pretrained or adopted model, and trains a low-rank change to each
    matrix and convolution."""
    rank: int = Field(8, ge=1, le=1024)
    """Of each adapter."""
    adapted_layers: Text = None
    """The layers that get adapters, by the ends of their names, such as qkv,fc1. By default all do."""
    image_size: Annotated[int, Field(ge=4, le=limits.IMAGE_SIDE)] | Literal["own", "stored"] = "own"
    """A pretrained encoder gets images resized and cropped as its own configuration says, or as they are
    stored, or resized to this many pixels a side."""
    prompt: Text = None
    """Words to put before each text. By default those that the encoder's files name. A preset's hold only for
    the preset's encoder."""
    pooling: Literal["mean", "first", "last", "max"] | None = None
    """How a text's tokens give its features. By default as the encoder's files say, or else by their mean."""
    max_tokens: int | None = Field(None, ge=4)
    """Longer texts are cut. By default a frozen encoder reads 8,192 tokens, in windows, and any other as many
    as it takes at once."""
    width: int = Field(800, ge=1)
    """Units in each hidden layer of the MLP."""
    depth: int = Field(2, ge=0, le=10_000)
    """Hidden layers of the MLP. With 0 the model is linear."""
    leak: float = Field(0, ge=0, lt=1)
    """The slope of the MLP's activation below zero. At 0, a ReLU, all units may be off on a new domain."""
    embeddings: Literal["target", "always"] | None = "target"
    """Give the MLP a periodic embedding of each of a table's numbers: for a numeric target, or always."""
    channels: int = Field(32, ge=1)
    """Channels in the first stage of cnn, wrn, alexnet and resnet18-cifar. The last two are published with
    64."""
    learners: int = Field(1, ge=1, le=256)
    """CoSCL: narrow networks whose features are summed, with the parameters of one."""
    learner_width: int | None = Field(None, ge=1)
    """A learner's units or channels. By default the most that fit into the single network's parameters."""
    cooperation: float = Field(0.02, ge=0)
    """γ, the weight of the learners' disagreement with each other."""
    gates: bool = True
    """On a stream of tasks, give each task a gate on every feature of every learner."""
    gate_scale: float = Field(100, gt=0)
    """s, the steepness of those gates."""
    objective: Literal["simsiam", "barlow"] | None = None
    """Learn from two views of each image and no label, by SimSiam or Barlow Twins. Nearest neighbours then
    score the features."""
    projector: int = Field(2048, ge=4, le=65_536)
    """The width of such an objective's projector."""
    scaling: Literal["unit", "imagenet", "cifar100", "cub"] = "unit"
    """unit maps pixels to [0, 1]; imagenet, cifar100 and cub then apply that data set's channel means
    and deviations. Tables and pretrained encoders have a scaling of their own."""
    resolution: int | None = Field(None, ge=1)
    """Shrink larger images to this many pixels a side before the encoder."""

    @field_validator("encoder")
    @classmethod
    def _known(cls, name: str) -> str:
        word = (name := name.strip()).lower()
        if ENCODERS.get(word) or word == ADOPTED or TIMM_NAME.fullmatch(word):
            return word
        if HUB_NAME.fullmatch(name):
            return name
        if name and Path(name).is_dir():
            return f"hf:{name}"
        raise ValueError(
            f"choose from {', '.join(ENCODERS.names)}, name a pretrained one as timm:NAME, OWNER/NAME or "
            "a folder, or pass the --plugin that registers it"
        )

    @model_validator(mode="after")
    def _weights_have_a_use(self) -> Self:
        if self.weights and not self.is_trained:
            raise ValueError("model.weights needs model.encoder to name their architecture, as timm:resnet18")
        if self.adapter and not self.is_trained:
            raise ValueError("model.adapter needs a pretrained model.encoder, or an adopted model")
        return self

    @model_validator(mode="after")
    def _learners_can_be_built(self) -> Self:
        if self.learners > 1 and not (self.depth if self.is_mlp else self.encoder in GROUPED):
            raise ValueError(f"model.learners needs {', '.join(GROUPED)}, or an MLP with a hidden layer")
        return self

    @property
    def is_mlp(self) -> bool:
        """Whether the encoder that learns is an MLP."""
        return self.encoder == "mlp" or self.on_features

    @property
    def pretrained(self) -> str | None:
        """The encoder's name in timm, if it is one of those."""
        match = None if ENCODERS.get(self.encoder) else TIMM_NAME.fullmatch(self.encoder)
        return match[1] or match[2] if match else None

    @property
    def hub_name(self) -> str | None:
        """The name or folder of an encoder of transformers."""
        match = None if ENCODERS.get(self.encoder) or self.pretrained else HUB_NAME.fullmatch(self.encoder)
        return match[1] or match[2] if match else None

    @property
    def is_adopted(self) -> bool:
        return self.encoder == ADOPTED and not ENCODERS.get(ADOPTED)

    @property
    def is_trained(self) -> bool:
        """Whether the encoder comes with weights."""
        return bool(self.pretrained or self.hub_name or self.is_adopted)

    @property
    def on_features(self) -> bool:
        """Whether the network takes a frozen encoder's features, in place of the stream's samples."""
        return self.frozen and self.is_trained and not self.adapter and not self.is_adopted

    @property
    def units(self) -> int:
        """The hidden units or first channels of one learner, or of the single network."""
        single = self.width if self.is_mlp else self.channels
        return self.learner_width if self.learners > 1 and self.learner_width else single

    @property
    def entry(self) -> "Entry[ModelSettings]":
        """Of the encoder that learns."""
        trained = "adopted:Adopted" if self.is_adopted else "build:pretrained_encoder"
        return ENCODERS.get("mlp" if self.is_mlp else self.encoder) or Entry(
            self.encoder, f"neural.pretrained.{trained}", ModelSettings
        )


_BUILT_IN = {
    "mlp": "mlp:mlp",
    "resnet18": "resnet:ResNet18",
    "cnn": "convolutional:Cnn",
    "wrn": "residual:WideResNet",
    "alexnet": "convolutional:AlexNet",
    "resnet18-cifar": "residual:CifarResNet",
}
ENCODERS = Registry(
    "encoder",
    (Entry(name, f"neural.encoders.{code}", ModelSettings) for name, code in _BUILT_IN.items()),
    str.lower,
)


def register_encoder(name: str, settings: type[ModelSettings] = ModelSettings) -> Callable[[Code], Code]:
    """Offer the decorated module class as `model.encoder = name`.

    It is built from one sample's shape and the `settings`, and tells its number of features in `width`.
    """
    return lambda encoder: ENCODERS.add(name.lower(), encoder, settings, ModelSettings)


def read_model_settings(values: Mapping[str, Any]) -> ModelSettings:
    entry = ENCODERS.get(str(values.get("encoder")).strip())
    return (entry.settings if entry else ModelSettings).read("model", values)
