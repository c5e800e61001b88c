"""Discriminant analysis of frozen features, with a Gaussian for each domain and class."""

from cltool.config.methods import MixtureSettings
from cltool.config.networks import ModelSettings
from cltool.errors import Unsuited
from cltool.neural.methods.base import Setup, without_learning
from cltool.neural.methods.parts.gaussian_method import GaussianMethod

MAX_FEATURES = 8192
"""The covariance of this many features takes 256 MB in every checkpoint."""
PRIOR_ROWS = 10
"""A Gaussian's mean is shrunk towards its class's mean plus its domain's offset, as by this many samples."""


class Mixture(GaussianMethod[MixtureSettings]):
    """Bayes' rule on Gaussians that share one covariance: udil-plus for adapters, without the adapter."""

    takes_steps = False
    adopts = False

    @classmethod
    def model_settings(cls, given: ModelSettings) -> ModelSettings:
        return without_learning(given, "mixture")

    def __init__(self, setup: Setup[MixtureSettings]) -> None:
        width = setup.model.encoder.width
        if width > MAX_FEATURES:
            raise Unsuited(
                f"mixture takes at most {MAX_FEATURES:,} features, and a sample has {width:,}. "
                "Choose a pretrained model.encoder."
            )
        super().__init__(setup, setup.settings.parts, PRIOR_ROWS, has_experts=True)
        self.model.requires_grad_(False)
