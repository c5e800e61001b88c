"""Discriminant analysis of frozen features, with a Gaussian for each domain and class."""

from collections.abc import Callable

from torch import Tensor, nn

from cltool.config.methods import MixtureSettings
from cltool.config.networks import ModelSettings
from cltool.errors import Unsuited
from cltool.neural.methods.base import Method, Setup, without_learning
from cltool.neural.methods.parts.experts import Experts
from cltool.neural.methods.parts.feature_sketches import FeatureSketches, MixtureClassifier
from cltool.neural.methods.parts.samples import Domain

WIDEST, PRIOR_ROWS = 8192, 10


class Mixture(Method[MixtureSettings]):
    """Bayes' rule on Gaussians that share one covariance: udil-plus for adapters, without the adapter."""

    takes_steps, adopts = False, False

    @classmethod
    def model_settings(cls, given: ModelSettings) -> ModelSettings:
        return without_learning(given, "mixture")

    def __init__(self, setup: Setup[MixtureSettings]) -> None:
        super().__init__(setup)
        model, width = self.model.requires_grad_(False), self.model.encoder.width
        if width > WIDEST:
            raise Unsuited(
                f"mixture takes at most {WIDEST:,} features, and a sample has {width:,}. "
                "Choose a pretrained model.encoder."
            )
        self.sketches = FeatureSketches(width, self.settings.parts)
        self.classifier = MixtureClassifier(model.encode, width, len(model.head), PRIOR_ROWS)
        self.experts = Experts(model, self.classifier)

    @property
    def deployed(self) -> nn.Module:
        return self.experts

    def end(self, domain: Domain) -> None:
        features = self.model.features(domain.samples.x)
        self.sketches.add(features, domain)
        self.classifier.fit(self.sketches, len(self.model.head), domain.class_weights)
        self.experts.add(features, domain)
        self.experts.follow(self.sketches)

    def forget(self, domain: int, is_of_domain: Callable[[Tensor], Tensor]) -> None:
        self.sketches.forget(domain)
        self.classifier.fit(self.sketches, len(self.model.head), None)
        self.experts.follow(self.sketches)

    def disclosure(self) -> str | None:
        return self.sketches.disclosure()
