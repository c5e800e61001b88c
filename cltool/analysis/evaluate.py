"""The `eval` stage: score every checkpoint of a run again, and hold the result against gates."""

import logging
from dataclasses import dataclass
from math import isfinite
from pathlib import Path

from cltool.errors import InputError
from cltool.files import Paths
from cltool.loading import load_plugins
from cltool.progress import progress_bar
from cltool.training.data import score_test, score_validation
from cltool.training.device import choose_device
from cltool.training.results import Results, summarise
from cltool.training.run import Run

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
class Evaluation(Results):
    gates: list[Gate]

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)


def evaluate(
    run: str | Path,
    *,
    stream: str | Path | None = None,
    min_acc: float | None = None,
    max_forgetting: float | None = None,
    device: str = "auto",
    plugin: Paths = (),
) -> Evaluation:
    """Recompute a run's results from its checkpoints. Limits are in percent. The run is only read."""
    for flag, limit in (("--min-acc", min_acc), ("--max-forgetting", max_forgetting)):
        if limit is not None and not isfinite(limit):
            raise InputError(f"{flag} takes a number in percent, not {limit}.")
    if min_acc is not None and 0 < min_acc <= 1:
        log.warning("--min-acc is in percent, so %g asks for almost nothing.", min_acc)

    load_plugins(plugin)
    folder = Run(Path(run))
    learner = folder.info().new_learner(choose_device(device))
    checkpoints, records = folder.trained_checkpoints(), []
    with folder.stream(stream) as data, progress_bar("Scoring", len(checkpoints)) as advance:
        for checkpoint in checkpoints:
            checkpoint.restore(learner)
            scores: dict[str, object] = {
                "accuracy": score_test(learner.deployed, data, len(data.manifest.domains))
            }
            if checkpoint is checkpoints[-1]:
                learned = checkpoint.record.learned
                scores["validation"] = score_validation(learner.deployed, data, learned, learner.settings)
            records.append(checkpoint.record.model_copy(update=scores))
            advance(1)

    results = summarise(folder, records)
    if not results.complete:
        log.warning("%s is unfinished: these figures cover its first %d domain(s).", run, results.learned)
    return Evaluation(**vars(results), gates=check_gates(results, min_acc, max_forgetting))


def check_gates(results: Results, min_acc: float | None, max_forgetting: float | None) -> list[Gate]:
    """Where forgetting is undefined, after one domain or after joint training, its gate passes."""
    gates = []
    if min_acc is not None:
        passed = results.acc is not None and results.acc >= min_acc - ROUNDING
        gates.append(Gate("min-acc", min_acc, results.acc, passed))
    if max_forgetting is not None:
        passed = results.forgetting is None or results.forgetting <= max_forgetting + ROUNDING
        gates.append(Gate("max-forgetting", max_forgetting, results.forgetting, passed))
    return gates
