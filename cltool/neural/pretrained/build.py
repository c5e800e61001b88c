"""From the settings to a pretrained encoder that learns."""

from cltool.config.networks import ModelSettings
from cltool.neural.pretrained.base import Pretrained
from cltool.neural.pretrained.images import image_encoder
from cltool.neural.pretrained.text import TextEncoder


def pretrained_encoder(shape: tuple[int, ...], settings: ModelSettings) -> Pretrained:
    takes_tokens = settings.hub_name and len(shape) == 1
    return (TextEncoder if takes_tokens else image_encoder)(shape, settings)
