"""Limits that a run's results must keep to."""

import logging
from dataclasses import dataclass
from math import isfinite

from cltool.errors import InputError
from cltool.evaluation.results import Results

log = logging.getLogger(__name__)

ROUNDING = 1e-9
"""A mean that equals its limit on paper passes, whatever its last bit."""


@dataclass(frozen=True)
class Gate:
    name: str
    limit: float
    value: float | None
    passed: bool


@dataclass(frozen=True)
class Gated(Results):
    gates: list[Gate]

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)


@dataclass(frozen=True)
class Limits:
    """In percent."""

    min_acc: float | None
    max_forgetting: float | None

    def __post_init__(self) -> None:
        for flag, limit in (("--min-acc", self.min_acc), ("--max-forgetting", self.max_forgetting)):
            if limit is not None and not isfinite(limit):
                raise InputError(f"{flag} takes a number in percent, not {limit}.")
        if self.min_acc is not None and 0 < self.min_acc <= 1:
            log.warning("--min-acc is in percent, so %g asks for almost nothing.", self.min_acc)

    def require_scores(self, all_scored: bool) -> None:
        """A gate that cannot be checked must not pass in silence."""
        if not all_scored and (self.min_acc, self.max_forgetting) != (None, None):
            raise InputError(
                "A gate needs a score for every domain, and this run keeps no test samples of the old ones.\n"
                "Leave the gate out, or train a run with train.keep_test above 0."
            )

    def check(self, results: Results) -> list[Gate]:
        """Where forgetting is undefined, after one domain or after joint training, its gate passes."""
        acc, forgetting, gates = results.acc, results.forgetting, []
        self.require_scores(acc is not None)
        if self.min_acc is not None:
            gates.append(Gate("min-acc", self.min_acc, acc, (acc or 0) >= self.min_acc - ROUNDING))
        if self.max_forgetting is not None:
            passed = forgetting is None or forgetting <= self.max_forgetting + ROUNDING
            gates.append(Gate("max-forgetting", self.max_forgetting, forgetting, passed))
        return gates
