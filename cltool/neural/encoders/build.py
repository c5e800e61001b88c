"""From the settings to an encoder."""

from bisect import bisect_right
from typing import Any

import torch

from cltool.config.networks import ModelSettings
from cltool.errors import InputError


def build_encoder(settings: ModelSettings, shape: tuple[int, ...], classes: int) -> Any:
    """A module with the number of its features in `width`."""
    build = settings.entry.load()
    if getattr(build, "needs_images", False) and len(shape) != 3:
        raise InputError(
            f"model.encoder = {settings.encoder} needs a stream of images. Set model.encoder=mlp."
        )
    if settings.learners > 1 and not settings.learner_width:
        settings = settings.model_copy(update={"learner_width": _matched_width(settings, shape, classes)})
    if not hasattr(encoder := build(shape, settings), "width"):
        raise InputError(f"The encoder '{settings.encoder}' must tell its number of features in `width`.")
    return encoder


def _matched_width(settings: ModelSettings, shape: tuple[int, ...], classes: int) -> int:
    """The widest learners that, with their head, have no more parameters than the single network."""

    def size(**changes: int) -> int:
        with torch.device("meta"):
            encoder = settings.entry.load()(shape, settings.model_copy(update=changes))
        return sum(weight.numel() for weight in encoder.parameters()) + classes * (encoder.width + 1)

    widths = range(1, settings.units + 1)
    if not (widest := bisect_right(widths, size(learners=1), key=lambda width: size(learner_width=width))):
        raise InputError(
            f"{settings.learners} learners do not fit into the parameters of one network this narrow.\n"
            "Lower model.learners, or set model.learner_width."
        )
    return widest
