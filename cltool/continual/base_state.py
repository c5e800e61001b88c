"""A learner with all that it has learned: the schema, the summaries, the threshold and the intervals."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from cltool.arrays import Parts
from cltool.config.registry import find_method
from cltool.config.settings import RunSettings
from cltool.continual.summary import DomainSummary
from cltool.data.manifest import Inputs, Manifest
from cltool.evaluation.aims import OperatingPoint
from cltool.evaluation.intervals import Intervals
from cltool.evaluation.targets import AnyScores, Target, target_of
from cltool.learners.base import Abilities, BaseLearner, Domain, Outcome, Predictor
from cltool.learners.registry import abilities_of
from cltool.model import Model
from cltool.progress import Advance

KEPT_TEST_ROWS = 1000
"""By default a run keeps this many test rows of a domain whose inputs cannot be synthesised."""

L = TypeVar("L", bound=BaseLearner)


@dataclass(eq=False)
class State(ABC, Generic[L]):
    """Its two subclasses hold all that differs between the two kinds of learner."""

    learner: L
    manifest: Manifest
    summaries: list[DomainSummary] = field(default_factory=list)
    signs: list[int] = field(default_factory=list)
    """The signs that a numeric target has had."""
    operating_point: OperatingPoint = field(default_factory=OperatingPoint)
    intervals: Intervals | None = None
    joins: int = 0
    """How many steps have added rows to a learned domain, and not a domain."""

    forgets_exactly: ClassVar[bool]
    """Whether the model is a function of the summaries, so that it can be fitted again without one."""

    @abstractmethod
    def predictor(self) -> Predictor | None: ...

    @abstractmethod
    def learn(
        self, domain: Domain, new: Sequence[DomainSummary], advance: Advance, is_scored: bool, deploys: bool
    ) -> Outcome:
        """Learn the domain's training rows, and give the `new` summaries their places.

        A learner that can fit its model later leaves it out, unless that `is_scored` or `deploy` follows.
        """

    @abstractmethod
    def deploy(self) -> None:
        """Turn the model that was scored into the one that users get."""

    @abstractmethod
    def holds_out(self, number: int) -> bool:
        """Tell whether the present model is sure not to have learned a domain's test rows."""

    @abstractmethod
    def arrays(self) -> Parts:
        """Return the learner's arrays, if it has a model for users."""

    @abstractmethod
    def load(self, parts: Parts) -> None:
        """Take up `arrays` from when the present summaries had been learned."""

    @abstractmethod
    def size(self) -> tuple[int, int]:
        """Return the model's parameters, and the bytes that pass from one domain to the next."""

    @property
    def settings(self) -> RunSettings:
        return self.learner.setup.settings

    @property
    def abilities(self) -> Abilities:
        return abilities_of(find_method(self.learner.setup.method))

    @property
    def learned(self) -> int:
        return len(self.summaries)

    @property
    def version(self) -> int:
        return self.learned + self.joins

    @property
    def keeps_rows(self) -> bool:
        return self.settings.train.keep_rows

    @property
    def remembered(self) -> list[DomainSummary]:
        """The summaries of the domains that have not been forgotten."""
        return [summary for summary in self.summaries if not summary.is_forgotten]

    @property
    def inputs(self) -> Inputs:
        """The form of the learner's rows, which have been through any featurizer."""
        return self.encoded_form(self.manifest.inputs)

    def encoded_form(self, inputs: Inputs) -> Inputs:
        featurizer = self.learner.featurizer
        return featurizer.outputs_for(inputs) if featurizer else inputs

    @property
    def target(self) -> Target:
        return target_of(self.manifest, self.operating_point.thresholds, self.signs or (-1, 1))

    @property
    def model(self) -> Model | None:
        """The present model. That of a `Learner` changes in place when learning goes on."""
        if not (predictor := self.predictor()):
            return None
        return Model(self.manifest, predictor, self.learner.featurizer, self.target, self.intervals)

    @property
    def can_synthesise(self) -> bool:
        """Whether synthetic rows can be made of its inputs. Pixels and tokens have none."""
        return self.inputs.kind in ("table", "features", "numbers") and len(self.inputs.shape) == 1

    @property
    def test_rows_to_keep(self) -> int:
        """How many real test rows of each new domain it keeps. A benchmark has them in its stream."""
        if not self.manifest.origin:
            return 0
        given = self.settings.train.keep_test
        if given is not None:
            return given
        return 0 if self.can_synthesise else KEPT_TEST_ROWS

    @property
    def rollback_depth(self) -> int | None:
        return self.settings.train.rollback_depth

    def current_scores(self, number: int) -> AnyScores | None:
        """Return a domain's scores, if they were measured at the present version."""
        summary = self.summaries[number]
        return summary.scores if summary.measured_at == self.version else None

    def disclosure(self) -> str | None:
        """Say in words whether the run holds real samples or can give them away."""
        sentences = [self.learner.disclosure()]
        if self.keeps_rows:
            sentences.append("The run keeps all real rows (--keep-rows). Guard it as you do the data.")
        if count := self.test_rows_to_keep:
            sentences.append(
                f"The run keeps up to {count:,} real test samples of each domain (train.keep_test)."
            )
        return " ".join(filter(None, sentences)) or None


def bytes_of(parts: Parts) -> int:
    return sum(array.nbytes for arrays in parts.values() for array in arrays.values())
