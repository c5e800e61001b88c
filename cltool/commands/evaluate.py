"""The `eval` stage: score every checkpoint of a run again, and hold the result against gates."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cltool.analysis.analyses import Analyses, Findings
from cltool.evaluation.gates import Gated, Limits
from cltool.evaluation.metrics import average
from cltool.files import Paths
from cltool.loading import load_plugins
from cltool.models.network import Network
from cltool.progress import progress_bar
from cltool.runs.checkpoint import Record
from cltool.runs.eval_data import Evidence
from cltool.runs.loaded_run import Trained
from cltool.runs.results import summarise
from cltool.training.data import accuracy, predicted, score_validation
from cltool.training.device import using_device

MOST_CONFUSED_CLASSES = 1000


@dataclass(frozen=True)
class Evaluation(Findings, Gated):
    """The figures by class are the last model's, on the test samples of all learned domains together."""

    classes: list[str]
    balanced_acc: float | None
    """The mean recall of the classes that occur."""
    recall: list[float | None]
    confusion: list[list[int]] | None
    """Samples by true class (rows) and predicted class. None for more than 1,000 classes."""


def evaluate(
    run: str | Path,
    *,
    stream: str | Path | None = None,
    min_acc: float | None = None,
    max_forgetting: float | None = None,
    device: str = "auto",
    plugin: Paths = (),
    **analyses: Any,
) -> Evaluation:
    """Recompute a run's results from its checkpoints. Limits are in percent. The run is only read.

    `analyses` takes expertise, flatness, scratch, vc_dimension, learner_vc_dimension, delta and radius.
    """
    limits, wanted = Limits(min_acc, max_forgetting), Analyses(**analyses)
    load_plugins(plugin)
    with using_device(device) as where:
        trained = Trained(run, where)
        trained.warn_if_unfinished()
        with trained.evidence(stream) as evidence:
            results = summarise(trained.run, _rescored(trained, evidence))
            pairs = _pairs(trained.learner.deployed, evidence, trained.learned)
            findings = wanted.of(trained, evidence, results.matrix)

    classes = trained.manifest.classes
    labels = range(len(classes))
    totals = Counter[int]()
    for (label, _), samples in pairs.items():
        totals[label] += samples
    recall = [100 * pairs[label, label] / totals[label] if totals[label] else None for label in labels]
    is_listed = len(classes) <= MOST_CONFUSED_CLASSES
    return Evaluation(
        **vars(results),
        **vars(findings),
        gates=limits.check(results),
        classes=classes,
        balanced_acc=average(each for each in recall if each is not None),
        recall=recall,
        confusion=[[pairs[label, said] for said in labels] for label in labels] if is_listed else None,
    )


def _rescored(trained: Trained, evidence: Evidence) -> list[Record]:
    learner, records = trained.learner, []
    with progress_bar("Scoring", len(trained.checkpoints)) as advance:
        for checkpoint in trained.checkpoints:
            checkpoint.restore(learner)
            scores = [
                accuracy(learner.deployed, evidence.test(n)) for n in range(len(trained.manifest.domains))
            ]
            records.append(checkpoint.record.model_copy(update={"accuracy": scores, "rescored": []}))
            advance(1)
    if evidence.stream and not evidence.updated:
        validation = score_validation(learner.deployed, evidence.stream, trained.learned, learner.settings)
        records[-1] = records[-1].model_copy(update={"validation": validation})
    return records


def _pairs(model: Network, evidence: Evidence, domains: int) -> Counter[tuple[int, int]]:
    """How often each true class meets each predicted one."""
    pairs = Counter[tuple[int, int]]()
    for x, y in filter(None, map(evidence.test, range(domains))):
        pairs.update(zip(y.tolist(), predicted(model, (x, y)).tolist(), strict=True))
    return pairs
