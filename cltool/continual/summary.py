"""All that a run keeps of one domain."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

from numpy.typing import NDArray
from pydantic import Field

from cltool.arrays import Arrays
from cltool.continual.kept_rows import KeptRows, NamedRows
from cltool.continual.pending import Summary
from cltool.data.alignment import aligned
from cltool.data.manifest import DomainInfo, Inputs, Stored
from cltool.data.own.fingerprints import Fingerprint
from cltool.data.own.kept_hashes import KeptHashes
from cltool.evaluation.gains import StandardErrors
from cltool.evaluation.targets import AnyScores
from cltool.learners.base import Batch
from cltool.learners.synthetic_rows import SyntheticRows


class PrequentialScore(Stored):
    """How the previous model did on rows from all over a domain, before any of them was learned."""

    rows: int
    skill: float | None
    """From 50 for chance to 100."""
    overconfidence: float | None = None
    """Its mean confidence less its accuracy, in points."""
    coverage: float | None = None
    """The share of the rows, in percent, that its 90% intervals held."""


class DomainFacts(Stored):
    """What was noted of a domain when it was learned."""

    is_update: bool = False
    time: str | None = None
    learned_held_out: bool = False
    """Whether the deployed model has learned the domain's test rows too, and so cannot be scored on them."""
    before: AnyScores | None = None
    """The previous model's scores on the domain's test rows."""
    gain_errors: StandardErrors = Field(default_factory=dict)
    """Of the differences between `before` and the scores of the model that learned the domain."""
    forecast: PrequentialScore | None = None
    signs: list[int] = Field(default_factory=list)
    """The signs that a numeric target has in this domain."""
    level: float | None = None
    """The usual size of a numeric target in this domain."""
    expert_size: int = 0
    """How many numbers its expert has."""
    unsummarised_rows: int = 0
    """How many of its rows came in batches that were too small to leave synthetic rows."""


@dataclass(eq=False)
class DomainSummary:
    """One learned domain. Only its scores depend on the rows of other domains."""

    info: DomainInfo
    classes: list[str] = field(default_factory=list)
    """The names of the classes that occur in it."""
    site: str | None = None
    """Its value in the --domain column."""
    facts: DomainFacts = field(default_factory=DomainFacts)
    synthetic_rows: SyntheticRows | None = None
    expert: Arrays | None = None
    """A model of this domain alone, if the learner makes one."""
    fingerprints: list[Fingerprint] = field(default_factory=list)
    """One for each batch of its rows. They recognise those when they come again."""
    test: NamedRows | None = None
    """The test rows that train.keep_test keeps."""
    kept: KeptRows | None = None
    without_test_rows: Summary | None = None
    """Under train.keep_rows, all its rows, and the summary of those that are no test rows."""
    scores: AnyScores | None = None
    """The last ones that were measured on its real test rows."""
    measured_at: int | None = None
    """The version that has those scores."""
    stored_at: int = 0
    """The version that made this summary."""
    is_forgotten: bool = False

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def rows(self) -> int:
        return self.info.train + self.info.test

    @property
    def keeps_test_rows(self) -> bool:
        return self.test is not None or (self.kept is not None and self.info.test > 0)

    @property
    def kept_hashes(self) -> KeptHashes | None:
        return self.kept.kept_hashes if self.kept else None

    def without_test_samples(self) -> "DomainSummary":
        """Return a copy that lacks the rows of train.keep_test."""
        own = {each.name: getattr(self, each.name) for each in fields(DomainSummary)}
        return replace(DomainSummary(**own), test=None)

    def test_rows(self, inputs: Inputs, classes: list[str]) -> Batch | None:
        """Return the real test rows that it keeps, as a model of these columns and classes takes them."""
        if test := self.test:
            return test.under(inputs, classes)
        kept = self.kept
        return kept.batch(kept.is_test, inputs, classes) if kept and kept.is_test.any() else None

    @property
    def learner_bytes(self) -> int:
        """The size of its synthetic rows and its expert."""
        parts = [self.synthetic_rows and self.synthetic_rows.to_arrays(), self.expert]
        return sum(array.nbytes for arrays in parts if arrays for array in arrays.values())

    def sample(self, inputs: Inputs, most: int) -> NDArray[Any] | None:
        """Return rows that show how its inputs are distributed: synthetic ones, or else its test rows."""
        if synthetic := self.synthetic_rows:
            return aligned(synthetic.x[:most], synthetic.inputs, inputs)
        test = self.test
        return aligned(test.batch.x, test.inputs, inputs) if test else None
