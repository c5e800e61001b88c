"""`default.columns`: are the columns that the model relies on still alive, and on their old scale?"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cltool.continual.checks.evidence import COMPARED_ROWS, Evidence, judged
from cltool.continual.checks.limits import ANOTHER_SITE, MAX_HARM
from cltool.data.alignment import positions
from cltool.data.manifest import Column
from cltool.evaluation.answers import Floats
from cltool.evaluation.gates import Gate
from cltool.evaluation.uncertainty import Estimate
from cltool.learners.synthetic_rows import SyntheticRows

MAX_SHARE_GAINED = 0.4
"""A column is suspect if so many more of its rows are missing, or have one value. A flag that was always
mostly 0 stays under this when it becomes rarer, and a join that fails for half of the rows does not."""
MIN_VARIED_SHARE = 0.1
"""A column that is now constant is suspect too, unless fewer of its rows ever had another value."""
MAX_SLIPS = 2
"""If more columns change their scale at once, the rows are judged as another site's. A swap changes two."""
MAX_NAMED = 3
MAX_RANKED = 24
"""Of the suspects, so many are tried one by one, to name those that matter most."""


@dataclass(frozen=True)
class Suspect:
    """A column whose values have changed in a way that drift rarely brings."""

    index: int
    finding: str
    may_be_true: bool = False
    """Whether honest data could look so, as a month's number does in the rows of one month."""


@dataclass(frozen=True)
class ColumnCheck:
    """A suspect column does harm if the model depends on it and now errs more than usual."""

    suspects: list[Suspect]
    """From the most to the least harmful, if they do any harm."""
    harm: float = 0
    usual_error: float = 0
    explained: float = 1
    """These two are the parts of the target's variance in the recent domains."""
    error_scale: float = 1
    """It makes errors on the new rows comparable. A class that has become rarer lowers every Brier score."""

    @classmethod
    def of(cls, evidence: Evidence) -> Self | None:
        inputs = evidence.model.inputs
        if evidence.is_tiny or not (evidence.old and inputs.columns):
            return None
        if evidence.classes and np.median(evidence.new.y) >= len(evidence.model.manifest.classes):
            return None  # The rows of a new class may look like anything.
        old = [sample.under(inputs) for sample in evidence.old]
        new = evidence.new.under(inputs)
        if not (suspects := _suspects(evidence, old, new)):
            return cls([])
        rng = np.random.default_rng(0)
        x = rng.permutation(np.concatenate(old))[:COMPARED_ROWS]
        donors = new[rng.integers(len(new), size=len(x))]
        predictions = evidence.means(evidence.model.answers(x))
        explained = predictions.var(axis=0).sum() or np.inf

        def effect(*planted: Suspect) -> float:
            """Return how far the predictions move when old rows get these columns of new ones."""
            is_planted = np.isin(np.arange(x.shape[1]), [suspect.index for suspect in planted])
            changed = evidence.means(evidence.model.answers(np.where(is_planted, donors, x)))
            return float(((changed - predictions) ** 2).sum(axis=1).mean())

        y = evidence.targets(evidence.new.y)
        error_scale = 1.0
        if evidence.classes and y.var(axis=0).any():
            old_y = evidence.targets(np.concatenate([sample.y for sample in evidence.old]))
            error_scale = old_y.var(axis=0).sum() / y.var(axis=0).sum()
        error = error_scale * ((evidence.means(evidence.answers) - y) ** 2).sum(axis=1).mean()
        usual_error = float(np.median([rows.noise for rows in evidence.synthetic]))
        harm = 100 * min(effect(*suspects), error - usual_error) / explained
        if harm > MAX_HARM:
            suspects[:MAX_RANKED] = sorted(suspects[:MAX_RANKED], key=effect, reverse=True)
        return cls(suspects, harm, usual_error, explained, error_scale)

    def gate(self, learned: SyntheticRows | None) -> Gate:
        """Values that may be true are believed if a model of the new rows alone errs no more than usual."""
        harm = self.harm
        if learned and self.suspects and self.suspects[0].may_be_true:
            harm = min(harm, 100 * (self.error_scale * learned.noise - self.usual_error) / self.explained)
        harm = max(0, harm)
        findings = " ".join(suspect.finding for suspect in self.suspects[:MAX_NAMED])
        fault = f"{findings} The model relies on that. Check the join, the sensor or the unit behind it."
        return judged("columns", "at-most", MAX_HARM, Estimate(harm, harm, harm), fault)


def _suspects(evidence: Evidence, old: list[Floats], new: Floats) -> list[Suspect]:
    columns = evidence.model.inputs.columns or []
    arrived = evidence.new.inputs.columns or []
    places = positions((column.name for column in columns), [column.name for column in arrived])
    suspects = []
    numbers = []
    for index, (column, place) in enumerate(zip(columns, places, strict=True)):
        if column.is_date_or_site:
            continue
        change = _Change(column, index, [x[:, index] for x in old], new[:, index])
        if dead := change.dead(evidence.new.x[:, place] if place >= 0 else change.now):
            suspects += [] if dead.may_be_true and not evidence.tolerance.varies else [dead]
        elif column.categories is None:
            numbers.append(change)
        elif evidence.tolerance.keeps_names and (renamed := change.renamed()):
            suspects.append(renamed)
    rescaled = [own for change in numbers if (own := change.rescaled(evidence.tolerance.column_factor))]
    if len(rescaled) > MAX_SLIPS:
        rescaled = [own for change in numbers if (own := change.rescaled(ANOTHER_SITE.column_factor))]
    return suspects + rescaled


@dataclass(frozen=True)
class _Change:
    """One column's values in each recent domain, and in the new rows."""

    column: Column
    index: int
    before: list[Floats]
    now: Floats

    def dead(self, as_given: Floats) -> Suspect | None:
        """In the values `as_given`, the names that the model does not know still differ from each other."""
        usual = max(map(_commonest_share, self.before))
        share = _commonest_share(as_given)
        is_constant = share == 1 and 1 - usual >= MIN_VARIED_SHARE
        if share - usual <= MAX_SHARE_GAINED and not is_constant:
            return None
        if np.isnan(as_given).mean() == share:
            return self._suspect(f"is missing in {share:.0%} of the new rows")
        finding = f"has one and the same value in {share:.0%} of the new rows, against {usual:.0%} before"
        return self._suspect(finding, may_be_true=True)

    def renamed(self) -> Suspect | None:
        share = np.isnan(self.now).mean()
        if share - max(np.isnan(codes).mean() for codes in self.before) <= MAX_SHARE_GAINED:
            return None
        return self._suspect(f"has unknown names in {share:.0%} of the new rows")

    def rescaled(self, factor: float) -> Suspect | None:
        """The size of the new values must differ by the `factor`, or in sign, from every recent domain's."""
        now = _middle_range(self.now) + self.column.offset
        before = np.array([_middle_range(values) for values in self.before]) + self.column.offset
        with np.errstate(divide="ignore", invalid="ignore"):
            changes = np.abs(np.log(np.abs(now).max() / np.abs(before).max(axis=1)))
        # A flag that is mostly 0 has no size, so a change in how rare it is can seem infinite.
        is_resized = np.isfinite(changes) & (changes > np.log(factor))
        signs = np.sign(now.sum()) * np.sign(before.sum(axis=1))
        is_negated = (signs < 0) & (now.prod() >= 0) & (before.prod(axis=1) >= 0)
        describes_the_domain = not np.ptp(now) and not np.ptp(before, axis=1).any()  # as an altitude does
        if describes_the_domain or not (is_resized | is_negated).all():
            return None
        return self._suspect(f"now runs from about {_as_range(now)}, against {_as_range(before[-1])} before")

    def _suspect(self, finding: str, may_be_true: bool = False) -> Suspect:
        return Suspect(self.index, f"'{self.column.name}' {finding}.", may_be_true)


def _commonest_share(values: Floats) -> float:
    """Return the share of the rows that have the commonest value. All missing values count as one."""
    return float(np.unique(values, return_counts=True)[1].max() / len(values))


def _middle_range(values: Floats) -> Floats:
    """Return the range of the middle nine tenths of the values."""
    known = values[~np.isnan(values)].astype(np.float64)
    return np.quantile(known, [0.05, 0.95]) if len(known) else np.full(2, np.nan)


def _as_range(ends: Floats) -> str:
    """The history stores this text, so it has too few digits to be any row's value."""
    return " to ".join(f"{float(f'{end:.2g}'):g}" for end in ends)
