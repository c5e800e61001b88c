"""The model h = p ∘ e of the paper: an encoder and a linear head."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cltool.errors import InputError
from cltool.models.encoders import MLP, ResNet18, linear
from cltool.models.inference import batches
from cltool.models.preprocess import preprocess_for
from cltool.models.pretrained import Backbone
from cltool.models.settings import PLUGIN_ENCODERS, ModelSettings
from cltool.streams.manifest import Inputs


class Output(NamedTuple):
    logits: Tensor
    features: Tensor
    aux: Tensor
    """A loss of the model's own for each row, which every method adds for the current domain's rows."""


class Head(nn.Module):
    """A linear layer that can gain outputs."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        layer = linear(width, outputs)
        self.weight, self.bias = layer.weight, layer.bias

    def __len__(self) -> int:
        return len(self.bias)

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.linear(features, self.weight, self.bias)

    def grow(self, outputs: int) -> None:
        """Extend to `outputs`, keeping what the present ones have learned."""
        fresh = linear(self.weight.shape[1], outputs).to(self.weight.device)
        self.weight, self.bias = (
            nn.Parameter(torch.cat([old.detach(), new.detach()[len(old) :]]))
            for old, new in ((self.weight, fresh.weight), (self.bias, fresh.bias))
        )

    def add_classes(self, classes: int) -> None:
        """Extend to `classes`. A new logit starts as the mean of the old ones, so no prediction changes."""
        for tensor in (self.weight, self.bias):
            tensor.data = padded(tensor.data, 0, classes, tensor.data.mean(0))


def padded(tensor: Tensor, dim: int, size: int, fill: Tensor | float = 0) -> Tensor:
    """Lengthened along `dim` to `size`."""
    shape = list(tensor.shape)
    shape[dim] = size - shape[dim]
    return torch.cat([tensor, tensor.new_zeros(shape) + fill], dim)


class Network(nn.Module):
    def __init__(self, settings: ModelSettings, inputs: Inputs, classes: int, bfloat16: bool = False) -> None:
        super().__init__()
        self.inputs, self.in_bfloat16 = inputs, bfloat16
        self.preprocess = preprocess_for(settings, inputs)
        self.encoder: Any
        """A module with the number of its features in `width`."""
        if settings.encoder in PLUGIN_ENCODERS:
            self.encoder = PLUGIN_ENCODERS[settings.encoder](self.preprocess.shape, settings)
        elif settings.encoder == "mlp" or settings.on_features:
            self.encoder = MLP(prod(self.preprocess.shape), settings.width, settings.depth)
        elif settings.pretrained:
            self.encoder = Backbone(settings, self.preprocess.shape)
        elif len(inputs.shape) == 3:
            self.encoder = ResNet18(inputs.shape[2])
        else:
            raise InputError("model.encoder = resnet18 needs a stream of images. Set model.encoder=mlp.")
        self.head = Head(self.encoder.width, classes)

    def forward(self, x: Tensor, task: Tensor | None = None) -> Output:
        """Run on samples as a stream stores them. All tasks share one head, so `task` changes nothing."""
        with self.precision():
            features = self.encoder(self.preprocess(x)).float()
        return Output(self.head(features), features, features.new_zeros(x.shape[0]))

    def precision(self) -> AbstractContextManager[object]:
        """Within this, matrix products take the encoder's type. The head and all losses stay in float32."""
        if not self.in_bfloat16:
            return nullcontext()
        # A graph cannot hold autocast's cache of converted weights.
        return torch.autocast(self.head.weight.device.type, torch.bfloat16, cache_enabled=False)

    def logits(self, x: Tensor) -> Tensor:
        """Of any number of samples, leaving the model as it is."""
        with self.evaluating(), torch.no_grad():
            return torch.cat([self(batch).logits for batch in batches(x, self.head.weight.shape[1])])

    def features(self, x: Tensor) -> Tensor:
        """Of any number of samples, leaving the model as it is."""
        with self.evaluating(), torch.no_grad():
            return torch.cat([self(batch).features for batch in batches(x, self.head.weight.shape[1])])

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode for a while: no_grad alone would still move BatchNorm's statistics."""
        was_training = self.training
        self.eval()
        try:
            yield
        finally:
            self.train(was_training)
