"""Training a run: a stream's domains in turn, with a version after each."""

import logging
from contextlib import closing
from pathlib import Path
from time import perf_counter

from cltool.config.registry import find_method
from cltool.continual import step
from cltool.continual.columns import initial_inputs
from cltool.continual.lookahead import new_domains
from cltool.continual.new_domain import domain_of, hold_out_test_rows
from cltool.continual.scoring import domains_to_score
from cltool.continual.state import AnyState, new_state
from cltool.continual.streams import LearnableStream
from cltool.continual.summarised_state import SummarisedState
from cltool.data.reader import Stream
from cltool.errors import InputError
from cltool.evaluation.aims import Aim, OperatingPoint
from cltool.evaluation.results import Results
from cltool.files import IN_MEMORY
from cltool.learners.base import BaseLearner
from cltool.learners.registry import abilities_of, require_remembered
from cltool.progress import progress_bar
from cltool.runs.eval_data import require_own_stream
from cltool.runs.history import mean_score
from cltool.runs.loaded_run import learner_for, resumed, with_architecture
from cltool.runs.request import require_settings
from cltool.runs.results import save_results
from cltool.runs.stored_summary import StoredSummary
from cltool.runs.tensorboard import Board
from cltool.runs.versions import environment, version_of
from cltool.storage.records import RunInfo
from cltool.storage.run import START_AGAIN, Run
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
        require_remembered(find_method(info.method), info.read_settings(), info.manifest.to_learn)
    if not info.read_settings().model.is_adopted:  # whose categories are the model's own
        inputs = initial_inputs(stream, abilities_of(find_method(info.method)))
        info = info.changed(manifest=info.manifest.model_copy(update={"inputs": inputs}))
    info = with_architecture(info)
    Aim.require_fit(info.settings.get("train.aim"), info.manifest)
    learner = learner_for(info, device)
    with run.writing(wait):
        if run.exists() and not force and run.can_train_lost_versions():
            log.warning("%s lacks its last checkpoint, which is now trained again.", run.path)
            run.drop_lost_versions()
        is_continued = run.exists() and not force and run.versions
        state = _continued(run, learner, info) if is_continued else _started(run, learner, info)
        data = LearnableStream(stream, learner.featurizer, is_cached=stream.path != IN_MEMORY)
        board = Board(tensorboard, run)
        board.show(run.records)
        if state and (stages := _stages(state, stop_after)):
            _learn(run, state, data, stages, board, fast_form)
        if leaves_features is None:
            leaves_features = not run.head.record.is_refittable
        if data.features:
            data.features.featurizer.warn_if_truncated()
            if run.is_finished() and not leaves_features:
                data.features.delete_files()
        return save_results(run)


def _require_same(run: Run, info: RunInfo, stream: Stream) -> None:
    require_settings(run, info.method, info.seed, info.read_settings())
    require_own_stream(run, stream, START_AGAIN)
    if run.info.plugins and run.info.plugins != info.plugins:
        raise InputError(f"{run.path} was started with another version of its plugin.\n{START_AGAIN}")


def _started(run: Run, learner: BaseLearner, info: RunInfo) -> AnyState:
    learner.fetch()  # first, so that a failed download costs no earlier run
    run.start(info.changed(environment=environment(learner)))
    state = new_state(learner, info.manifest)
    if info.manifest.origin and (disclosure := state.disclosure()):
        log.info("%s", disclosure)
    return state


def _continued(run: Run, learner: BaseLearner, info: RunInfo) -> AnyState | None:
    """Return the state to go on from, unless the run is finished."""
    run.verify()
    if run.info.stream_path != info.stream_path:
        run.save_info(run.info.changed(stream_path=info.stream_path))
    learned = run.versions[-1].record.learned
    log.info("%s has learned %d of %d domains.", run.path, learned, len(run.manifest.to_learn))
    return None if run.is_finished() else resumed(run, learner, to_learn=True)


def _stages(state: AnyState, stop_after: int | None) -> list[range]:
    """Return the domains that are still to be learned, in the groups in which they arrive."""
    remaining = range(state.learned, len(state.manifest.to_learn))
    if not state.abilities.pools_domains:
        return [range(n, n + 1) for n in remaining if stop_after is None or n < stop_after]
    if stop_after:
        log.warning("This method learns all domains at once, so --stop-after has no effect.")
    return [remaining] if remaining else []


def _learn(
    run: Run, state: AnyState, data: LearnableStream, stages: list[range], board: Board, fast_form: str | None
) -> None:
    learner = state.learner
    done = sum(learner.work(domain_of(state, data, [n], n)) for n in range(state.learned))
    works = [learner.work(domain_of(state, data, stage, stage.start)) for stage in stages]
    learner.warn_if_long(sum(works), fast_form)
    learner.use_stream(data)
    if not run.versions:
        run.append([version_of(state, step.start(state, data), run.info, {})])
    elif isinstance(state, SummarisedState):
        _as_if_unbroken(state, data)
    with (
        progress_bar("Training", done + sum(works), done) as advance,
        closing(new_domains(state, data, stages)) as domains,
    ):
        started = perf_counter()
        for position, new in enumerate(domains):
            learned = step.learn_domain(new, advance, deploys=new.positions is stages[-1])
            run.append([version_of(state, learned, run.info, {})], state.rollback_depth)
            for number in new.positions:  # which frees the memory of its rows
                state.summaries[number] = StoredSummary(run, run.head, number, state.encoded_form)
            if board.folder:
                board.show(run.records)
            pace = (perf_counter() - started) / sum(works[: position + 1])
            _tell_progress(run, state, pace * sum(works[position + 1 :]))


def _as_if_unbroken(state: SummarisedState, data: LearnableStream) -> None:
    """Give a resumed run the model that was scored last, if any was. That one is not stored."""
    state.load({})
    hold_out_test_rows(state, data)
    if domains_to_score(state, state.learned):
        state.refit()
    else:
        state.operating_point = OperatingPoint()


def _tell_progress(run: Run, state: AnyState, seconds_left: float) -> None:
    score = mean_score(run.head.record)
    log.info(
        "Learned %d of %d domains%s%s",
        state.learned,
        len(state.manifest.to_learn),
        "" if score is None else f": {state.target.metric.upper()} {figure(score)}",
        f", about {duration(seconds_left)} left" if seconds_left >= 1 else "",
    )
