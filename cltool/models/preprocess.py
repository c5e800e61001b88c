"""From stored samples to what an encoder takes. It is part of the model, so it travels with a checkpoint."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.errors import InputError
from cltool.models.settings import ModelSettings
from cltool.streams.manifest import Inputs

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


class Preprocess(nn.Module):
    scale: Tensor
    offset: Tensor

    def __init__(self, settings: ModelSettings, inputs: Inputs) -> None:
        super().__init__()
        scale, offset = torch.tensor([1 / 255 if inputs.dtype == "uint8" else 1.0]), torch.zeros(1)
        if settings.scaling == "imagenet":
            if inputs.shape[2:] != (3,):
                raise InputError("model.scaling = imagenet needs colour images. Set model.scaling=unit.")
            deviation = torch.tensor(IMAGENET_DEVIATION)
            scale, offset = scale / deviation, -torch.tensor(IMAGENET_MEAN) / deviation
        self.register_buffer("scale", scale)
        self.register_buffer("offset", offset)

        self.shape = inputs.shape
        """Of one sample, on its way out."""
        if settings.resolution:
            if inputs.kind != "image":
                raise InputError("model.resolution needs a stream of images. Set model.resolution=none.")
            self.shape = (*(min(side, settings.resolution) for side in inputs.shape[:2]), inputs.shape[2])

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()
        if x.shape[1:] != self.shape:
            x = F.interpolate(x.permute(0, 3, 1, 2), self.shape[:2], mode="area").permute(0, 2, 3, 1)
        return torch.addcmul(self.offset, x, self.scale)
