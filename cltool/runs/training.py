"""Training a run: a stream's domains in turn, with a checkpoint after each."""

import logging
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from cltool.data.reader import Stream
from cltool.evaluation.results import Results
from cltool.evaluation.scoring import domain_scores, give_neighbours, score_test, score_validation
from cltool.neural.training.data import load_domain, read_samples, step_budget
from cltool.neural.training.device import environment
from cltool.neural.training.forecast import warn_if_long
from cltool.neural.training.loss_log import DomainResult
from cltool.neural.training.state import Tensors
from cltool.neural.training.trainer import Trainer
from cltool.progress import progress_bar
from cltool.runs.checkpoint import ENCODER, Record
from cltool.runs.eval_data import as_attachment, to_keep
from cltool.runs.events import now
from cltool.runs.features import encoded_stream
from cltool.runs.folder import START_AGAIN, Run
from cltool.runs.info import RunInfo
from cltool.runs.loaded_run import resume
from cltool.runs.results import save_results
from cltool.runs.row_hashes import hashes_to_keep
from cltool.runs.tensorboard import Board
from cltool.text import duration, figure

log = logging.getLogger(__name__)


def run_training(
    run: Run,
    info: RunInfo,
    stream: Stream,
    device: torch.device,
    stop_after: int | None = None,
    force: bool = False,
    fast_form: str | None = None,
    tensorboard: Path | None = None,
) -> Results:
    """Do what remains of the run that `info` describes."""
    if run.exists() and not force:
        run.require_settings(info.method, info.seed, info.read_settings())
        run.require_stream(stream, START_AGAIN)
        info = info.model_copy(update={"architecture": run.info().architecture})  # so no hub is needed
    trainer = (info := info.with_architecture()).new_trainer(device)
    with run.writing():
        records = [] if force or not run.exists() else _continue(run, info, trainer)
        if not records:
            trainer.fetch_weights()  # first, so that a failed download costs no earlier run
            run.set_updates_aside()
            run.clear()
            run.save_info(info.model_copy(update={"environment": environment(device)}))
        (board := Board(tensorboard, run)).show(records)
        is_updated = records and records[-1].manifest
        if (
            stages := []
            if is_updated
            else _stages(trainer, stream, records[-1].learned if records else 0, stop_after)
        ):
            warn_if_long(trainer, _steps(stages, stream, trainer), fast_form)
            with encoded_stream(stream, trainer.featurizer) as data:
                give_neighbours(trainer, data)
                records = records or [_save_untrained(run, data, trainer)]
                _learn(run, data, trainer, records, stages, stream, board)
        return save_results(run, records)


def _continue(run: Run, info: RunInfo, trainer: Trainer) -> list[Record]:
    """Bring `trainer` to the run's last checkpoint, and return the records so far."""
    if (stored := run.info()).stream_path != info.stream_path:
        run.save_info(stored.model_copy(update={"stream_path": info.stream_path}))
    checkpoints = run.checkpoints()
    if records := [checkpoint.record for checkpoint in checkpoints]:
        checkpoints[-1].require_whole()
        resume(trainer, checkpoints)
        domains = len(info.manifest_after(records).domains)
        log.info("%s has learned %d of %d domains.", run.path, records[-1].learned, domains)
    return records


def _save_untrained(run: Run, stream: Stream, trainer: Trainer) -> Record:
    """Fit the preprocessing to the first domain, and save the untrained model."""
    if trainer.deployed.needs_fitting:
        trainer.fit_preprocessing(load_domain(stream, [0], trainer.settings, trainer.device).samples)
    attachments = {ENCODER: fixed} if (fixed := trainer.fixed.tensors()) else {}
    return run.save_checkpoint(
        trainer, _scored(stream, trainer, range(0), DomainResult(0, 0, [])), attachments
    ).record


def _stages(trainer: Trainer, stream: Stream, learned: int, stop_after: int | None) -> list[range]:
    """The domains still to learn, in the groups in which they arrive."""
    remaining = range(len(stream.manifest.domains))[learned:]
    if not trainer.method.pools_domains:
        return [range(n, n + 1) for n in remaining if stop_after is None or n < stop_after]
    if stop_after:
        log.warning("This method learns all domains at once, so --stop-after has no effect.")
    return [remaining] if remaining else []


def _steps(stages: Sequence[range], stream: Stream, trainer: Trainer) -> int:
    return sum(step_budget(stream, stage, trainer.settings) for stage in stages)


def _learn(
    run: Run,
    stream: Stream,
    trainer: Trainer,
    records: list[Record],
    stages: list[range],
    raw: Stream,
    board: Board,
) -> None:
    """Learn and save each stage, adding to `records`. `raw` is the stream before any frozen encoder."""
    done, keep = sum(record.steps for record in records), trainer.settings.keep_test
    learn = trainer.adopt_domain if trainer.is_adopted else trainer.learn_domain
    with progress_bar("Training", done + _steps(stages, stream, trainer), done) as advance:
        for position, stage in enumerate(stages, 1):
            start = perf_counter()
            outcome = learn(load_domain(stream, stage, trainer.settings, trainer.device), advance)
            kept: dict[str, Tensors] = {}
            for number in stage if raw.manifest.origin and keep else ():
                kept |= as_attachment(number, to_keep(stream, number, keep)) | hashes_to_keep(
                    raw, number, number
                )
            record = _scored(stream, trainer, stage, outcome, by_class=raw.manifest.origin is not None)
            records.append(run.save_checkpoint(trainer, record, kept).record)
            board.show(records)
            pace = (perf_counter() - start) / _steps([stage], stream, trainer)
            left = pace * _steps(stages[position:], stream, trainer)
            log.info(
                "Learned %d of %d domains%s%s",
                stage.stop,
                len(stream.manifest.domains),
                ""
                if record.score is None
                else f": {'MAE' if raw.manifest.target else 'ACC'} {figure(record.score)}",
                f", about {duration(left)} left" if left >= 1 else "",
            )


def _scored(
    stream: Stream, trainer: Trainer, stage: range, outcome: DomainResult, by_class: bool = False
) -> Record:
    """The last checkpoint is always scored `by_class`."""
    model, settings = trainer.deployed, trainer.settings
    scored = settings.scored_domains(stage.stop, len(stream.manifest.domains))
    validation = score_validation(model, stream, stage.stop, settings) if 0 in scored else []
    manifest, scores = stream.manifest, []
    if stage.stop == len(manifest.domains) or (by_class and settings.scoring == "all"):
        tests = (read_samples(stream, number, "test") for number in range(stage.stop))
        scores = domain_scores(trainer, tests, 0 if manifest.target else len(model.head))
    accuracy = score_test(model, stream, range(max(scored.start, len(scores)), scored.stop))
    accuracy[: len(scores)] = [each.score if each else None for each in scores]
    return record_of(trainer, stage, outcome, accuracy=accuracy, validation=validation, scores=scores)


def record_of(trainer: Trainer, stage: range, outcome: DomainResult, **scores: Any) -> Record:
    return Record(
        learned=stage.stop,
        learned_before=stage.start,
        steps=outcome.steps,
        train_seconds=outcome.seconds,
        losses=outcome.losses,
        details=trainer.method.details() if stage else {},
        parameters=sum(parameter.numel() for parameter in trainer.deployed.parameters()),
        state_bytes=sum(tensor.nbytes for tensor in trainer.state_dict().values()),
        environment=environment(trainer.device),
        time=now(),
        **scores,
    )
