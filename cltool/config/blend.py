"""The settings of `blend`."""

from cltool.config.methods import MethodSettings


class BlendSettings(MethodSettings):
    """It has none that need tuning."""
