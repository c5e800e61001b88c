"""Learners whose model is a function of one summary for each domain, and of nothing else.

For them, training, updating, forgetting and merging are the same operation: edit the list of summaries, and
fit again. A summary must depend on its own domain's rows alone, which is what makes forgetting exact.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from cltool.arrays import Arrays
from cltool.data.manifest import Inputs
from cltool.learners.base import BaseLearner, Batch, Predictor
from cltool.learners.synthetic_rows import SyntheticRows


class Summarised(Protocol):
    """What a learner may know of one domain. The last two are read from disk when they are first used."""

    @property
    def site(self) -> str | None:
        """The domain's value in the --domain column. Several domains may have the same."""

    @property
    def rows(self) -> int:
        """How many real rows the domain has."""

    @property
    def synthetic_rows(self) -> SyntheticRows | None: ...

    @property
    def expert(self) -> Arrays | None:
        """A model of this domain alone. Runs of format 4 stored none."""


@dataclass(frozen=True)
class Problem:
    """What is to be predicted from what."""

    inputs: Inputs
    """The form of the rows, after any featurizer, with every category whose name the run may keep."""
    classes: list[str]
    """All that the run knows. A numeric target has none."""
    is_sequence: bool
    """Whether the domains follow each other in time, so that the last is the best guide to new rows.
    Otherwise they are sites, and their order must not matter."""
    time: str | None = None
    """The column of dates that says when each row arose."""
    keeps_rows: bool = False
    """Whether a summary has the real rows in place of synthetic ones. It must not depend on their order."""


class SummarisingLearner(BaseLearner, ABC):
    """It has no state of its own: each method is a function of its arguments, the settings and the seed.

    So several threads may call it at once.
    """

    @abstractmethod
    def summarise(
        self, rows: Batch, problem: Problem, earlier: SyntheticRows | None = None
    ) -> tuple[SyntheticRows | None, Arrays]:
        """Return the synthetic rows and the expert of one domain. Its `rows` are in order of time, if any.

        If the rows join a learned domain, the `earlier` synthetic rows stand for those that it had.
        """

    @abstractmethod
    def fit(self, summaries: Sequence[Summarised], problem: Problem) -> Arrays:
        """Return what the model has beside the experts. Some summary has an expert or synthetic rows."""

    @abstractmethod
    def predictor_of(self, fitted: Arrays, summaries: Sequence[Summarised]) -> Predictor:
        """Return the model that `fit` made of these `summaries`. Raise ValueError if it is damaged."""
