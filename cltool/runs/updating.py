"""Adding new data to a finished run, behind gates, when the earlier domains' data may be gone."""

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
from cltool.data.own.unseen_rows import AlreadyLearned, GrowingExport, Past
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
from cltool.learners.registry import REMNANT, require_remembered, require_suited
from cltool.progress import progress_bar
from cltool.runs import erasing
from cltool.runs.changed_settings import read_changes
from cltool.runs.eval_data import EvalData
from cltool.runs.history import event_of, events_of
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.replacing import place_to_take
from cltool.runs.rescoring import rescored
from cltool.runs.results import RunScores, save_results
from cltool.runs.states import state_of
from cltool.runs.versions import rebuilt, version_of
from cltool.storage.contents import RunContents
from cltool.storage.run import Run
from cltool.storage.version import Version

log = logging.getLogger(__name__)

MAX_UNCHECKED_CORRECTIONS = 0.25
"""A model errs on nearly every corrected row, so the default gates would stop any correction. They judge
one only if more than this share of a domain has changed, as after a broken join. It was not tuned."""


@dataclass(frozen=True)
class Update(Results):
    """The results with the new data, also where a missed gate kept it out of the run."""

    domain: str
    """The last of them, where the data makes or joins several."""
    new_domains: list[str]
    joined: list[str]
    """The learned domains that have gained rows or corrected labels."""
    new_classes: list[str]
    saved: bool
    """False after a missed gate, in a dry run, and for data that the run had learned already."""


@dataclass(frozen=True)
class Terms:
    """How new data is to be taken."""

    name: str | None = None
    dialect: Dialect = field(default_factory=Dialect)
    limits: Limits = field(default_factory=Limits)
    default_gates: bool = True
    replace: bool = False
    dry_run: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    include_known: bool = False
    always_learns: bool = False
    """As scikit-learn asks: no gate holds, and rows that the run knows are learned again."""


def update_run(run: Run, data: DataSource, terms: Terms, device: str) -> Update:
    """All the domains that `data` makes are saved, or none."""
    try:
        return _update(run, data, terms, device, may_refill=not is_pipe(data) or bool(terms.name))
    except GrowingExport:
        return _update(run, data, terms, device, may_refill=False)


def _update(run: Run, data: DataSource, terms: Terms, device: str, may_refill: bool) -> Update:
    """With `may_refill`, data that has a forgotten domain's name takes that domain's place."""
    loaded = LoadedRun.open(run, device, to_learn=True, changes=read_changes(run, terms.settings, device))
    _require_updatable(loaded)
    place = None
    if may_refill or terms.replace:
        place = place_to_take(loaded, data, terms.name, terms.dialect, terms.replace)
    summaries = loaded.state.summaries
    others = [own for n, own in enumerate(summaries) if n != place and not own.is_forgotten]
    if terms.limits:
        terms.limits.require_rows(
            [own.name for own in others if own.info.test and not own.keeps_test_rows],
            None,
            loaded.state.target,
        )
    name = (tidy(terms.name or "") or None) if place is None else summaries[place].name
    before, state = (run, loaded.state) if place is None else erasing.with_room_for(loaded, place)
    is_replacing = place is not None
    past = _past(run, state, name, terms, is_replacing)
    try:
        with _new_rows(run, state, data, name, terms, past, is_replacing) as (stream, placements):
            classes = state.manifest.classes if place is None else run.manifest.classes
            after, gates = _learn(before, state, stream, placements, terms, loaded.changes)
    except AlreadyLearned as learned:
        return _unchanged(run, learned, terms, device)
    summary = RunScores(after)
    is_minor = after.head.record.is_minor and all(gate.passed for gate in gates)
    judged = _last_judged(after) if is_minor else summary
    if all(gate.passed for gate in gates if gate.name.startswith("default.")):
        judged.warn()  # A model of broken data has many flaws, which would only hide their cause.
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
    if terms.dry_run:
        return update
    if not update.passed:
        rejection = event_of(after.head.record, update.domain, summary.target, summary.forgotten)
        run.save_history(
            events=[*events_of(run), rejection.changed(event="rejected", version=run.head.number)]
        )
        return update
    if place is None:
        run.append(after.versions[len(run.versions) :], state.rollback_depth)
        save_results(run, summary)
        if past.wanted_again:
            values = [value for value in run.history.erased_values if value not in past.wanted_again]
            run.save_history(erased_values=values)
        return replace(update, saved=True)
    if isinstance(state, SummarisedState) and place < state.learned - 1:
        after = rebuilt(after, unlearning.move_last(state, place), loaded.changes)
    erasures = [erasure for erasure in run.history.erased if erasure.name != name]
    erasing.save_erased(loaded, after, [str(name)], erasures)
    return replace(update, **vars(replace(RunScores(run).results, gates=gates)), saved=True)


def _require_updatable(loaded: LoadedRun) -> None:
    run, manifest = loaded.run, loaded.manifest
    if not manifest.origin:
        raise InputError(
            f"{run.path} learned a benchmark. update continues runs on `prepare table` or `prepare images`."
        )
    if loaded.state.abilities.pools_domains:
        raise InputError(
            f"{run.info.method} needs all domains at once. Prepare them together and train again."
        )
    if run.unlearned:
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
    terms: Terms,
    past: Past,
    is_replacing: bool,
) -> Iterator[tuple[Stream, list[Placement]]]:
    """A table stays in memory. Images may not fit there, and wait in a private folder."""
    old = state.manifest.model_copy(update={"domains": state.manifest.domains[: state.learned]})
    has_columns = any(not column.is_domain for column in old.inputs.columns or ())  # and not texts alone
    changes_columns = state.abilities.changes_columns and has_columns
    is_forced = is_replacing or terms.always_learns
    arrival = Arrival(data, old, name, past, is_forced, can_join=state.forgets_exactly)
    with ExitStack() as stack:
        with reader_for(old, data).read_domains(arrival, terms.dialect, changes_columns) as new:
            if old.inputs.kind == "image":
                folder = cache_home() if run.path == IN_MEMORY or terms.dry_run else run.path
                path = stack.enter_context(drafts(folder)) / "domains.h5"
                save_stream(path, new, {})
                stream = stack.enter_context(open_stream(path))
            else:
                stream = stack.enter_context(stream_in_memory(new))
        placements = [domain.placement for domain in new.domains]
        learned = {own.info.content: own.info.name for own in past.domains if own.info.content}
        same = [learned.get(domain.content) for domain in stream.manifest.domains]
        if all(same) and not is_forced and all(placement.corrects is None for placement in placements):
            raise AlreadyLearned(f"{run.path} has learned this very data already, as '{same[0]}'.")
        limits.require_at_most(
            limits.DOMAINS, state.learned + len(stream.manifest.domains), "domains", "Start a new run."
        )
        yield stream, placements


def _past(run: Run, state: AnyState, name: str | None, terms: Terms, is_replacing: bool) -> Past:
    """Return what tells the rows that the run has learned, and those that it has erased."""
    if terms.always_learns:
        return Past()
    erasures = erasing.erasures_of(run)
    refilled = [erasure for erasure in erasures if is_replacing and erasure.name == name]
    erased = ErasedDomains(
        erasures=[erasure for erasure in erasures if erasure not in refilled],
        remembered=[own.info for own in state.remembered],
        presumed=refilled[-1] if refilled and not (terms.name or terms.replace) else None,
    )
    return Past([] if terms.include_known else state.remembered, erased, run.history.erased_values)


def _learn(
    run: RunContents,
    state: AnyState,
    stream: Stream,
    placements: Sequence[Placement],
    terms: Terms,
    changes: Mapping[str, Any],
) -> tuple[RunContents, list[Gate]]:
    """Learn each domain in turn, up to the first that misses a gate.

    Returns the run as it would then be, and the gates of the last domain that was judged.
    """
    entry = find_method(run.info.method)
    require_suited(entry, state.settings, stream.manifest)
    if not _are_remnants(state, stream.manifest.domains, placements):
        require_remembered(entry, state.settings, stream.manifest.domains)
    terms.limits.require_fit(target_of(stream.manifest))
    if new_classes := stream.manifest.classes[len(state.manifest.classes) :]:
        log.warning("New classes: %s.", some(new_classes))
    data = LearnableStream(stream, state.learner.featurizer, is_cached=False)
    arriving = range(len(stream.manifest.domains))
    work = sum(state.learner.work(domain_of(state, data, [n], state.learned + n)) for n in arriving)
    is_checked = terms.default_gates and not terms.always_learns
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
            own = step.default_gates
            if not (terms.always_learns or placement.is_minor):
                summary = RunScores(run.drafted([*run.versions, version]))
                own = [*terms.limits.check(summary.current), *summary.aim, *own]
            run = run.drafted([*run.versions, version.with_record(gates=list(map(asdict, own)))])
            if not all(gate.passed for gate in own):
                gates = own
                break
            gates = gates if placement.is_minor else own
    if data.features:
        data.features.featurizer.warn_if_truncated()
    return run, gates


def _are_remnants(state: AnyState, arriving: Sequence[DomainInfo], placements: Sequence[Placement]) -> bool:
    """Tell whether each batch that is too small to be remembered joins a domain in which it hardly counts."""
    learned = {summary.name: summary for summary in state.remembered}
    tiny = [
        (info.train + info.test, learned.get(placement.joins or ""))
        for info, placement in zip(arriving, placements, strict=True)
        if info.train + info.test < state.abilities.fewest_rows
    ]
    return all(host and host.facts.unsummarised_rows + rows <= REMNANT * host.rows for rows, host in tiny)


def _is_small_correction(state: AnyState, placement: Placement) -> bool:
    if placement.corrects is None:
        return False
    host = next(summary for summary in state.remembered if summary.name == placement.joins)
    return len(placement.corrects) <= MAX_UNCHECKED_CORRECTIONS * host.rows


def _last_judged(run: RunContents) -> RunScores:
    """Return the scores as they were before any minor batches at the end."""
    count = len(run.versions)
    while run.versions[count - 1].record.is_minor:
        count -= 1
    return RunScores(run.drafted(run.versions[:count]))


def _untrained_score(run: RunContents, newest: Version, new: NewDomain) -> float | None:
    """Score any untrained model on the new domain, which forward transfer needs."""
    first = run.versions[0]
    if MODEL not in first:
        return None
    learner = new.state.learner
    untrained = state_of(run, first, learner).model
    score = score_domains(untrained, lambda _: new.test, new.stream.inputs, [0]).cells.get(0)
    new.state.load({part: newest[part] for part in (MODEL, TRAINING)})
    return score


def _unchanged(run: Run, learned: AlreadyLearned, terms: Terms, device: str) -> Update:
    """A pipeline that repeats its last update gets the same verdict."""
    if terms.settings:
        raise InputError(f"{learned}\n--set takes effect with new data, so nothing has changed.")
    log.warning("%s", learned)
    summary = RunScores(run)
    if terms.limits and not summary.snapshot.scores:
        summary = rescored(EvalData(LoadedRun.open(run, device)), (), terms.limits)
    if not terms.dry_run:
        save_results(run)  # a kill may have come between a version and this
    terms.limits.require_fit(summary.target)
    passed = [Gate(**gate) for gate in run.head.record.gates if gate["name"].startswith(("default.", "aim."))]
    judged = _last_judged(run) if run.head.record.is_minor else summary
    results = vars(replace(summary.results, gates=[*terms.limits.check(judged.current), *passed]))
    return Update(
        **results, domain=summary.current.newest, new_domains=[], joined=[], new_classes=[], saved=False
    )
