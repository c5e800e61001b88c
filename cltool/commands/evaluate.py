"""The `eval` stage: score a run again, or its model on new data, and hold the result against gates."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch

from cltool.analysis.analyses import Analyses, AnalysisResults
from cltool.data.names import Vocabulary, some
from cltool.data.own.frame import Data, DataSource, as_source
from cltool.data.own.known_rows import row_hashes
from cltool.data.own.new_data import reader_for
from cltool.data.settings import Dialect
from cltool.errors import InputError
from cltool.evaluation.class_scores import Baseline, Scores, confusion
from cltool.evaluation.gates import OF_NUMBERS, Gated, Limits
from cltool.evaluation.number_scores import NumberBaseline, NumberScores, median_of
from cltool.evaluation.results import Results
from cltool.evaluation.scoring import decide, predicted
from cltool.evaluation.standing import CurrentScores
from cltool.files import Paths
from cltool.loading import load_plugins
from cltool.named_numbers import Numbers
from cltool.neural.networks.decision import Answers
from cltool.neural.training.device import using_device
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.rescoring import rescored
from cltool.runs.results import standing_of, summarise
from cltool.runs.row_hashes import known_rows, warn_of_leaks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ByClass:
    classes: list[str]
    balanced_acc: float | None
    """The mean recall of the classes that occur."""
    recall: list[float | None]
    precision: list[float | None]
    confusion: list[list[int]] | None
    """Samples by true class (rows) and predicted class. None for no classes, or more than 1,000."""


@dataclass(frozen=True)
class Evaluation(ByClass, AnalysisResults, Gated, Results):
    """The figures by class are the last model's, on the test samples of all learned domains together."""


@dataclass(frozen=True)
class DataEvaluation(ByClass, Gated):
    """The current model on a labelled file. Classes that only the file has come last."""

    run: str
    data: str
    rows: int
    known_rows: int | None
    """Those that the run has trained or tested on. None where it cannot tell."""
    target: str | None
    acc: float | None
    auc: float | None
    mae: float | None
    rmse: float | None
    r2: float | None
    baseline: Baseline | NumberBaseline


@overload
def evaluate(run: str | Path, data: None = None, **options: Any) -> Evaluation: ...
@overload
def evaluate(run: str | Path, data: Data, **options: Any) -> DataEvaluation: ...
def evaluate(
    run: str | Path,
    data: "Data | None" = None,
    *,
    stream: str | Path | None = None,
    min_acc: float | None = None,
    max_forgetting: float | None = None,
    at_least: Numbers = (),
    at_most: Numbers = (),
    threshold: Numbers = (),
    task: str | None = None,
    device: str = "auto",
    plugin: Paths = (),
    **options: Any,
) -> Evaluation | DataEvaluation:
    """Recompute a run's results from its checkpoints, or score its model on `data`. The run is only read.

    Gates on classes are in percent: at_least={"worst.acc": 80}. With `data`, `options` say how a table is
    read, as in `update`. Without, they are expertise, flatness, scratch, vc_dimension, learner_vc_dimension,
    delta and radius.
    """
    limits = Limits(min_acc, max_forgetting, at_least, at_most)
    reading = {name: options.pop(name) for name in Dialect.model_fields if name in options}
    wanted, dialect = Analyses(**options), Dialect.read("stream", reading)
    if data is None and (threshold or task or dialect != Dialect()):
        raise InputError("--threshold, --task and the flags for reading a table need DATA: eval RUN DATA.")
    if data is not None and (stream or max_forgetting is not None or wanted != Analyses()):
        raise InputError(
            "--stream, --max-forgetting and the analyses are about the run's domains. Leave DATA out."
        )
    load_plugins(plugin)
    with using_device(device) as where:
        loaded = LoadedRun(run, where)
        loaded.warn_if_unfinished()
        if data is None:
            return _on_domains(loaded, stream, limits, wanted)
        return _on_data(loaded, as_source(data), dialect, limits, threshold, loaded.task_named(task))


def _on_domains(loaded: LoadedRun, stream: str | Path | None, limits: Limits, wanted: Analyses) -> Evaluation:
    classes = loaded.manifest.classes
    limits.require_classes(classes)
    if not classes and wanted != Analyses():
        raise InputError("The analyses are about classifiers, and this run predicts a number.")
    with loaded.eval_data(stream) as eval_data:
        results = summarise(loaded.run, records := rescored(loaded, eval_data))
        tests = filter(None, map(eval_data.test, range(loaded.learned) if classes else ()))
        confused = confusion(((each.y, predicted(loaded.network, each)) for each in tests), len(classes))
        analysed = wanted.of(loaded, eval_data, results.matrix)
    standing = standing_of(loaded.manifest, records)
    if loaded.manifest.origin:
        standing.warn(loaded.trainer.settings.is_balanced)
        warn_of_leaks(loaded.manifest, loaded.checkpoints)
    whole = Scores.pooled(scored) if (scored := standing.scored(Scores)) else None
    return Evaluation(
        **vars(results),
        **vars(analysed),
        **vars(_by_class(classes, whole, confused)),
        gates=limits.check(results.score, standing),
    )


def _on_data(
    loaded: LoadedRun,
    data: DataSource,
    dialect: Dialect,
    limits: Limits,
    threshold: Numbers,
    task: int | None,
) -> DataEvaluation:
    manifest, decision = loaded.manifest, loaded.decision(threshold)
    vocabulary, known = Vocabulary(manifest.classes), known_rows(manifest, loaded.checkpoints)
    parts, hashes = [], []
    for x, labels in reader_for(manifest, data).read_labelled(data, manifest, dialect, vocabulary):
        outputs = loaded.outputs(x, task)
        said = (
            [loaded.network.objective.decode(outputs).cpu()] if manifest.target else decide(decision, outputs)
        )
        parts.append((torch.from_numpy(labels), *said))
        hashes += [row_hashes(x)] if known else []
    loaded.predictor.warn_if_truncated()
    y, *columns = map(torch.cat, zip(*parts, strict=True)) if parts else [torch.empty(0)]
    if not len(y):
        raise InputError(f"No row of {data} has a label.")
    limits.require_classes(classes := vocabulary.names)
    if unlearned := classes[vocabulary.known :]:
        log.warning(
            "The run has not learned the class(es) %s, so their rows count as errors.", some(unlearned)
        )
    scores = (
        Scores.of(Answers(*columns), y, len(classes))
        if classes
        else NumberScores.against(median_of([y]), columns[0], y)
    )
    standing = CurrentScores(classes, {str(data): scores}, str(data), None, [])
    standing.warn(loaded.trainer.settings.is_balanced or bool(threshold))
    by_class = scores if isinstance(scores, Scores) else None
    figures: dict[str, Any] = {name: getattr(scores, name, None) for name in ("acc", "auc", *OF_NUMBERS)}
    return DataEvaluation(
        **vars(_by_class(classes, by_class, confusion([(y, columns[0])], len(classes)))),
        **figures,
        gates=limits.check(scores.score, standing),
        run=str(loaded.run.path),
        data=str(data),
        rows=scores.rows,
        known_rows=known.count_among(np.concatenate(hashes)) if known else None,
        target=manifest.target,
        baseline=Baseline.of([scores], classes)
        if isinstance(scores, Scores)
        else NumberBaseline.of([scores]),
    )


def _by_class(classes: list[str], scores: Scores | None, confused: list[list[int]] | None) -> ByClass:
    if not scores:
        return ByClass(classes, None, [None] * len(classes), [None] * len(classes), confused)
    return ByClass(classes, scores.balanced_acc, scores.recall, scores.precision, confused)
