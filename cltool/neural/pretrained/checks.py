"""Checks of what an encoder does. A new run makes them once, when the encoder has its weights."""

import torch
from torch import Tensor

from cltool.errors import InputError, describe
from cltool.neural.pretrained.base import Pretrained

ROUNDING = 1e-4
"""Between results that should be equal, as a share of their size. Float32 leaves about 1e-6."""


def random_images(*shape: int) -> Tensor:
    """Return two images of noise from 0 to 1, without a draw from the run's generators."""
    return torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))


def differ(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).norm() > ROUNDING * first.norm())


def require_repeatable(name: str, first: Tensor, second: Tensor) -> None:
    """Refuse a model for which two passes over the same samples gave these different outputs."""
    if differ(first, second):
        raise InputError(
            f"{name} answers at random: two passes over the same samples differ, even in eval mode.\n"
            "Choose another model, or switch off its masking, dropout or sampling."
        )


@torch.no_grad()
def require_features(encoder: Pretrained, samples: Tensor) -> None:
    """Refuse an encoder unless it gives each sample one row of features, and the same row every time."""
    was_training = encoder.training
    samples = samples.to(next(encoder.parameters()).device)
    with torch.random.fork_rng([]):
        try:
            first, second = (encoder.eval()(samples) for _ in range(2))
        except Exception as error:  # each model has its own
            raise InputError(
                f"{encoder.name} fails on samples of the shape {list(samples.shape[1:])}. {describe(error)}"
            ) from error
    encoder.train(was_training)
    if first.shape != (len(samples), encoder.width):
        raise InputError(
            f"{encoder.name} gives features of the shape {list(first.shape[1:])}, not a row of "
            f"{encoder.width} numbers. Choose another encoder."
        )
    require_repeatable(encoder.name, first, second)
