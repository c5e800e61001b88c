"""Limits that a run's results must keep to. A gate passes only on evidence."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite, sqrt
from typing import Literal, Self

from cltool.data.names import position_of, some
from cltool.errors import InputError, unknown
from cltool.evaluation.current import FEW_ROWS, CurrentScores
from cltool.evaluation.gains import gain_of
from cltool.evaluation.number_scores import ERRORS
from cltool.evaluation.targets import AnyScores, Classes, Number, Target
from cltool.evaluation.uncertainty import Estimate
from cltool.evaluation.verdicts import keeps_to as keeps_to
from cltool.named_numbers import NamedNumbers, named_numbers
from cltool.text import gate_flag

SCOPES = ("new", "worst", "gain")
OF_A_CLASS = ("recall", "precision")
METRICS = (*Classes.metrics, *Number.metrics, "forgetting", "test_rows")
FEWEST_ROWS = 10
WHY_UNDEFINED = {
    "r2": "all test rows have the same target",
    "auc": "the test rows have one class only",
    "recall": "no test row is of that class",
    "precision": "that class was never predicted",
}
NOT_MEASURED = "the model was not scored on real rows of"
WAYS_TO_SCORE = (
    "Gate on the newest domain with new. or gain., as in --at-least gain.{metric}=0, or on a labelled file "
    "with `eval RUN DATA`.\nTo gate on old domains after an update, keep real test rows from the start: "
    "train with --keep-rows, or with --set train.keep_test=1000."
)

Bound = Literal["at-least", "at-most"]


@dataclass(frozen=True)
class Gate:
    name: str
    limit: float
    value: float | None
    passed: bool
    bound: Bound
    reason: str | None = None
    """What the value alone does not show, such as why it is missed."""
    lower: float | None = None
    upper: float | None = None
    """The value's 95% interval."""
    left_out: list[str] = field(default_factory=list)
    """The forgotten domains, which it would otherwise count."""

    @classmethod
    def of(cls, name: str, bound: Bound, limit: float, found: Estimate) -> Self:
        return cls(
            name,
            limit,
            found.value,
            keeps_to(found.value, bound, limit),
            bound,
            None,
            found.lower,
            found.upper,
        )


@dataclass(frozen=True)
class Gated:
    gates: list[Gate]

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)


class Undefined(Exception):
    """Its message says why."""


@dataclass(frozen=True)
class Measure:
    """[SCOPE.]METRIC[:CLASS]"""

    scope: str | None
    metric: str
    class_name: str | None = None

    @classmethod
    def read(cls, key: str, flag: str) -> Self:
        head, colon, class_name = key.partition(":")
        scope, _, metric = re.sub(r"[-\s]", "_", head.strip().lower()).rpartition(".")
        if scope and scope not in SCOPES:
            raise unknown(f"scope of {flag}", scope, SCOPES)
        if metric not in METRICS:
            raise unknown(f"metric of {flag}", metric, METRICS)
        if bool(colon) != (metric in OF_A_CLASS):
            raise InputError(
                f"{flag} {key}: recall and precision take a class, as in recall:yes, and only they."
            )
        return cls(scope or None, metric, class_name if colon else None)

    @property
    def sign(self) -> int:
        """1 where higher is better."""
        return -1 if self.metric in (*ERRORS, "forgetting") and self.scope != "gain" else 1

    @property
    def is_of_newest(self) -> bool:
        """Whether it is about the newest domain alone."""
        return self.scope in ("new", "gain")

    def label(self, target: Target) -> int | None:
        if self.class_name is None or not isinstance(target, Classes):
            return None
        return position_of("class", self.class_name, target.names)

    def domains(self, current: CurrentScores) -> list[str]:
        if self.metric == "forgetting":
            return list(current.forgetting)
        return [current.newest] if self.is_of_newest else list(current.scores)

    def measured(self, current: CurrentScores) -> list[AnyScores]:
        """Return the scores of those of its domains that have any."""
        if self.is_of_newest:
            return list(filter(None, [current.on_newest]))
        return list(filter(None, map(current.scores.get, self.domains(current))))

    def of(self, current: CurrentScores) -> Estimate:
        if self.metric == "forgetting":
            found = self._forgetting(current)
        else:
            found = self._on(self._scores(current), current.target)
        if self.scope == "gain":
            return self._gain(current)
        return (
            min(found, key=lambda part: self.sign * part.value)
            if self.scope == "worst"
            else Estimate.mean(found)
        )

    def _scores(self, current: CurrentScores) -> list[AnyScores]:
        if self.metric not in (*current.target.metrics, "test_rows"):
            raise Undefined(
                f"this run predicts {'classes' if isinstance(current.target, Classes) else 'a number'}"
            )
        names = self.domains(current)
        if not (domains := self.measured(current)):
            raise Undefined(
                f"{NOT_MEASURED} {'the newest' if self.scope in ('new', 'gain') else 'any'} domain"
            )
        if len(domains) < len(names):
            raise Undefined(f"{NOT_MEASURED} some domains")
        return domains

    def _on(self, domains: Sequence[AnyScores], target: Target) -> list[Estimate]:
        """On each of the domains that have it."""
        if self.metric == "test_rows":
            return [Estimate(scores.rows, scores.rows, scores.rows) for scores in domains]
        found = [part for scores in domains if (part := scores.estimate(self.metric, self.label(target)))]
        if not found:
            raise Undefined(WHY_UNDEFINED[self.metric])
        return found

    def _gain(self, current: CurrentScores) -> Estimate:
        if self.metric == "test_rows":
            raise Undefined("rows have no gain")
        if not current.before:
            raise Undefined("no earlier model was scored on these rows")
        (now,) = self._scores(current)
        gain = gain_of(current.before, now, current.gain_errors, self.metric, self.label(current.target))
        if not gain:
            raise Undefined(f"before the update, {WHY_UNDEFINED[self.metric]}")
        return gain

    def _forgetting(self, current: CurrentScores) -> list[Estimate]:
        if self.is_of_newest:
            raise Undefined("only old domains can be forgotten")
        if not current.forgetting:
            raise Undefined("no old domain was scored before")
        found = []
        for name, fall in current.forgetting.items():
            if fall is None or not (scores := current.scores.get(name)):
                raise Undefined(f"{NOT_MEASURED} old domains after each was learned")
            now = scores.estimate(current.target.metric)
            margin = (
                (now.upper - now.lower) / sqrt(2) if now else 0
            )  # the best score was as unsure as this one
            found.append(Estimate(fall, fall - margin, fall + margin))
        return found


@dataclass(frozen=True)
class Limit:
    name: str
    measure: Measure
    bound: Bound
    limit: float

    def __post_init__(self) -> None:
        if not isfinite(self.limit):
            raise InputError(f"--{self.name} takes a number in percent, not {self.limit}.")
        if self.measure.metric in Classes.metrics and self.measure.scope != "gain" and 0 < self.limit <= 1:
            raise InputError(
                f"Gates are in percent, so {self.limit:g} for {self.name} asks for almost nothing. "
                f"Write {100 * self.limit:g}."
            )

    def check(self, current: CurrentScores) -> Gate:
        measure = self.measure
        try:
            gate = Gate.of(self.name, self.bound, self.limit, found := measure.of(current))
            reason = self._lack_of_evidence(found, current)
        except Undefined as why:
            has_nothing_to_forget = self.name == "max-forgetting" and not current.forgetting
            gate = Gate(self.name, self.limit, None, has_nothing_to_forget, self.bound, str(why))
            reason = None
        if current.unlearned:
            reason = f"the run is unfinished: it has not learned {some(current.unlearned, 3)}"
        return replace(
            gate,
            passed=gate.passed and not reason,
            reason=reason or gate.reason,
            left_out=[] if measure.is_of_newest else list(current.forgotten),
        )

    def _lack_of_evidence(self, found: Estimate, current: CurrentScores) -> str | None:
        """On few rows the whole interval must keep to the limit, and on very few nothing will do."""
        measure = self.measure
        if measure.metric == "test_rows" or not keeps_to(found.value, self.bound, self.limit):
            return None
        extreme = (-100 if measure.scope == "gain" else 0) if self.bound == "at-least" else 100
        if isinstance(current.target, Classes) and keeps_to(extreme, self.bound, self.limit):
            return None  # no result could miss it
        rows = sum(scores.rows for scores in measure.measured(current))
        is_change = measure.scope == "gain" or measure.metric == "forgetting"
        is_sure = is_change or all(keeps_to(end, self.bound, self.limit) for end in found)
        if rows < FEWEST_ROWS or (rows < FEW_ROWS and not is_sure):
            return f"{rows} test row(s) are too few to show it"
        return None


class Limits(list[Limit]):
    """The user's gates."""

    @classmethod
    def read(
        cls,
        min_acc: float | None = None,
        max_forgetting: float | None = None,
        at_least: NamedNumbers = (),
        at_most: NamedNumbers = (),
    ) -> Self:
        limits = cls()
        if min_acc is not None:
            limits.append(Limit("min-acc", Measure(None, "acc"), "at-least", min_acc))
        if max_forgetting is not None:
            limits.append(Limit("max-forgetting", Measure(None, "forgetting"), "at-most", max_forgetting))
        given: Mapping[Bound, NamedNumbers] = {"at-least": at_least, "at-most": at_most}
        for bound, numbers in given.items():
            for key, limit in named_numbers(numbers, f"--{bound} takes KEY=NUMBER, such as new.acc=80"):
                limits.append(Limit(key, Measure.read(key, f"--{bound}"), bound, limit))
        return limits

    def require_fit(self, target: Target) -> None:
        """Refuse a misspelt class before any work is done."""
        for limit in self:
            if limit.name == "min-acc" and isinstance(target, Number):
                raise InputError("This run predicts a number, and has no accuracy. Use --at-most mae=X.")
            limit.measure.label(target)

    @property
    def need_forgetting(self) -> bool:
        return any(limit.measure.metric == "forgetting" for limit in self)

    def require_rows(self, without_rows: Sequence[str], newest: str | None, target: Target) -> None:
        """Refuse a gate that needs a domain of which no real test rows are left.

        `newest` is None before an update, whose own domain will have rows.
        """
        for limit in self:
            measure = limit.measure
            lacking = [name for name in without_rows if name == newest or not measure.is_of_newest]
            if measure.metric == "forgetting":
                lacking = [name for name in lacking if name != newest]
            if lacking:
                flag = gate_flag(limit.name, limit.bound, limit.limit)
                raise InputError(
                    f"{flag} needs real test rows of {some(lacking, 4)} that the model has not learned, "
                    f"and the run has none.\n{WAYS_TO_SCORE.format(metric=target.metric)}"
                )

    def check(self, current: CurrentScores) -> list[Gate]:
        return [limit.check(current) for limit in self]
