"""The work on a domain that a summarising learner has begun on other threads."""

from concurrent.futures import Future
from dataclasses import dataclass

from cltool.arrays import Arrays
from cltool.learners.synthetic_rows import SyntheticRows

Summary = tuple[SyntheticRows | None, Arrays]
"""The synthetic rows and the expert that a learner makes of some rows."""


@dataclass(frozen=True)
class PendingSummary:
    """A summary that is still being made. Whoever reads its synthetic rows or its expert waits for them."""

    site: str | None
    rows: int
    future: Future[Summary]

    @property
    def synthetic_rows(self) -> SyntheticRows | None:
        return self.future.result()[0]

    @property
    def expert(self) -> Arrays:
        return self.future.result()[1]


@dataclass
class PendingDomain:
    """The summaries of one domain, and those models after it that somebody will use."""

    number: int
    whole: PendingSummary
    without_test_rows: PendingSummary
    """The same object, if the test rows may not be learned anyway."""
    scored_model: Future[Arrays | None] | None = None
    deployed_model: Future[Arrays | None] | None = None

    def made_without_test_rows(self) -> Summary | None:
        return None if self.without_test_rows is self.whole else self.without_test_rows.future.result()
