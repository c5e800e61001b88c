"""The default gates of an update or a merge. docs/decisions.md says what each one asks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Self

from cltool.continual.checks import labels, targets
from cltool.continual.checks.columns import ColumnCheck
from cltool.continual.checks.effects import effects
from cltool.continual.checks.evidence import RECENT_DOMAINS, Evidence, Sample
from cltool.continual.checks.leaks import leak
from cltool.continual.checks.limits import ANOTHER_SITE, tolerance_for
from cltool.continual.monitoring import HeldOutPredictions
from cltool.continual.new_domain import NewDomain
from cltool.continual.summarised_state import SummarisedState
from cltool.continual.summary import DomainSummary
from cltool.data.alignment import extended
from cltool.evaluation.gates import Gate
from cltool.evaluation.uncertainty import Estimate


@dataclass(frozen=True)
class DataChecks:
    """All that needs the old model, which is taken before learning changes it."""

    evidence: Evidence | None = None
    columns: ColumnCheck | None = None
    skill_kept: Estimate | None = None
    effects: Sequence[Gate] = ()

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        skill_kept = labels.skill_kept(evidence)
        return cls(
            evidence, ColumnCheck.of(evidence), skill_kept, list(effects(evidence)) if skill_kept else ()
        )

    def gates(self, new: NewDomain) -> list[Gate]:
        return self.judge(new.learned_alone()) if self.evidence else []

    def judge(self, learned: DomainSummary) -> list[Gate]:
        """Return the gates, given the summary of the new rows."""
        if not (evidence := self.evidence):
            return []
        return [
            *([self.columns.gate(learned.synthetic_rows)] if self.columns else ()),
            *self.effects,
            *leak(evidence),
            *targets.classes(evidence),
            *targets.scale(evidence),
            *targets.piles(evidence),
            *labels.labels(evidence, self.skill_kept),
            *labels.signal(evidence, self.skill_kept, learned),
        ]


def check_data(new: NewDomain, predictions: HeldOutPredictions | None) -> DataChecks:
    """Begin the checks of an update, given the previous model's predictions for the new rows."""
    if not (new.is_checked and predictions):
        return DataChecks()
    state = new.state
    info = new.info
    rows = Sample.real(predictions.rows, predictions.inputs, info.train + info.test)
    answers = predictions.answers
    if predictions.rows.weights is not None:
        answers = predictions.model.answers(rows.x, rows.inputs)
    recent = state.remembered[-RECENT_DOMAINS:]
    tolerance = tolerance_for(
        state.manifest, rows.rows, median([own.rows for own in recent] or [0]), new.is_late
    )
    return DataChecks.of(
        Evidence(predictions.model, recent, rows, answers, state.manifest.classes, tolerance)
    )


def check_merge(runs: Mapping[Path, SummarisedState]) -> list[Gate]:
    """Check each run as a new site of the largest one, and the reverse. The runs' order does not matter.

    Of each kind of gate, a missed one is returned if there is any.
    """
    largest, *others = sorted(runs, key=lambda path: (-sum(own.rows for own in runs[path].remembered), path))
    gates: dict[str, Gate] = {}
    for other in others:
        for judged, judging in (other, largest), (largest, other):
            for gate in _as_new_site(runs[judged], runs[judging]):
                if gate.name not in gates or (gates[gate.name].passed and not gate.passed):
                    reason = f"The rows of {judged} were tried on the model of {judging}. {gate.reason}"
                    gates[gate.name] = gate if gate.passed else replace(gate, reason=reason)
    return list(gates.values())


def _as_new_site(judged: SummarisedState, judging: SummarisedState) -> list[Gate]:
    """Check the synthetic rows of the largest recent domain of one run against the model of another."""
    summary = max(judged.remembered[-RECENT_DOMAINS:], key=lambda own: own.rows, default=None)
    if not (summary and summary.synthetic_rows and (model := judging.model)):
        return []
    classes = extended(model.manifest.classes, judged.manifest.classes)
    rows = Sample.simulated(summary.synthetic_rows, classes, len(summary.synthetic_rows.x))
    answers = model.answers(rows.x, rows.inputs)
    recent = judging.remembered[-RECENT_DOMAINS:]
    return DataChecks.of(Evidence(model, recent, rows, answers, classes, ANOTHER_SITE)).judge(summary)
