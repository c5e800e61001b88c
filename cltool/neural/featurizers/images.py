"""Compute the features of images with a frozen pretrained encoder."""

import torch
from torch import Tensor, nn

from cltool.config.networks import ModelSettings
from cltool.data.manifest import Inputs
from cltool.neural.featurizers.base import Raw, TorchFeaturizer
from cltool.neural.networks.inference import batches
from cltool.neural.networks.preprocess import Rescaled
from cltool.neural.pretrained.images import HubImageEncoder, image_encoder


class ImageFeatures(TorchFeaturizer):
    """Rescale images and pass them through a frozen pretrained encoder, to get one feature vector each."""

    def __init__(self, settings: ModelSettings, inputs: Inputs, device: torch.device) -> None:
        preprocess = Rescaled(settings, inputs)
        backbone = image_encoder(preprocess.shape, settings)
        self.name = backbone.name
        self.device = device
        self.recipe = f"{backbone.name} {preprocess.shape} {settings.image_size}"
        # The same weights give other features under another image processor or another kind of pooling.
        if isinstance(backbone, HubImageEncoder):
            self.recipe += f" {backbone.pixels.pixels.model_dump_json()}"
            self.recipe += " mean" * backbone.architecture.averages_patches
            self.recipe += " unmasked" * bool(backbone.ordered_patches)
        self.module = nn.Sequential(preprocess, backbone).to(device).eval().requires_grad_(False)
        self.outputs = Inputs(kind="features", shape=(backbone.width,), dtype="float32")

    def __call__(self, x: Raw) -> Tensor:
        return torch.cat([self.module(batch.to(self.device)) for batch in batches(torch.as_tensor(x))])
