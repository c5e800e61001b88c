"""How the current model stands on each domain, and what its owner should hear of that unasked."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cltool.data.names import some
from cltool.evaluation.class_scores import Scores
from cltool.evaluation.gains import StandardErrors, gain_of
from cltool.evaluation.targets import AnyScores, Classes, Target
from cltool.evaluation.uncertainty import Estimate
from cltool.evaluation.verdicts import ROUNDING
from cltool.text import figure

log = logging.getLogger(__name__)

FEW_ROWS = 30
FEW_OF_A_CLASS = 10
RARE_SHARE = 0.15
MIN_LOST_POINTS = 1
MIN_LOST_SHARE = 0.05
"""A loss matters from a point of accuracy or AUC, or from this share of the MAE. Both are round figures."""
MIN_USEFUL_AUC = 60
"""A model ranks rows usefully from this AUC, which is a common rule of thumb."""
METRIC_WORDS = {"acc": "accuracy", "balanced_acc": "balanced accuracy", "auc": "AUC", "mae": "MAE"}


@dataclass(frozen=True)
class ClassFigures:
    """Of one class, on the scored rows of all domains together. Without such rows it has only a threshold."""

    name: str
    share: float | None
    precision: float | None
    recall: float | None
    threshold: float | None


@dataclass(frozen=True)
class CurrentScores:
    target: Target
    scores: dict[str, AnyScores | None]
    """By domain. None where the current model was not measured on real rows."""
    newest: str
    before: AnyScores | None = None
    """Of the model before this one, on the newest domain."""
    gain_errors: StandardErrors = field(default_factory=dict)
    """Of the differences between `before` and the current model's scores on the same rows."""
    forgetting: dict[str, float | None] = field(default_factory=dict)
    """By old domain."""
    forgotten: Sequence[str] = ()
    unlearned: Sequence[str] = ()
    """The domains that an unfinished run has yet to learn."""
    on_batch: AnyScores | None = None
    """If the newest rows have joined the domain `newest`, the current model's scores on those alone."""

    @property
    def on_newest(self) -> AnyScores | None:
        return self.on_batch or self.scores.get(self.newest)

    @property
    def known(self) -> list[Any]:
        return [scores for scores in self.scores.values() if scores] or list(filter(None, [self.on_batch]))

    @property
    def rare_class(self) -> ClassFigures | None:
        """The class with a threshold, or the rarest where one class has nearly all rows."""
        if not isinstance(target := self.target, Classes):
            return None
        if not self.known:
            thresholds = target.thresholds.items()
            return next((ClassFigures(target.names[n], None, None, None, p) for n, p in thresholds), None)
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
        target = self.target
        newest = self.on_newest
        scored = {name: scores for name, scores in self.scores.items() if scores}
        if not (scored := scored or ({self.newest: newest} if newest else {})):
            return
        has_threshold = isinstance(target, Classes) and target.thresholds
        metric = "balanced_acc" if balanced or has_threshold else target.metric
        groups = {f"'{self.newest}'": [newest]} if newest else {}
        if len(scored) > 1:
            groups["all domains" if len(scored) == len(self.scores) else "the scored domains"] = self.known
        for where, domains in groups.items():
            self._warn_of_baseline(where, domains, metric)
        rare = self.rare_class
        if newest and self.before:
            # Each model has a threshold of its own, and accuracy hardly counts a rare class.
            is_ranked = has_threshold or (rare and not balanced and newest.skill is not None)
            self._warn_of_loss(self.before, newest, "auc" if is_ranked else metric)
        if isinstance(target, Classes):
            _warn_of_classes(target.names, Scores.pooled(self.known), rare)
        if few := [name for name, scores in scored.items() if scores.rows < FEW_ROWS]:
            log.warning("Too few test rows (under %d) stand behind the scores of %s.", FEW_ROWS, some(few))

    def _warn_of_loss(self, before: AnyScores, now: AnyScores, metric: str) -> None:
        """Warn of a loss that matters, if the whole interval of the gain is under 0."""
        gain = gain_of(before, now, self.gain_errors, metric)
        if not gain or gain.upper >= 0 or now.rows < FEW_ROWS:
            return
        old = getattr(before, metric)
        least = MIN_LOST_POINTS if isinstance(self.target, Classes) else MIN_LOST_SHARE * old
        if -gain.value >= least - ROUNDING:
            log.warning(
                "On '%s' the model is worse than the one before it: its %s is %s, and was %s. "
                "The loss has a 95%% interval of %s to %s.",
                self.newest, METRIC_WORDS[metric], figure(getattr(now, metric)), figure(old),
                figure(-gain.upper), figure(-gain.lower),
            )  # fmt: skip

    def _warn_of_baseline(self, where: str, domains: list[Any], metric: str) -> None:
        """The constant is chosen in hindsight, so it cannot be beaten where all rows have one answer."""
        if sum(part.rows for part in domains) < FEW_ROWS or all(part.skill is None for part in domains):
            return
        baseline = self.target.baseline(domains)
        parts: list[Any] = [Scores.pooled(domains)] if metric == "balanced_acc" else domains
        own = Estimate.mean([part.estimate(metric) for part in parts])
        trivial = getattr(baseline, metric)
        if self.target.sign * (own.value - trivial) > ROUNDING:
            return
        # Where one class is the likeliest for nearly every row, a good model only ties with the constant.
        ranks_well = (self.target.means(domains)["auc"] or 0) >= MIN_USEFUL_AUC
        if ranks_well and (own.upper >= trivial or trivial - own.value < MIN_LOST_POINTS):
            return
        constant = baseline.prediction
        log.warning(
            "On %s the model is no better than the baseline: "
            "its %s is %s, and always predicting %s gives %s.",
            where, METRIC_WORDS[metric], figure(own.value),
            f"'{constant}'" if isinstance(constant, str) else f"{constant:g}", figure(trivial),
        )  # fmt: skip


def _warn_of_classes(classes: Sequence[str], whole: Scores, rare: ClassFigures | None) -> None:
    """Only the `rare` class has its recall among the results, so no other's recall needs a caveat."""
    counted = zip(classes, whole.counts, whole.hits, strict=True)
    if missed := [name for name, count, hits in counted if count >= FEW_OF_A_CLASS and hits < 0.5]:
        log.warning(
            "The model finds no test row of %s. If it is rare, see train.aim and train.class_weights.",
            some(missed),
        )
    if rare and whole.rows >= FEW_ROWS and 1 <= whole.counts[classes.index(rare.name)] < FEW_OF_A_CLASS:
        log.warning(
            "Too few test rows (under %d) stand behind the recall of %s.", FEW_OF_A_CLASS, some([rare.name])
        )
