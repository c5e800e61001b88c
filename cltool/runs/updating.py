"""Adding new data to a finished run, behind gates, when the earlier domains' data may be gone."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from cltool.arrays import MODEL, TRAINING
from cltool.config.presets import BUDGETS
from cltool.config.registry import find_method
from cltool.continual import unlearning
from cltool.continual.new_domain import NewDomain, domain_of
from cltool.continual.scoring import score_domains
from cltool.continual.state import AnyState, SummarisedState
from cltool.continual.step import learn_domain
from cltool.continual.streams import LearnableStream
from cltool.data import limits
from cltool.data.alignment import positions
from cltool.data.manifest import DomainInfo, Manifest
from cltool.data.names import loose, position_of, some, tidy
from cltool.data.own.erased import ErasedDomains
from cltool.data.own.frame import DataSource
from cltool.data.own.new_data import reader_for
from cltool.data.own.paths import stem
from cltool.data.own.unseen_rows import AlreadyLearned, GrowingExport, Past
from cltool.data.own.updates import Arrival
from cltool.data.reader import Stream, open_stream
from cltool.data.settings import Dialect
from cltool.data.sites import site_of
from cltool.data.stream_data import Placement
from cltool.data.writer import save_stream, stream_in_memory
from cltool.errors import InputError
from cltool.evaluation.aims import Aim
from cltool.evaluation.gates import Gate, Limits
from cltool.evaluation.results import Results
from cltool.evaluation.targets import target_of
from cltool.files import IN_MEMORY, cache_home, drafts, is_pipe
from cltool.learners.base import BaseLearner, Learner
from cltool.learners.registry import REMNANT, require_effect, require_remembered, require_suited
from cltool.progress import progress_bar
from cltool.runs import erasing
from cltool.runs.eval_data import EvalData
from cltool.runs.history import event_of, events_of
from cltool.runs.loaded_run import LoadedRun, learner_for
from cltool.runs.rescoring import rescored
from cltool.runs.results import RunScores, save_results
from cltool.runs.states import state_of
from cltool.runs.versions import rebuilt, version_of
from cltool.schema import dotted
from cltool.storage.contents import RunContents
from cltool.storage.run import Run
from cltool.storage.version import Version

log = logging.getLogger(__name__)

FIXED_SETTINGS = (
    "stream.",
    "model.",
    "memory.policy",
    "method.lift",
    "train.statistic",
    "train.class_weights",
    "train.keep_rows",
)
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
    loaded = LoadedRun.open(run, device, to_learn=True, changes=_changes(run, terms.settings, device))
    _require_updatable(loaded)
    place = _place_to_take(loaded, data, terms) if may_refill or terms.replace else None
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
    past = _past(run, state, name, terms, is_replacing=place is not None)
    try:
        with _new_rows(run, state, data, name, terms, past, is_replacing=place is not None) as (
            stream,
            placements,
        ):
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


def _changes(run: Run, given: Mapping[str, Any], device: str) -> dict[str, Any]:
    """The values of --set, once it is clear that the stored state still fits under them."""
    if not (given := dotted(given)):
        return {}
    info = run.info.changed(settings=run.info.settings | run.head.snapshot.settings)
    given = (dict.fromkeys(BUDGETS) if BUDGETS & given.keys() else {}) | given
    settings = info.changed(settings=info.settings | given).read_settings()
    require_effect(find_method(info.method), [key for key in given if given[key] is not None])
    values, old = settings.as_dotted(), info.read_settings().as_dotted()

    def form(learner: BaseLearner) -> object:
        """The shapes of an untrained model's arrays, or None for a learner that starts without a model."""
        if not isinstance(learner, Learner) or not learner.predictor():
            return None
        return {key: array.shape for part in learner.state().values() for key, array in part.items()}

    for key in (key for key in given if key not in values or values[key] != old[key]):
        alone = info.changed(
            settings=info.settings | {name: given[name] for name in (BUDGETS if key in BUDGETS else [key])}
        )
        is_fixed = key.startswith(FIXED_SETTINGS) and not (
            key == "train.class_weights" and form(learner_for(info, device)) is None
        )
        if is_fixed or form(learner_for(alone, device)) != form(learner_for(info, device)):
            raise InputError(
                f"{key} cannot change in a run that has begun, since what it has learned depends on it."
            )
    Aim.require_fit(settings.train.aim, run.manifest)
    return {key: values[key] for key in given}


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


def _place_to_take(loaded: LoadedRun, data: DataSource, terms: Terms) -> int | None:
    """Find the domain that the data replaces: by request, or because it has a forgotten one's name."""
    summaries = loaded.state.summaries
    places = {own.name: n for n, own in enumerate(summaries) if terms.replace or own.is_forgotten}
    if not places:
        return None
    names = list(places)
    name = tidy(terms.name or "") or _name_among(names, loaded.manifest, data, terms)
    if terms.replace:
        name = names[position_of("domain to replace (see --name)", name, names)]
    return places.get(name)


def _name_among(names: list[str], manifest: Manifest, data: DataSource, terms: Terms) -> str:
    """Return the name of data that has no --name: its one period or site, or else its file's.

    The file's also serves if only that is among `names`, as it is for a domain whose data lacked the column.
    """
    own = reader_for(manifest, data).own_names(data, manifest, terms.dialect)
    if len(own) != 1:
        return stem(data)
    by_rows, by_file = positions([*own, stem(data)], names)
    if by_rows < 0 and by_file >= 0:
        return stem(data)
    of_site = [
        each.name for each in manifest.domains if loose(site_of(manifest, each) or "") == loose(own[0])
    ]
    if terms.replace and len(of_site) > 1:
        raise InputError(f"The site '{own[0]}' has the domains {some(of_site)}. Choose one with --name.")
    return names[by_rows] if by_rows >= 0 else own[0]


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
        contents = {domain.content for domain in stream.manifest.domains if domain.content}
        if not is_forced and (
            same := [own.info.name for own in past.domains if own.info.content in contents]
        ):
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
