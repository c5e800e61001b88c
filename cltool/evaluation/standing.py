"""How the current model stands on each domain, and what its owner should hear of that unasked."""

import logging
from dataclasses import dataclass
from statistics import fmean

from cltool.evaluation.class_scores import Baseline, Scores
from cltool.streams.names import some

log = logging.getLogger(__name__)

FEW_ROWS, FEW_OF_A_CLASS = 30, 10
ROUNDING = 1e-9
"""A mean that equals its limit on paper passes, whatever its last bit."""


@dataclass(frozen=True)
class Standing:
    classes: list[str]
    scores: dict[str, Scores | None]
    """By domain. None where no test samples are left."""
    newest: str
    before: Scores | None
    """Of the model before this one, on the newest domain."""
    falls: list[float | None]
    """Each old domain's forgetting."""

    def warn(self, balanced: bool) -> None:
        """A model for `balanced` classes gives up accuracy on purpose, and is judged accordingly."""
        if not (scored := {name: each for name, each in self.scores.items() if each}):
            return
        metric, words = ("balanced_acc", "balanced accuracy") if balanced else ("acc", "accuracy")
        newest = scored.get(self.newest)
        groups = {f"'{self.newest}'": [newest]} if newest else {}
        groups |= {"all domains": list(scored.values())} if len(scored) > 1 else {}
        for where, domains in groups.items():
            baseline = Baseline.of(domains, self.classes)
            own = Scores.pooled(domains).balanced_acc if balanced else fmean(each.acc for each in domains)
            if own <= (trivial := getattr(baseline, metric)) + ROUNDING:
                log.warning(
                    "On %s the model is no better than the baseline: its %s is %.2f, and always predicting "
                    "'%s' gives %.2f.", where, words, own, baseline.prediction, trivial
                )  # fmt: skip
        if (
            newest
            and self.before
            and (now := getattr(newest, metric)) < (old := getattr(self.before, metric))
        ):
            log.warning(
                "On '%s' the model is worse than the one before it: its %s is %.2f, and was %.2f.",
                self.newest, words, now, old,
            )  # fmt: skip
        self._warn_of_classes(Scores.pooled(list(scored.values())))
        if few := [name for name, each in scored.items() if each.rows < FEW_ROWS]:
            log.warning("Too few test rows (under %d) stand behind the scores of %s.", FEW_ROWS, some(few))

    def _warn_of_classes(self, whole: Scores) -> None:
        present = [each for each in zip(self.classes, whole.counts, whole.hits, strict=True) if each[1]]
        if missed := [name for name, count, hits in present if count >= FEW_OF_A_CLASS and not hits]:
            log.warning(
                "The model finds no test row of %s. If it is rare, see train.class_weights and --threshold.",
                some(missed),
            )
        if whole.rows >= FEW_ROWS and (
            rare := [name for name, count, _ in present if count < FEW_OF_A_CLASS]
        ):
            log.warning(
                "Too few test rows (under %d) stand behind the recall of %s.", FEW_OF_A_CLASS, some(rare)
            )
