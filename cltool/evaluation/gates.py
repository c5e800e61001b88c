"""Limits that a run's results must keep to."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from statistics import fmean
from typing import Literal, Self

from cltool.data.names import position_of
from cltool.errors import InputError, unknown
from cltool.evaluation.metrics import average
from cltool.evaluation.number_scores import ERRORS
from cltool.evaluation.standing import ROUNDING, AnyScores, CurrentScores
from cltool.named_numbers import Numbers, named_numbers

log = logging.getLogger(__name__)

SCOPES = ("new", "worst", "gain")
OF_A_CLASS = ("recall", "precision")
PERCENTS = ("acc", "balanced_acc", "auc", *OF_A_CLASS)
OF_NUMBERS = (*ERRORS, "r2")
METRICS = (*PERCENTS, *OF_NUMBERS, "forgetting", "test_rows")
WHY_UNDEFINED = {
    "r2": "all test rows have the same target",
    "auc": "the test rows have one class only",
    "recall": "no test row is of that class",
    "precision": "that class was never predicted",
}
NO_SAMPLES = "the run keeps no test samples of"

Bound = Literal["at-least", "at-most"]


@dataclass(frozen=True)
class Gate:
    name: str
    limit: float
    value: float | None
    passed: bool


@dataclass(frozen=True)
class MetricGate(Gate):
    bound: Bound
    reason: str | None
    """Why the value is undefined, if it is."""


@dataclass(frozen=True)
class Gated:
    gates: list[Gate]

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)


class Undefined(Exception):
    """Its message says why."""


@dataclass(frozen=True)
class Limit:
    """A bound on [SCOPE.]METRIC[:CLASS]."""

    key: str
    bound: Bound
    limit: float
    scope: str | None
    metric: str
    class_name: str | None

    @classmethod
    def read(cls, key: str, bound: Bound, limit: float) -> Self:
        head, colon, class_name = key.partition(":")
        scope, _, metric = re.sub(r"[-\s]", "_", head.strip().lower()).rpartition(".")
        if scope and scope not in SCOPES:
            raise unknown(f"scope of --{bound}", scope, SCOPES)
        if metric not in METRICS:
            raise unknown(f"metric of --{bound}", metric, METRICS)
        if bool(colon) != (metric in OF_A_CLASS):
            raise InputError(
                f"--{bound} {key}: recall and precision take a class, as in recall:yes, and only they."
            )
        if metric in PERCENTS and scope != "gain" and 0 < limit <= 1:
            log.warning("%s is in percent, so %g is almost nothing.", key, limit)
        return cls(key, bound, limit, scope or None, metric, class_name if colon else None)

    def label(self, classes: Sequence[str]) -> int | None:
        return (
            None if self.class_name is None or not classes else position_of("class", self.class_name, classes)
        )

    def check(self, standing: CurrentScores) -> MetricGate:
        try:
            value = self._forgetting(standing) if self.metric == "forgetting" else self._value(standing)
        except Undefined as why:
            return MetricGate(self.key, self.limit, None, False, self.bound, str(why))
        margin = value - self.limit if self.bound == "at-least" else self.limit - value
        return MetricGate(self.key, self.limit, value, margin >= -ROUNDING, self.bound, None)

    def _value(self, standing: CurrentScores) -> float:
        if self.metric in (OF_NUMBERS if standing.classes else PERCENTS):
            raise Undefined(f"this run predicts {'classes' if standing.classes else 'a number'}")
        label, is_newest = self.label(standing.classes), self.scope in ("new", "gain")
        names = [standing.newest] if is_newest else standing.scores
        if not (domains := [each for name in names if (each := standing.scores.get(name))]):
            raise Undefined(f"{NO_SAMPLES} {'the newest' if is_newest else 'any'} domain")
        if len(domains) < len(names):
            raise Undefined(f"{NO_SAMPLES} some domains")
        values, sign = self._defined(domains, label), -1 if self.metric in ERRORS else 1
        if self.scope != "gain":
            return min(values, key=lambda value: sign * value) if self.scope == "worst" else fmean(values)
        if self.metric == "test_rows" or not standing.before:
            raise Undefined(
                "rows have no gain" if standing.before else "no earlier model was scored on these rows"
            )
        return sign * (values[0] - self._defined([standing.before], label, "before the update, ")[0])

    def _defined(self, domains: Sequence[AnyScores], label: int | None, when: str = "") -> list[float]:
        """The metric on each of the domains that have it."""
        values = [getattr(each, self.metric.removeprefix("test_")) for each in domains]
        values = values if label is None else [by_class[label] for by_class in values]
        if not (defined := [value for value in values if value is not None]):
            raise Undefined(when + WHY_UNDEFINED[self.metric])
        return defined

    def _forgetting(self, standing: CurrentScores) -> float:
        if self.scope in ("new", "gain"):
            raise Undefined("only old domains can be forgotten")
        if (mean := average(standing.falls)) is None:
            raise Undefined(
                f"{NO_SAMPLES} old domains" if standing.falls else "no old domain was scored before"
            )
        return max(fall or 0 for fall in standing.falls) if self.scope == "worst" else mean


class Limits:
    """All the gates of a command."""

    def __init__(
        self,
        min_acc: float | None,
        max_forgetting: float | None,
        at_least: Numbers = (),
        at_most: Numbers = (),
    ) -> None:
        self.min_acc, self.max_forgetting = min_acc, max_forgetting
        for flag, limit in (("--min-acc", min_acc), ("--max-forgetting", max_forgetting)):
            if limit is not None and not isfinite(limit):
                raise InputError(f"{flag} takes a number in percent, not {limit}.")
        if min_acc is not None and 0 < min_acc <= 1:
            log.warning("--min-acc is in percent, so %g asks for almost nothing.", min_acc)
        given: Mapping[Bound, Numbers] = {"at-least": at_least, "at-most": at_most}
        self.on_metrics = [
            Limit.read(key, bound, limit)
            for bound, numbers in given.items()
            for key, limit in named_numbers(numbers, f"--{bound} takes KEY=NUMBER, such as new.acc=80")
        ]

    def require_classes(self, classes: Sequence[str]) -> None:
        """Refuse a misspelt class before any work is done."""
        if self.min_acc is not None and not classes:
            raise InputError("This run predicts a number, and has no accuracy. Use --at-most mae=X.")
        for limit in self.on_metrics:
            limit.label(classes)

    def require_scores(self, all_scored: bool) -> None:
        """A gate that cannot be checked must not pass in silence."""
        if not all_scored and (self.min_acc, self.max_forgetting) != (None, None):
            raise InputError(
                "A gate needs a score for every domain, and this run keeps no test samples of the old ones.\n"
                "Gate the newest with --at-least new.acc=X, or train a run with train.keep_test above 0."
            )

    def check(self, score: float | None, standing: CurrentScores) -> list[Gate]:
        """Where forgetting is undefined, after one domain or joint training, --max-forgetting passes."""
        forgetting, gates = average(standing.falls), []
        self.require_scores(score is not None)
        if self.min_acc is not None:
            gates.append(Gate("min-acc", self.min_acc, score, (score or 0) >= self.min_acc - ROUNDING))
        if self.max_forgetting is not None:
            passed = forgetting is None or forgetting <= self.max_forgetting + ROUNDING
            gates.append(Gate("max-forgetting", self.max_forgetting, forgetting, passed))
        return [*gates, *(limit.check(standing) for limit in self.on_metrics)]
