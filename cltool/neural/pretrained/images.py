"""Pretrained encoders, from timm."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from cltool.config.networks import ModelSettings
from cltool.errors import InputError, RunError, describe
from cltool.extras import optional
from cltool.neural.pretrained.base import Pretrained


class Backbone(Pretrained):
    """Takes pixels in [0, 1]."""

    mixed_precision = True
    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: tuple[int, ...], settings: ModelSettings) -> None:
        super().__init__(str(settings.pretrained), settings)
        timm = optional("timm", "pretrained", "A pretrained encoder")
        if len(shape) != 3 or shape[2] not in (1, 3):
            raise InputError(f"model.encoder = {self.name} needs a stream of images. Set model.encoder=mlp.")
        try:
            config = timm.models.get_pretrained_cfg(self.name, allow_unregistered=False)
        except RuntimeError:
            raise InputError(
                f"timm has no model '{self.name}'. Try resnet18.a1_in1k, or see timm.list_pretrained()."
            ) from None
        self.options: dict[str, Any] = {"num_classes": 0}
        if config.fixed_input_size:
            self.options["img_size"] = shape[:2]
        self.body = self._created().to(memory_format=torch.channels_last)
        self.width = self.body.head_hidden_size
        self.register_buffer("mean", torch.tensor(config.mean))
        self.register_buffer("deviation", torch.tensor(config.std))
        if settings.adapter:
            self.fix()

    def fetch(self) -> None:
        """Load the pretrained weights, from model.weights or else from the Hugging Face hub."""
        file = self.weights_file()
        source = {"file": str(file), "custom_load": False} if file else {}
        try:
            trained = self._created(pretrained=True, pretrained_cfg_overlay=source)
        except Exception as error:  # the hub's client, safetensors and torch each have their own
            if file:
                raise InputError(
                    f"{file} does not hold weights for {self.name}. {describe(error)}"
                ) from error
            raise RunError(
                f"The weights of {self.name} could not be downloaded. {describe(error)}\n"
                "Name a local copy with --set model.weights=FILE, or another encoder, as with "
                "--set model.encoder=resnet18.a1_in1k."
            ) from error
        if file and (lacking := next(self._still_random(trained), None)):
            raise InputError(f"{file} does not hold weights for {self.name}: it lacks {lacking}.")
        self.load_weights(trained.state_dict())

    def _still_random(self, trained: nn.Module) -> Iterator[str]:
        """The weights that the file did not replace. timm skips a missing layer without a word."""
        for key, drawn in self._created().named_parameters():
            if drawn.dim() > 1 and drawn.std() > 0 and torch.equal(drawn, trained.get_parameter(key)):
                yield key

    def _created(self, **source: Any) -> Any:
        """Each call makes the same random draws."""
        import timm

        with torch.random.fork_rng([]):
            return timm.create_model(self.name, **self.options, **source)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(((x - self.mean) / self.deviation).permute(0, 3, 1, 2))  # grey broadcasts to colour
