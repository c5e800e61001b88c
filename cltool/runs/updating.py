"""Add new data to a finished run, for `cltool update`, and save it only if the quality gates pass.

The data of the earlier domains is not needed.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from cltool.arrays import MODEL, TRAINING
from cltool.config.registry import find_method
from cltool.continual import unlearning
from cltool.continual.new_domain import NewDomain, domain_of
from cltool.continual.scoring import score_domains
from cltool.continual.state import AnyState
from cltool.continual.step import learn_domain
from cltool.continual.streams import LearnableStream
from cltool.continual.summarised_state import SummarisedState
from cltool.data import limits
from cltool.data.manifest import DomainInfo
from cltool.data.names import some, tidy
from cltool.data.own.erased import ErasedDomains
from cltool.data.own.frame import DataSource
from cltool.data.own.new_data import reader_for
from cltool.data.own.unseen_rows import AlreadyLearned, GrowingExport, LearnedAndErased
from cltool.data.own.updates import Arrival
from cltool.data.reader import Stream, open_stream
from cltool.data.settings import Dialect
from cltool.data.stream_data import Placement
from cltool.data.writer import save_stream, stream_in_memory
from cltool.errors import InputError
from cltool.evaluation.gates import Gate, Limits
from cltool.evaluation.results import Results
from cltool.evaluation.targets import target_of
from cltool.files import IN_MEMORY, cache_home, drafts, is_pipe
from cltool.learners.registry import MAX_SHARE_IN_TINY_DOMAINS, require_large_enough_domains, require_suited
from cltool.progress import progress_bar
from cltool.runs import erasing
from cltool.runs.changed_settings import read_changes
from cltool.runs.eval_data import EvalData
from cltool.runs.history import event_of, events_of
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.replacing import domain_to_replace
from cltool.runs.rescoring import rescored
from cltool.runs.results import RunScores, save_results
from cltool.runs.states import state_of
from cltool.runs.versions import rebuilt, version_of
from cltool.storage.contents import RunContents
from cltool.storage.run import Run
from cltool.storage.version import Version

log = logging.getLogger(__name__)

MAX_UNCHECKED_CORRECTIONS = 0.25
"""The default gates are skipped for corrected labels unless more than this fraction of a domain changes, as
after a broken join. A model is wrong on nearly every corrected row, so they would reject any correction. The
fraction was chosen by judgement, not tuned."""


@dataclass(frozen=True)
class Update(Results):
    """`update` returns this. It has all fields of `Results`, and those below.

    The scores are those of the model that learned the new data, even if a failed gate kept it from being
    saved.

    Attributes
    ----------
    domain : str
        The name of the domain that the data went into, or the last one if there were several.
    new_domains : list of str
        The names of the domains that the data added.
    joined : list of str
        The names of the earlier domains that gained rows or corrected labels.
    new_classes : list of str
        The classes that occurred for the first time.
    saved : bool
        True if the run now has the new model. It is False after a failed gate, in a dry run, and for data
        that the run had already learned.
    """

    domain: str
    new_domains: list[str]
    joined: list[str]
    new_classes: list[str]
    saved: bool


@dataclass(frozen=True)
class UpdateOptions:
    """Hold the options of one update: how to read the new data, which gates apply, and whether to save."""

    name: str | None = None
    dialect: Dialect = field(default_factory=Dialect)
    limits: Limits = field(default_factory=Limits)
    default_gates: bool = True
    replace: bool = False
    dry_run: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    include_known: bool = False
    always_learns: bool = False
    """If this is true, no gate applies and rows that were seen before are learned again, as scikit-learn
    expects. Erased rows are still left out."""


def update_run(run: Run, data: DataSource, options: UpdateOptions, device: str) -> Update:
    """Learn new data, check the quality gates, and save either all of the resulting domains or none."""
    try:
        return _update(run, data, options, device, may_refill=not is_pipe(data) or bool(options.name))
    except GrowingExport:
        return _update(run, data, options, device, may_refill=False)


def _update(run: Run, data: DataSource, options: UpdateOptions, device: str, may_refill: bool) -> Update:
    """Carry out an update.

    With `may_refill`, data named like an erased domain takes that domain's position.
    """
    loaded = LoadedRun.open(run, device, to_learn=True, changes=read_changes(run, options.settings, device))
    _require_updatable(loaded)
    replaced_index = None
    if may_refill or options.replace:
        replaced_index = domain_to_replace(loaded, data, options.name, options.dialect, options.replace)
    summaries = loaded.state.summaries
    others = [domain for n, domain in enumerate(summaries) if n != replaced_index and not domain.is_forgotten]
    if options.limits:
        options.limits.require_rows(
            [domain.name for domain in others if domain.info.test and not domain.keeps_test_rows],
            None,
            loaded.state.target,
        )
    name = (tidy(options.name or "") or None) if replaced_index is None else summaries[replaced_index].name
    before, state = (
        (run, loaded.state) if replaced_index is None else erasing.with_room_for(loaded, replaced_index)
    )
    is_replacing = replaced_index is not None
    past = _past(run, state, name, options, is_replacing)
    try:
        with _new_rows(run, state, data, name, options, past, is_replacing) as (stream, placements):
            classes = state.manifest.classes if replaced_index is None else run.manifest.classes
            after, gates = _learn(before, state, stream, placements, options, loaded.changes)
    except AlreadyLearned as learned:
        return _unchanged(run, learned, options, device)
    summary = RunScores(after)
    is_minor = after.head.record.is_minor and all(gate.passed for gate in gates)
    judged = _last_judged(after) if is_minor else summary
    if all(gate.passed for gate in gates if gate.name.startswith("default.")):
        judged.warn()  # After a failed data check, warnings about the model would only distract.
    names = state.manifest.names
    records = [version.record for version in after.versions[len(before.versions) :]]
    update = Update(
        **vars(replace(summary.results, gates=gates, newest=judged.results.newest)),
        domain=names[records[-1].domain],
        new_domains=[names[record.domain] for record in records if record.joined is None],
        joined=list(dict.fromkeys(names[record.domain] for record in records if record.joined is not None)),
        new_classes=[name for name in state.manifest.classes if name not in classes],
        saved=False,
    )
    if options.dry_run:
        return update
    if not update.passed:
        rejection = event_of(after.head.record, update.domain, summary.target, summary.forgotten)
        run.save_history(
            events=[*events_of(run), rejection.changed(event="rejected", version=run.head.number)]
        )
        return update
    if replaced_index is None:
        run.append(after.versions[len(run.versions) :], state.rollback_depth)
        save_results(run, summary)
        if past.wanted_again:
            values = [value for value in run.history.erased_values if value not in past.wanted_again]
            run.save_history(erased_values=values)
        return replace(update, saved=True)
    if isinstance(state, SummarisedState) and replaced_index < state.learned - 1:
        after = rebuilt(after, unlearning.move_last(state, replaced_index), loaded.changes)
    erasures = [erasure for erasure in run.history.erased if erasure.name != name]
    erasing.save_erased(loaded, after, [str(name)], erasures)
    return replace(update, **vars(replace(RunScores(run).results, gates=gates)), saved=True)


def _require_updatable(loaded: LoadedRun) -> None:
    """Raise an InputError unless the run is finished, is on a user's own data, and can be updated."""
    run = loaded.run
    manifest = loaded.manifest
    if not manifest.origin:
        raise InputError(
            f"{run.path} learned a benchmark. update continues only runs on your own data, "
            "from `cltool prepare table` or `cltool prepare images`."
        )
    if loaded.state.abilities.pools_domains:
        raise InputError(
            f"{run.info.method} needs all domains at once, so it cannot be updated. "
            "Prepare them together and train again."
        )
    if run.remaining_domains:
        raise InputError(
            f"{run.path} has learned {loaded.learned} of its {len(manifest.to_learn)} domains.\n"
            "Repeat its train command first."
        )


@contextmanager
def _new_rows(
    run: Run,
    state: AnyState,
    data: DataSource,
    name: str | None,
    options: UpdateOptions,
    past: LearnedAndErased,
    is_replacing: bool,
) -> Iterator[tuple[Stream, list[Placement]]]:
    """Read the new data as a temporary stream, and yield it with where each of its domains goes in the run.

    A table stays in memory. Images may not fit there, so they are written to a private temporary folder.
    Raises AlreadyLearned if the run has learned all of the data before.
    """
    old = state.manifest.model_copy(update={"domains": state.manifest.domains[: state.learned]})
    # A table may have nothing but text columns, which are not listed here.
    has_columns = any(not column.is_domain for column in old.inputs.columns or ())
    changes_columns = state.abilities.changes_columns and has_columns
    is_forced = is_replacing or options.always_learns
    arrival = Arrival(data, old, name, past, is_forced, can_join=state.forgets_exactly)
    with ExitStack() as stack:
        with reader_for(old, data).read_domains(arrival, options.dialect, changes_columns) as new:
            if old.inputs.kind == "image":
                folder = cache_home() if run.path == IN_MEMORY or options.dry_run else run.path
                path = stack.enter_context(drafts(folder)) / "domains.h5"
                save_stream(path, new, {})
                stream = stack.enter_context(open_stream(path))
            else:
                stream = stack.enter_context(stream_in_memory(new))
        placements = [domain.placement for domain in new.domains]
        learned = {known.info.content: known.info.name for known in past.domains if known.info.content}
        same = [learned.get(domain.content) for domain in stream.manifest.domains]
        if all(same) and not is_forced and all(placement.corrects is None for placement in placements):
            raise AlreadyLearned(f"{run.path} has learned this very data already, as '{same[0]}'.")
        limits.require_at_most(
            limits.DOMAINS, state.learned + len(stream.manifest.domains), "domains", "Start a new run."
        )
        yield stream, placements


def _past(
    run: Run, state: AnyState, name: str | None, options: UpdateOptions, is_replacing: bool
) -> LearnedAndErased:
    """Collect the hashes by which an update recognises rows that the run has learned or erased."""
    erasures = erasing.erasures_of(run)
    refilled = [erasure for erasure in erasures if is_replacing and erasure.name == name]
    erased = ErasedDomains(
        erasures=[erasure for erasure in erasures if erasure not in refilled],
        remembered=[summary.info for summary in state.remembered],
        presumed=refilled[-1] if refilled and not (options.name or options.replace) else None,
    )
    learned = [] if options.include_known or options.always_learns else state.remembered
    return LearnedAndErased(learned, erased, run.history.erased_values)


def _learn(
    run: RunContents,
    state: AnyState,
    stream: Stream,
    placements: Sequence[Placement],
    options: UpdateOptions,
    changes: Mapping[str, Any],
) -> tuple[RunContents, list[Gate]]:
    """Learn the new domains in turn, and stop after the first that fails a quality gate. Nothing is saved.

    Returns the run as it would then be, and the gate results of the last domain that was checked.
    """
    entry = find_method(run.info.method)
    require_suited(entry, state.settings, stream.manifest)
    if not _are_remnants(state, stream.manifest.domains, placements):
        require_large_enough_domains(entry, state.settings, stream.manifest.domains)
    options.limits.require_fit(target_of(stream.manifest))
    if new_classes := stream.manifest.classes[len(state.manifest.classes) :]:
        log.warning("New classes: %s.", some(new_classes))
    data = LearnableStream(stream, state.learner.featurizer, is_cached=False)
    arriving = range(len(stream.manifest.domains))
    work = sum(state.learner.work(domain_of(state, data, [n], state.learned + n)) for n in arriving)
    is_checked = options.default_gates and not options.always_learns
    gates: list[Gate] = []
    with progress_bar("Training", work) as advance:
        for position, placement in enumerate(placements):
            is_judged = is_checked and not _is_small_correction(state, placement)
            new = NewDomain(
                state, data, [position], is_update=True, is_checked=is_judged, placement=placement
            )
            step = learn_domain(new, advance)
            version = version_of(state, step, run.info, changes)
            before = state.summaries[new.domain.number].facts.before
            version = version.with_record(
                matrix_column=(_untrained_score(run, version, new), before and before.score)
            )
            domain_gates = step.default_gates
            if not (options.always_learns or placement.is_minor):
                summary = RunScores(run.drafted([*run.versions, version]))
                domain_gates = [*options.limits.check(summary.current), *summary.aim, *domain_gates]
            run = run.drafted([*run.versions, version.with_record(gates=list(map(asdict, domain_gates)))])
            if not all(gate.passed for gate in domain_gates):
                gates = domain_gates
                break
            if not placement.is_minor:
                gates = domain_gates
    if data.features:
        data.features.featurizer.warn_if_truncated()
    return run, gates


def _are_remnants(state: AnyState, arriving: Sequence[DomainInfo], placements: Sequence[Placement]) -> bool:
    """Return whether every batch that is too small to summarise joins a far larger domain."""
    learned = {summary.name: summary for summary in state.remembered}
    tiny = [
        (info.train + info.test, learned.get(placement.joins or ""))
        for info, placement in zip(arriving, placements, strict=True)
        if info.train + info.test < state.abilities.min_rows
    ]
    return all(
        host and host.facts.unsummarised_rows + rows <= MAX_SHARE_IN_TINY_DOMAINS * host.rows
        for rows, host in tiny
    )


def _is_small_correction(state: AnyState, placement: Placement) -> bool:
    """Return whether new data only corrects labels, and so few of them that the default gates are skipped."""
    if placement.corrects is None:
        return False
    host = next(summary for summary in state.remembered if summary.name == placement.joins)
    return len(placement.corrects) <= MAX_UNCHECKED_CORRECTIONS * host.rows


def _last_judged(run: RunContents) -> RunScores:
    """Return the run's scores from before any final batches that were too small for the gates."""
    count = len(run.versions)
    while run.versions[count - 1].record.is_minor:
        count -= 1
    return RunScores(run.drafted(run.versions[:count]))


def _untrained_score(run: RunContents, newest: Version, new: NewDomain) -> float | None:
    """Return the untrained model's score on the new domain, for forward transfer, if that model is stored."""
    first = run.versions[0]
    if MODEL not in first:
        return None
    learner = new.state.learner
    untrained = state_of(run, first, learner).model
    score = score_domains(untrained, lambda _: new.test, new.stream.inputs, [0]).cells.get(0)
    new.state.load({part: newest[part] for part in (MODEL, TRAINING)})
    return score


def _unchanged(run: Run, learned: AlreadyLearned, options: UpdateOptions, device: str) -> Update:
    """Return the result of an update whose data the run has already learned, without changing the model.

    The gates are reported again, so that a pipeline that repeats its last update gets the same verdict.
    """
    if options.settings:
        raise InputError(f"{learned}\n--set takes effect only with new data, so nothing has changed.")
    log.warning("%s", learned)
    summary = RunScores(run)
    if options.limits and not summary.snapshot.scores:
        summary = rescored(EvalData(LoadedRun.open(run, device)), (), options.limits)
    if not options.dry_run:
        save_results(run)  # The earlier update may have been killed before it wrote results.json.
    options.limits.require_fit(summary.target)
    passed = [Gate(**gate) for gate in run.head.record.gates if gate["name"].startswith(("default.", "aim."))]
    judged = _last_judged(run) if run.head.record.is_minor else summary
    results = vars(replace(summary.results, gates=[*options.limits.check(judged.current), *passed]))
    return Update(
        **results, domain=summary.current.newest, new_domains=[], joined=[], new_classes=[], saved=False
    )
