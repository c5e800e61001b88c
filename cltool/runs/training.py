"""Training a run: a stream's domains in turn, with a version after each."""

import logging
from pathlib import Path
from time import perf_counter

from cltool.config.registry import find_method
from cltool.data.alignment import without_categories
from cltool.data.reader import Stream
from cltool.errors import InputError
from cltool.evaluation.aims import Aim
from cltool.evaluation.results import Results
from cltool.evaluation.targets import target_of
from cltool.files import IN_MEMORY
from cltool.learners.registry import require_remembered
from cltool.progress import progress_bar
from cltool.runs.eval_data import require_own_stream
from cltool.runs.features import LearnableStream
from cltool.runs.learning import add_domain, add_untrained, domain_of, environment
from cltool.runs.loaded_run import LoadedRun, learner_for, with_architecture
from cltool.runs.records import RunInfo
from cltool.runs.request import require_settings
from cltool.runs.results import save_results
from cltool.runs.run import START_AGAIN, Run
from cltool.runs.tensorboard import Board
from cltool.text import duration, figure

log = logging.getLogger(__name__)


def run_training(
    run: Run,
    info: RunInfo,
    stream: Stream,
    device: str,
    *,
    stop_after: int | None = None,
    force: bool = False,
    fast_form: str | None = None,
    tensorboard: Path | None = None,
    wait: bool = False,
    leaves_features: bool | None = None,
) -> Results:
    """Do what remains of the run that `info` describes. With `wait`, another writer is waited for.

    A finished run deletes its cached features unless it `leaves_features`. By default only a learner that
    can forget exactly deletes them.
    """
    if run.exists() and not force:
        _require_same(run, info, stream)
        info = info.changed(architecture=run.info.architecture)  # so no hub is needed
    elif len(info.manifest.to_learn) > 1:
        require_remembered(find_method(info.method), info.manifest.to_learn)
    if not info.read_settings().model.is_adopted:  # whose categories are the model's own
        info = info.changed(
            manifest=info.manifest.model_copy(update={"inputs": without_categories(info.manifest.inputs)})
        )
    info = with_architecture(info)
    Aim.require_fit(info.settings.get("train.aim"), info.manifest)
    loaded = LoadedRun(run, learner_for(info, device))
    with run.writing(wait):
        if run.exists() and not force and run.versions:
            _continue(loaded, info)
        else:
            loaded.learner.fetch()  # first, so that a failed download costs no earlier run
            run.start(info.changed(environment=environment(loaded.learner)))
            if info.manifest.origin and (disclosure := loaded.disclosure()):
                log.info("%s", disclosure)
        data = LearnableStream(stream, loaded.learner.featurizer, is_cached=stream.path != IN_MEMORY)
        _learn(loaded, data, _stages(loaded, stop_after), Board(tensorboard, run), fast_form)
        if data.features:
            data.features.featurizer.warn_if_truncated()
            if run.is_finished() and not (
                not loaded.abilities.rebuilds if leaves_features is None else leaves_features
            ):
                data.features.delete_files()
        return save_results(run)


def _require_same(run: Run, info: RunInfo, stream: Stream) -> None:
    require_settings(run, info.method, info.seed, info.read_settings())
    require_own_stream(run, stream, START_AGAIN)
    if run.info.plugins and run.info.plugins != info.plugins:
        raise InputError(f"{run.path} was started with another version of its plugin.\n{START_AGAIN}")


def _continue(loaded: LoadedRun, info: RunInfo) -> None:
    run = loaded.run
    run.verify()
    if run.info.stream_path != info.stream_path:
        run.save_info(run.info.changed(stream_path=info.stream_path))
    if not run.is_finished():
        loaded.resume()
    log.info("%s has learned %d of %d domains.", run.path, loaded.learned, len(run.manifest.to_learn))


def _stages(loaded: LoadedRun, stop_after: int | None) -> list[range]:
    """The domains still to learn, in the groups in which they arrive."""
    remaining = range(loaded.learned if loaded.run.versions else 0, len(loaded.manifest.to_learn))
    if not loaded.abilities.pools_domains:
        return [range(n, n + 1) for n in remaining if stop_after is None or n < stop_after]
    if stop_after:
        log.warning("This method learns all domains at once, so --stop-after has no effect.")
    return [remaining] if remaining else []


def _learn(
    loaded: LoadedRun, data: LearnableStream, stages: list[range], board: Board, fast_form: str | None
) -> None:
    run, learner = loaded.run, loaded.learner
    board.show(run.records)
    if not stages:
        return
    done = sum(learner.work(domain_of(loaded, data, [position])) for position in range(stages[0].start))
    works = [learner.work(domain_of(loaded, data, stage)) for stage in stages]
    learner.warn_if_long(sum(works), fast_form)
    learner.use_stream(data)
    if not run.versions:
        add_untrained(loaded, data)
        run.save()
    with progress_bar("Training", done + sum(works), done) as advance:
        for position, stage in enumerate(stages):
            start = perf_counter()
            add_domain(loaded, data, stage, advance)
            run.save(loaded.rollback_depth)
            board.show(run.records)
            left = (perf_counter() - start) * sum(works[position + 1 :]) / works[position]
            score, metric = run.head.record.score, target_of(run.manifest).metric.upper()
            log.info(
                "Learned %d of %d domains%s%s",
                stage.stop,
                len(run.manifest.to_learn),
                "" if score is None else f": {metric} {figure(score)}",
                f", about {duration(left)} left" if left >= 1 else "",
            )
