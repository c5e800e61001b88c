"""The `eval` stage: score a run again, or its model on new data, and hold the result against gates."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from cltool.analysis.analyses import Analyses, AnalysisResults
from cltool.data.names import Vocabulary, some
from cltool.data.own.fingerprints import HashedCells
from cltool.data.own.frame import Data, DataSource, as_source
from cltool.data.own.hashing import Hashes, label_hashes
from cltool.data.own.known_rows import NewRows, Recognition, hashes_for
from cltool.data.own.new_data import LabelledBatch, reader_for
from cltool.data.own.splits import rows_by_code
from cltool.data.settings import Dialect
from cltool.data.texts import values_of
from cltool.errors import InputError
from cltool.evaluation.class_scores import MOST_CONFUSED_CLASSES, Baseline, Scores, confusion
from cltool.evaluation.current import ClassFigures, CurrentScores
from cltool.evaluation.gates import Gated, Limits
from cltool.evaluation.number_scores import NumberBaseline
from cltool.evaluation.results import Results
from cltool.evaluation.targets import Answered, Classes
from cltool.files import Paths
from cltool.learners.rows import site_index
from cltool.loading import load_plugins
from cltool.model import Model
from cltool.named_numbers import NamedNumbers
from cltool.runs.eval_data import EvalData, open_eval_data
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.rescoring import rescored
from cltool.runs.results import RunScores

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

    @classmethod
    def of(cls, current: CurrentScores, confused: list[list[int]] | None) -> "ByClass":
        classes = list(current.target.names) if isinstance(current.target, Classes) else []
        if not classes or not current.known:
            return cls(classes, None, [None] * len(classes), [None] * len(classes), confused)
        whole = Scores.pooled(current.known)
        return cls(classes, whole.balanced_acc, whole.recall, whole.precision, confused)


@dataclass(frozen=True)
class Evaluation(ByClass, AnalysisResults, Results):
    """The figures by class are the last model's, on all the domains together that it was scored on."""


@dataclass(frozen=True)
class DataEvaluation(ByClass, Gated):
    """The current model on a labelled file. Classes that only the file has come last."""

    run: str
    data: str
    rows: int
    """Those that were scored."""
    known_rows: int | None
    """Those in the blocks of rows that the run recognises. None where it cannot tell."""
    target: str | None
    acc: float | None
    auc: float | None
    mae: float | None
    rmse: float | None
    r2: float | None
    rare_class: ClassFigures | None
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
    at_least: NamedNumbers = (),
    at_most: NamedNumbers = (),
    threshold: NamedNumbers = (),
    include_known: bool = False,
    task: str | None = None,
    device: str = "auto",
    plugin: Paths = (),
    **options: Any,
) -> Evaluation | DataEvaluation:
    """Recompute a run's results from its versions, or score its model on `data`. The run is only read.

    Gates on classes are in percent: at_least={"worst.acc": 80}. With `data`, `options` say how a table is
    read, as in `update`. Without, they are expertise, flatness, scratch, vc_dimension, learner_vc_dimension,
    delta and radius.
    """
    limits = Limits.read(min_acc, max_forgetting, at_least, at_most)
    reading = {name: options.pop(name) for name in Dialect.model_fields if name in options}
    wanted, dialect = Analyses(**options), Dialect.read("stream", reading)
    if data is None and (include_known or task or dialect != Dialect()):
        raise InputError(
            "--include-known, --task and the flags for reading a table need DATA: eval RUN DATA."
        )
    if data is not None and (stream or max_forgetting is not None or wanted != Analyses()):
        raise InputError(
            "--stream, --max-forgetting and the analyses are about the run's domains. Leave DATA out."
        )
    load_plugins(plugin)
    loaded = LoadedRun.open(run, device)
    loaded.warn_if_unfinished()
    if data is None:
        return _on_domains(loaded, stream, limits, wanted, threshold)
    model = loaded.deciding(threshold)
    return _on_data(
        loaded, model, as_source(data), dialect, limits, include_known, model.task_named(task, loaded.learned)
    )


def _on_domains(
    loaded: LoadedRun, stream: str | Path | None, limits: Limits, wanted: Analyses, threshold: NamedNumbers
) -> Evaluation:
    loaded.run.verify()
    limits.require_fit(RunScores(loaded.run).target)
    with open_eval_data(loaded, stream) as eval_data:
        summary = rescored(eval_data, threshold, limits)
        confused = _confusion(eval_data, summary)
        analysed = wanted.of(loaded, eval_data, summary.matrix)
    summary.warn()
    results = vars(
        replace(summary.results, gates=[*limits.check(summary.current), *([] if threshold else summary.aim)])
    )
    return Evaluation(**results, **vars(analysed), **vars(ByClass.of(summary.current, confused)))


def _confusion(eval_data: EvalData, summary: RunScores) -> list[list[int]] | None:
    """Count the test rows by true and predicted class. It needs the rows behind every current score."""
    classes = len(summary.manifest.classes)
    model = eval_data.state.model
    scored = [n for n in summary.counted if summary.current.scores[summary.manifest.domains[n].name]]
    if not (
        model and scored and 0 < classes <= MOST_CONFUSED_CLASSES and all(map(eval_data.has_test, scored))
    ):
        return None
    model = replace(model, target=summary.target)
    total = np.zeros((classes, classes), int)
    for test in filter(None, map(eval_data.test, scored)):
        total += np.array(
            confusion(test.y, model.answers(test.x, eval_data.inputs, test.task).predicted, classes)
        )
    return total.tolist()


def _on_data(
    loaded: LoadedRun,
    model: Model,
    data: DataSource,
    dialect: Dialect,
    limits: Limits,
    include_known: bool,
    task: int | None,
) -> DataEvaluation:
    manifest = model.manifest
    vocabulary = Vocabulary(manifest.classes)
    domains = loaded.state.remembered
    predicted = []
    hashes = []
    batches = []
    for batch in reader_for(manifest, data).read_labelled(data, manifest, dialect, vocabulary):
        if len(batch.y):
            predicted.append(model.predictor(model.encode(batch.x, batch.inputs), model.inputs, task))
            hashes.append(hashes_for(domains, batch.x, batch.inputs, batch.dates))
            batches.append(replace(batch, x=_site_codes(batch)))
    model.warn_if_truncated()
    if not batches:
        raise InputError(f"No row of {data} has a label.")
    outputs = np.concatenate(predicted)
    y = np.concatenate([batch.y for batch in batches])
    weights = np.concatenate([np.ones(len(own.y)) if own.weights is None else own.weights for own in batches])
    recognition = Recognition(domains, _new_rows(batches, hashes, label_hashes(y, vocabulary.names)))
    doubt = recognition.doubt()
    if doubt and not include_known:
        raise InputError(
            f"{data} {doubt}. The run cannot tell which rows it has learned, "
            "so a score would be too optimistic.\nGive it only new rows, or pass --include-known."
        )
    is_known = recognition.is_known
    counted = _rows_to_count(is_known, include_known, data)
    limits.require_fit(target := model.target.with_classes(vocabulary.names))
    if unlearned := vocabulary.names[vocabulary.known :]:
        log.warning(
            "The run has not learned the class(es) %s, so their rows count as errors.", some(unlearned)
        )
    answers, y = target.answers(outputs[counted], model.predictor.class_bias), y[counted]
    (scores,) = target.scores([Answered(answers, y, weights[counted] if np.ptp(weights) else None)])
    current = CurrentScores(target, {str(data): scores}, str(data), unlearned=loaded.run.unlearned)
    current.warn(loaded.state.settings.train.is_balanced)
    return DataEvaluation(
        **vars(ByClass.of(current, confusion(y, answers.predicted, len(vocabulary.names)))),
        **target.means([scores]),
        gates=limits.check(current),
        run=str(loaded.run.path),
        data=str(data),
        rows=scores.rows,
        known_rows=int(is_known.sum()) if any(hashes) and not doubt else None,
        target=manifest.target,
        rare_class=current.rare_class,
        baseline=target.baseline([scores]),
    )


def _site_codes(batch: LabelledBatch) -> NDArray[Any]:
    """Return each row's position among the run's sites, or NaN. No other input stays in memory."""
    index = site_index(batch.inputs)
    return np.full(len(batch.y), np.nan) if index is None else values_of(batch.x)[:, index].copy()


def _new_rows(
    batches: list[LabelledBatch], hashes: list[dict[HashedCells, Hashes]], labels: Hashes
) -> NewRows:
    dates = [batch.dates for batch in batches if batch.dates is not None]
    codes = np.concatenate([batch.x for batch in batches])
    sites = None
    if not np.isnan(codes).all():
        inputs = batches[0].inputs
        names = next(column.categories or [] for column in inputs.columns or () if column.is_domain)
        by_code = rows_by_code(np.nan_to_num(codes, nan=len(names)).astype(np.intp), len(names))
        sites = dict(zip(names, by_code, strict=False))
    return NewRows(
        {cells: np.concatenate([own[cells] for own in hashes]) for cells in hashes[0]},
        labels,
        np.concatenate(dates) if len(dates) == len(batches) else None,
        sites,
    )


def _rows_to_count(is_known: Any, include_known: bool, data: DataSource) -> Any:
    if is_known.all() and not include_known:
        raise InputError(
            f"The run has met all {len(is_known):,} rows of {data}, so a score would be too optimistic.\n"
            "Give it new rows, or pass --include-known."
        )
    if is_known.any():
        fate = "They flatter the scores" if include_known else "They are left out"
        log.warning(
            "%s of the %s rows are known to the run. %s.", f"{is_known.sum():,}", f"{len(is_known):,}", fate
        )
    return slice(None) if include_known else ~is_known
