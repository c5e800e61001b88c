"""How the current model stands on each domain, and what its owner should hear of that unasked."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from cltool.data.names import some
from cltool.evaluation.class_scores import Scores
from cltool.evaluation.targets import AnyScores, Classes, Target
from cltool.text import figure

log = logging.getLogger(__name__)

FEW_ROWS, FEW_OF_A_CLASS = 30, 10
RARE_SHARE = 0.15
ROUNDING = 1e-9
"""A mean that equals its limit on paper passes, whatever its last bit."""
METRIC_WORDS = {"acc": "accuracy", "balanced_acc": "balanced accuracy", "auc": "AUC", "mae": "MAE"}


@dataclass(frozen=True)
class ClassFigures:
    """Of one class, on the scored rows of all domains together."""

    name: str
    share: float
    precision: float | None
    recall: float | None
    threshold: float | None


@dataclass(frozen=True)
class CurrentScores:
    target: Target
    scores: dict[str, AnyScores | None]
    """By domain. None where there is nothing left to score on."""
    newest: str
    before: AnyScores | None = None
    """Of the model before this one, on the newest domain."""
    forgetting: dict[str, float | None] = field(default_factory=dict)
    """By old domain."""
    estimated: Collection[str] = ()
    forgotten: Sequence[str] = ()
    unlearned: Sequence[str] = ()
    """The domains that an unfinished run has yet to learn."""

    @property
    def known(self) -> list[Any]:
        return [scores for scores in self.scores.values() if scores]

    @property
    def rare_class(self) -> ClassFigures | None:
        """The class with a threshold, or the rarest where one class has nearly all rows."""
        if not isinstance(target := self.target, Classes) or not self.known:
            return None
        whole = Scores.pooled(self.known)
        present = [label for label, count in enumerate(whole.counts) if count >= 1]
        if not target.thresholds and (len(present) < 2 or max(whole.counts) < (1 - RARE_SHARE) * whole.rows):
            return None
        label = min(target.thresholds or present, key=whole.counts.__getitem__)
        share, threshold = 100 * whole.counts[label] / whole.rows, target.thresholds.get(label)
        return ClassFigures(
            target.names[label], share, whole.precision[label], whole.recall[label], threshold
        )

    def warn(self, balanced: bool) -> None:
        """A model for `balanced` classes gives up accuracy on purpose, and is judged accordingly."""
        if not (scored := {name: scores for name, scores in self.scores.items() if scores}):
            return
        target, newest = self.target, scored.get(self.newest)
        has_threshold = isinstance(target, Classes) and target.thresholds
        metric = "balanced_acc" if balanced or has_threshold else target.metric
        groups = {f"'{self.newest}'": [newest]} if newest else {}
        groups |= {"all domains": self.known} if len(scored) > 1 else {}
        for where, domains in groups.items():
            self._warn_of_baseline(where, domains, metric)
        if newest and self.before and self.newest not in self.estimated:
            metric = "auc" if has_threshold else metric  # each model has a threshold of its own
            now, old = getattr(newest, metric), getattr(self.before, metric)
            if None not in (now, old) and target.sign * (now - old) < 0:
                log.warning(
                    "On '%s' the model is worse than the one before it: its %s is %s, and was %s.",
                    self.newest, METRIC_WORDS[metric], figure(now), figure(old),
                )  # fmt: skip
        if isinstance(target, Classes):
            _warn_of_classes(target.names, Scores.pooled(self.known))
        if few := [name for name, scores in scored.items() if scores.rows < FEW_ROWS]:
            log.warning("Too few test rows (under %d) stand behind the scores of %s.", FEW_ROWS, some(few))

    def _warn_of_baseline(self, where: str, domains: list[Any], metric: str) -> None:
        baseline = self.target.baseline(domains)
        parts = [Scores.pooled(domains)] if metric == "balanced_acc" else domains
        own, trivial = fmean(getattr(part, metric) for part in parts), getattr(baseline, metric)
        if self.target.sign * (own - trivial) <= ROUNDING:
            constant = baseline.prediction
            log.warning(
                "On %s the model is no better than the baseline: "
                "its %s is %s, and always predicting %s gives %s.",
                where, METRIC_WORDS[metric], figure(own),
                f"'{constant}'" if isinstance(constant, str) else f"{constant:g}", figure(trivial),
            )  # fmt: skip


def _warn_of_classes(classes: Sequence[str], whole: Scores) -> None:
    present = [row for row in zip(classes, whole.counts, whole.hits, strict=True) if row[1] >= 1]
    if missed := [name for name, count, hits in present if count >= FEW_OF_A_CLASS and hits < 0.5]:
        log.warning(
            "The model finds no test row of %s. If it is rare, see train.aim and train.class_weights.",
            some(missed),
        )
    if whole.rows >= FEW_ROWS and (rare := [name for name, count, _ in present if count < FEW_OF_A_CLASS]):
        log.warning("Too few test rows (under %d) stand behind the recall of %s.", FEW_OF_A_CLASS, some(rare))
