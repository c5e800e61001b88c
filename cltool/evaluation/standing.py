"""How the current model stands on each domain, and what its owner should hear of that unasked."""

import logging
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

from cltool.data.names import some
from cltool.evaluation.class_scores import Baseline, Scores
from cltool.evaluation.number_scores import NumberBaseline, NumberScores, mean_errors
from cltool.text import figure

log = logging.getLogger(__name__)

FEW_ROWS, FEW_OF_A_CLASS = 30, 10
ROUNDING = 1e-9
"""A mean that equals its limit on paper passes, whatever its last bit."""

AnyScores = Scores | NumberScores
S = TypeVar("S", Scores, NumberScores)


@dataclass(frozen=True)
class CurrentScores:
    classes: list[str]
    """Empty for a numeric target."""
    scores: dict[str, AnyScores | None]
    """By domain. None where no test samples are left."""
    newest: str
    before: AnyScores | None
    """Of the model before this one, on the newest domain."""
    falls: list[float | None]
    """Each old domain's forgetting."""

    def scored(self, kind: type[S]) -> list[S]:
        return [each for each in self.scores.values() if isinstance(each, kind)]

    def warn(self, balanced: bool) -> None:
        """A model for `balanced` classes gives up accuracy on purpose, and is judged accordingly."""
        if not (scored := {name: each for name, each in self.scores.items() if each}):
            return
        metric, words = ("balanced_acc", "balanced accuracy") if balanced else ("acc", "accuracy")
        metric, words, sign = (metric, words, 1) if self.classes else ("mae", "MAE", -1)
        newest = scored.get(self.newest)
        groups = {f"'{self.newest}'": [newest]} if newest else {}
        groups |= {"all domains": list(scored.values())} if len(scored) > 1 else {}
        for where, domains in groups.items():
            own, trivial, constant = self._beside_baseline(domains, metric)
            if sign * (own - trivial) <= ROUNDING:
                log.warning(
                    "On %s the model is no better than the baseline: its %s is %s, and always predicting "
                    "%s gives %s.", where, words, figure(own), constant, figure(trivial)
                )  # fmt: skip
        if newest and self.before:
            now, old = getattr(newest, metric), getattr(self.before, metric)
            if sign * (now - old) < 0:
                log.warning(
                    "On '%s' the model is worse than the one before it: its %s is %s, and was %s.",
                    self.newest, words, figure(now), figure(old),
                )  # fmt: skip
        if self.classes:
            self._warn_of_classes(Scores.pooled(self.scored(Scores)))
        if few := [name for name, each in scored.items() if each.rows < FEW_ROWS]:
            log.warning("Too few test rows (under %d) stand behind the scores of %s.", FEW_ROWS, some(few))

    def _beside_baseline(self, domains: list[Any], metric: str) -> tuple[float, float, str]:
        """The model's figure, the baseline's, and what the baseline predicts."""
        if not self.classes:
            median = NumberBaseline.of(domains)
            return mean_errors(domains).mae, median.mae, f"{median.prediction:g}"
        baseline = Baseline.of(domains, self.classes)
        own = fmean(each.acc for each in domains) if metric == "acc" else Scores.pooled(domains).balanced_acc
        return own, getattr(baseline, metric), f"'{baseline.prediction}'"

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
