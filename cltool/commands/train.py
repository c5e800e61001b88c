"""The `train` stage: learn a stream's domains in turn, with a checkpoint after each."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from cltool.commands.prepare import prepared_stream
from cltool.config.presets import load_preset
from cltool.config.settings import RunSettings
from cltool.errors import InputError
from cltool.files import Paths
from cltool.loading import load_plugins
from cltool.methods.registry import find_method
from cltool.progress import progress_bar
from cltool.runs.checkpoint import ENCODER, Record, Tensors
from cltool.runs.eval_data import as_attachment, to_keep
from cltool.runs.folder import START_AGAIN, Run
from cltool.runs.info import RunInfo
from cltool.runs.loaded_run import resume
from cltool.runs.request import Request
from cltool.runs.results import Results, summarise
from cltool.schema import dotted, under
from cltool.streams.reader import Stream, open_stream
from cltool.text import duration
from cltool.training.data import load_domain, load_held_out, score_test, score_validation, step_budget
from cltool.training.device import environment, using_device
from cltool.training.features import as_learned
from cltool.training.forecast import warn_if_long
from cltool.training.loss_log import Lesson
from cltool.training.trainer import Learner

log = logging.getLogger(__name__)


def train(
    method: str,
    preset: str | Path,
    *,
    stream: str | Path | None = None,
    source: Paths = (),
    out: str | Path | None = None,
    seed: int = 0,
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
    stop_after: int | None = None,
    plugin: Paths = (),
    force: bool = False,
) -> Results:
    """Train, or continue the run in `out`. `settings` has the keys of --set: {"train.lr": 0.01}."""
    load_plugins(plugin)
    entry, chosen = find_method(method), load_preset(preset)
    request = Request.of(chosen, entry, settings, with_stream=stream is None)
    check_data_options(stream, source, settings)
    if stop_after is not None and stop_after < 1:
        raise InputError("--stop-after counts domains from 1.")
    run = Run(Path(out or f"runs/{chosen.name}-{entry.name}-s{seed}"))
    run.require_place()
    if run.exists() and not force:  # before a stream is prepared in vain
        kept = request.continuing(run.info()) if request.started(run.info()) else request
        run.require_settings(entry.name, seed, kept.settings)
        request.tell_kept(kept, run.path)
        request = kept
    with using_device(device) as where, stream_for(request.settings, stream, source) as data:
        return carry_out(run, request.info(seed, data), data, where, stop_after, force, chosen.fast_form)


def check_data_options(stream: str | Path | None, source: Paths, settings: Mapping[str, Any] | None) -> None:
    if stream is not None and source:
        raise InputError(
            "--stream is data that is prepared already, so --source has no use. Pass one of them."
        )
    if stream is not None and under("stream", dotted(settings or {})):
        log.warning("--stream replaces the whole stream section, so the stream.* settings are not used.")


def stream_for(
    settings: RunSettings, stream: str | Path | None, source: Paths
) -> AbstractContextManager[Stream]:
    return prepared_stream(settings.stream, source) if settings.stream else open_stream(Path(stream or ""))


def carry_out(
    run: Run,
    info: RunInfo,
    stream: Stream,
    device: torch.device,
    stop_after: int | None = None,
    force: bool = False,
    fast_form: str | None = None,
) -> Results:
    """Do what remains of the run that `info` describes."""
    learner = info.new_learner(device)
    with run.writing():
        records = [] if force or not run.exists() else _take_up(run, info, stream, learner)
        if not records:
            learner.fetch_weights()  # first, so that a failed download costs no earlier run
            run.clear()
            run.save_info(info.model_copy(update={"environment": environment(device)}))
        if stages := _stages(learner, stream, records[-1].learned if records else 0, stop_after):
            warn_if_long(learner, _steps(stages, stream, learner), fast_form)
            with as_learned(stream, learner.frozen) as data:
                records = records or [_begin(run, data, learner)]
                _learn(run, data, learner, records, stages, is_own_data=bool(info.manifest.origin))
        results = summarise(run, records)
        run.save_results(asdict(results))
    return results


def _take_up(run: Run, info: RunInfo, stream: Stream, learner: Learner) -> list[Record]:
    """Bring `learner` to the run's last checkpoint, and return the records so far."""
    run.require_settings(info.method, info.seed, info.read_settings())
    run.require_stream(stream, START_AGAIN)
    if (stored := run.info()).stream_path != info.stream_path:
        run.save_info(stored.model_copy(update={"stream_path": info.stream_path}))
    checkpoints = run.checkpoints()
    if records := [checkpoint.record for checkpoint in checkpoints]:
        resume(learner, checkpoints)
        domains = len(info.manifest_after(records).domains)
        log.info("%s has learned %d of %d domains.", run.path, records[-1].learned, domains)
    return records


def _begin(run: Run, stream: Stream, learner: Learner) -> Record:
    """Fit the preprocessing to the first domain, and save the untrained model."""
    if learner.deployed.preprocess.is_fitted:
        first = load_domain(stream, [0], learner.settings, learner.device)
        for network in learner.networks:
            network.preprocess.fit(first.samples.x)
    attachments = {ENCODER: learner.frozen.module.state_dict()} if learner.frozen else {}
    return run.save_checkpoint(
        learner, _scored(stream, learner, range(0), Lesson(0, 0, [])), attachments
    ).record


def _stages(learner: Learner, stream: Stream, learned: int, stop_after: int | None) -> list[range]:
    """The domains still to learn, in the groups in which they arrive."""
    remaining = range(len(stream.manifest.domains))[learned:]
    if not learner.method.pools_domains:
        return [range(n, n + 1) for n in remaining if stop_after is None or n < stop_after]
    if stop_after:
        log.warning("This method learns all domains at once, so --stop-after has no effect.")
    return [remaining] if remaining else []


def _steps(stages: Sequence[range], stream: Stream, learner: Learner) -> int:
    return sum(step_budget(stream, stage, learner.settings) for stage in stages)


def _learn(
    run: Run, stream: Stream, learner: Learner, records: list[Record], stages: list[range], is_own_data: bool
) -> None:
    """Learn and save each stage, adding to `records`."""
    done, keep = sum(record.steps for record in records), learner.settings.keep_test
    with progress_bar("Training", done + _steps(stages, stream, learner), done) as advance:
        for position, stage in enumerate(stages, 1):
            start = perf_counter()
            place = (stream, stage, learner.settings, learner.device)
            lesson = learner.learn(load_domain(*place), advance, load_held_out(*place))
            kept: dict[str, Tensors] = {}
            for number in stage if is_own_data and keep else ():
                kept |= as_attachment(number, to_keep(stream, number, keep))
            records.append(run.save_checkpoint(learner, _scored(stream, learner, stage, lesson), kept).record)
            pace = (perf_counter() - start) / _steps([stage], stream, learner)
            left = pace * _steps(stages[position:], stream, learner)
            log.info(
                "Learned %d of %d domains%s%s",
                stage.stop,
                len(stream.manifest.domains),
                "" if records[-1].acc is None else f": ACC {records[-1].acc:.2f}",
                f", about {duration(left)} left" if left >= 1 else "",
            )


def _scored(stream: Stream, learner: Learner, stage: range, lesson: Lesson) -> Record:
    model, settings = learner.deployed, learner.settings
    scored = settings.scored_domains(stage.stop, len(stream.manifest.domains))
    validation = score_validation(model, stream, stage.stop, settings) if 0 in scored else []
    return record_of(
        learner, stage, lesson, accuracy=score_test(model, stream, scored), validation=validation
    )


def record_of(learner: Learner, stage: range, lesson: Lesson, **scores: Any) -> Record:
    return Record(
        learned=stage.stop,
        learned_before=stage.start,
        steps=lesson.steps,
        train_seconds=lesson.seconds,
        losses=lesson.losses,
        details=learner.method.details() if stage else {},
        parameters=sum(parameter.numel() for parameter in learner.deployed.parameters()),
        state_bytes=sum(tensor.nbytes for tensor in learner.state_dict().values()),
        environment=environment(learner.device),
        **scores,
    )
