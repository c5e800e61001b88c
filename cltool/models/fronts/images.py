"""From stored images to a frozen encoder's features."""

import torch
from torch import Tensor, nn

from cltool.models.encoders.pretrained import Backbone
from cltool.models.fronts.base import Front, Raw
from cltool.models.inference import batches
from cltool.models.preprocess import Rescaled
from cltool.models.settings import ModelSettings
from cltool.streams.manifest import Inputs


class ImageFeatures(Front):
    def __init__(self, settings: ModelSettings, inputs: Inputs, device: torch.device) -> None:
        preprocess = Rescaled(settings, inputs)
        backbone = Backbone(preprocess.shape, settings)
        self.name, self.recipe, self.device = backbone.name, f"{backbone.name} {preprocess.shape}", device
        self.module = nn.Sequential(preprocess, backbone).to(device).eval().requires_grad_(False)
        self.outputs = Inputs(kind="features", shape=(backbone.width,), dtype="float32")

    def __call__(self, x: Raw) -> Tensor:
        return torch.cat([self.module(batch.to(self.device)) for batch in batches(torch.as_tensor(x))])
