"""The `eval` stage: score every checkpoint of a run again, and hold the result against gates."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cltool.analysis.analyses import Analyses, AnalysisResults
from cltool.evaluation.gates import Gated, Limits
from cltool.evaluation.metrics import average
from cltool.evaluation.scoring import predicted, score, score_validation
from cltool.files import Paths
from cltool.loading import load_plugins
from cltool.models.network import Network
from cltool.progress import progress_bar
from cltool.runs.checkpoint import Record
from cltool.runs.eval_data import EvalData
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.results import summarise
from cltool.training.device import using_device

MOST_CONFUSED_CLASSES = 1000


@dataclass(frozen=True)
class Evaluation(AnalysisResults, Gated):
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
        loaded = LoadedRun(run, where)
        loaded.warn_if_unfinished()
        with loaded.eval_data(stream) as eval_data:
            results = summarise(loaded.run, _rescored(loaded, eval_data))
            pairs = _pairs(loaded.network, eval_data, loaded.learned)
            analysed = wanted.of(loaded, eval_data, results.matrix)

    classes = loaded.manifest.classes
    labels = range(len(classes))
    totals = Counter[int]()
    for (label, _), samples in pairs.items():
        totals[label] += samples
    recall = [100 * pairs[label, label] / totals[label] if totals[label] else None for label in labels]
    is_listed = len(classes) <= MOST_CONFUSED_CLASSES
    return Evaluation(
        **vars(results),
        **vars(analysed),
        gates=limits.check(results),
        classes=classes,
        balanced_acc=average(each for each in recall if each is not None),
        recall=recall,
        confusion=[[pairs[label, other] for other in labels] for label in labels] if is_listed else None,
    )


def _rescored(loaded: LoadedRun, eval_data: EvalData) -> list[Record]:
    trainer, records = loaded.trainer, []
    with progress_bar("Scoring", len(loaded.checkpoints)) as advance:
        for checkpoint in loaded.checkpoints:
            checkpoint.restore(trainer)
            scores = [score(trainer.deployed, eval_data.test(n)) for n in range(len(loaded.manifest.domains))]
            records.append(checkpoint.record.model_copy(update={"accuracy": scores, "rescored": []}))
            advance(1)
    if eval_data.stream and not eval_data.updated:
        validation = score_validation(trainer.deployed, eval_data.stream, loaded.learned, trainer.settings)
        records[-1] = records[-1].model_copy(update={"validation": validation})
    return records


def _pairs(model: Network, eval_data: EvalData, domains: int) -> Counter[tuple[int, int]]:
    """How often each true class meets each predicted one."""
    pairs = Counter[tuple[int, int]]()
    for samples in filter(None, map(eval_data.test, range(domains))):
        pairs.update(zip(samples.y.tolist(), predicted(model, samples).tolist(), strict=True))
    return pairs
