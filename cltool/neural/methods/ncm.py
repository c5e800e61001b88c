"""The nearest class mean, or SimpleCIL (Zhou et al., 2023)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from cltool.config.methods import MethodSettings
from cltool.config.networks import ModelSettings
from cltool.neural.methods.base import Method, Setup, without_learning
from cltool.neural.methods.parts.probe import class_sums
from cltool.neural.methods.parts.samples import Domain
from cltool.neural.networks.network import Head, padded
from cltool.neural.networks.preprocess import Unchanged

INVERSE_TEMPERATURE = 16
BATCH_ROWS = 4096


class Ncm(Method[MethodSettings]):
    """A logit is the cosine between a sample's features and the mean of a class over all domains so far."""

    takes_steps, adopts = False, False
    sums: Tensor

    @classmethod
    def model_settings(cls, given: ModelSettings) -> ModelSettings:
        return without_learning(given, "ncm")

    def __init__(self, setup: Setup[MethodSettings]) -> None:
        super().__init__(setup)
        model, width = self.model, self.model.encoder.width
        if model.inputs.kind == "features":
            model.preprocess = Unchanged(model.inputs)  # centring would change the angles
        model.head = CosineHead(width, len(model.head))
        model.requires_grad_(False)
        self.register_buffer("sums", torch.zeros(len(model.head), width, dtype=torch.float64))

    def add_classes(self, classes: int) -> None:
        self.sums = padded(self.sums, 0, classes)

    def end(self, domain: Domain) -> None:
        model = self.model
        for batch in domain.samples.batches(BATCH_ROWS):
            self.sums += class_sums(model.features(batch.x).double(), batch.y, len(self.sums))[0]
        model.head.weight.copy_(INVERSE_TEMPERATURE * F.normalize(self.sums))

    def disclosure(self) -> str:
        return "The method stores each class's mean features, which give away a class with few samples."


class CosineHead(Head):
    """Its weights have the length of the inverse temperature, and it has no use for its bias."""

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(F.normalize(features, dim=-1), self.weight)
