"""Adding new data to a finished run, behind gates, when the earlier domains' data may be gone."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from cltool.config.presets import BUDGETS
from cltool.config.registry import find_method
from cltool.data import limits
from cltool.data.names import position_of, some, tidy
from cltool.data.own.frame import DataSource
from cltool.data.own.known_rows import KnownRows
from cltool.data.own.new_data import reader_for
from cltool.data.own.paths import stem
from cltool.data.own.updates import AlreadyLearned
from cltool.data.reader import Stream, open_stream
from cltool.data.settings import Dialect
from cltool.data.writer import save_stream, stream_in_memory
from cltool.errors import InputError
from cltool.evaluation.aims import Aim
from cltool.evaluation.gates import Gate, Limits
from cltool.evaluation.results import Results
from cltool.evaluation.targets import target_of
from cltool.files import IN_MEMORY, cache_home, drafts
from cltool.learners.base import Learner
from cltool.learners.registry import require_effect, require_remembered, require_suited
from cltool.progress import progress_bar
from cltool.runs import erasing, rebuilding
from cltool.runs.features import LearnableStream
from cltool.runs.learning import add_domain, domain_of
from cltool.runs.loaded_run import LoadedRun, learner_for
from cltool.runs.records import Event, now
from cltool.runs.rescoring import rescored
from cltool.runs.results import Summary, save_results
from cltool.runs.run import Run
from cltool.runs.version import forgotten_in
from cltool.schema import dotted

log = logging.getLogger(__name__)

FIXED_SETTINGS = (
    "stream.",
    "model.",
    "memory.policy",
    "method.lift",
    "train.statistic",
    "train.class_weights",
)


@dataclass(frozen=True)
class Update(Results):
    """The results with the new data, also where a missed gate kept it out of the run."""

    domain: str
    """The last of them, where the data makes several."""
    new_domains: list[str]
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
    always_learns: bool = False
    """As scikit-learn asks: no gate holds, and rows that the run knows are learned again."""


def update_run(run: Run, data: DataSource, terms: Terms, device: str) -> Update:
    """All the domains that `data` makes are saved, or none."""
    loaded = LoadedRun.open(run, device, to_learn=True, changes=_changes(run, terms.settings, device))
    _require_updatable(loaded)
    events, place = run.events(), _place_to_take(loaded, data, terms)
    name, classes = tidy(terms.name or "") or None, loaded.manifest.classes
    if place is not None:
        name = loaded.manifest.names[place]
        erasing.make_room(loaded, place)
    try:
        with _new_domains(loaded, data, name, terms, is_replacing=place is not None) as stream:
            gates = _learn(loaded, stream, terms)
    except AlreadyLearned as learned:
        return _unchanged(Run(run.store), learned, terms, device)
    names = stream.manifest.names[: stream.manifest.names.index(loaded.manifest.names[-1]) + 1]
    new_classes = [name for name in loaded.manifest.classes if name not in classes]
    update = Update(
        **vars(replace(Summary(run).results, gates=gates)),
        domain=names[-1],
        new_domains=names,
        new_classes=new_classes,
        saved=False,
    )
    if terms.dry_run:
        return update
    if not update.passed:
        stored, checked = Run(run.store), list(map(asdict, gates))
        stored.note(
            Event(
                event="rejected",
                domain=names[-1],
                time=now(),
                gates=checked,
                version=stored.head.record.learned,
                acc=update.acc,
                mae=update.mae,
            )
        )
        return update
    if place is None:
        run.save(loaded.rollback_depth)
    else:
        if loaded.abilities.rebuilds and place < loaded.learned - 1:
            rebuilding.move_last(loaded, place)
        erasing.save_erased(loaded, events, str(name))
    return replace(update, **vars(replace(save_results(run), gates=gates)), saved=True)


def _changes(run: Run, given: Mapping[str, Any], device: str) -> dict[str, Any]:
    """The values of --set, once it is clear that the stored state still fits under them."""
    if not (given := dotted(given)):
        return {}
    info = run.info.changed(settings=run.info.settings | run.head.snapshot.settings)
    given = (dict.fromkeys(BUDGETS) if BUDGETS & given.keys() else {}) | given
    settings = info.changed(settings=info.settings | given).read_settings()
    require_effect(find_method(info.method), [key for key in given if given[key] is not None])
    values, old = settings.as_dotted(), info.read_settings().as_dotted()

    def form(learner: Learner) -> object:
        return learner.predictor() and {
            key: array.shape for part in learner.state().values() for key, array in part.items()
        }

    for key in (key for key in given if key not in values or values[key] != old[key]):
        alone = info.changed(
            settings=info.settings | {name: given[name] for name in (BUDGETS if key in BUDGETS else [key])}
        )
        is_fixed = key.startswith(FIXED_SETTINGS) and not (
            key == "train.class_weights" and not learner_for(info, device).predictor()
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
    if loaded.abilities.pools_domains:
        raise InputError(
            f"{run.info.method} needs all domains at once. Prepare them together and train again."
        )
    if run.unlearned:
        raise InputError(
            f"{run.path} has learned {loaded.learned} of its {len(manifest.to_learn)} domains.\n"
            "Repeat its train command first."
        )


def _place_to_take(loaded: LoadedRun, data: DataSource, terms: Terms) -> int | None:
    """The domain that the data replaces: by request, or because it has the name of one that was forgotten."""
    names, name = loaded.manifest.names[: loaded.learned], tidy(terms.name or "") or stem(data)
    if terms.replace:
        return position_of("domain to replace (see --name)", name, names)
    return (
        names.index(name) if name in names and names.index(name) in forgotten_in(loaded.run.records) else None
    )


@contextmanager
def _new_domains(
    loaded: LoadedRun, data: DataSource, name: str | None, terms: Terms, is_replacing: bool
) -> Iterator[Stream]:
    """A table stays in memory. Images may not fit there, and wait in a private folder."""
    old = loaded.manifest.model_copy(update={"domains": loaded.manifest.domains[: loaded.learned]})
    known = KnownRows() if terms.always_learns else loaded.known_rows()
    changes_columns = loaded.abilities.changes_columns and bool(old.inputs.columns)  # not for texts alone
    is_forced = is_replacing or terms.always_learns
    with ExitStack() as stack:
        with reader_for(old, data).read_domains(
            data, old, name, terms.dialect, known, changes_columns, is_forced
        ) as new:
            if old.inputs.kind == "image":
                path = (
                    stack.enter_context(
                        drafts(
                            cache_home() if loaded.run.path == IN_MEMORY or terms.dry_run else loaded.run.path
                        )
                    )
                    / "domains.h5"
                )
                save_stream(path, new, {})
                stream = stack.enter_context(open_stream(path))
            else:
                stream = stack.enter_context(stream_in_memory(new))
        if same := [
            domain.name
            for domain in old.domains
            if not is_forced and domain.content in {new.content for new in stream.manifest.domains}
        ]:
            raise AlreadyLearned(f"{loaded.run.path} has learned this very data already, as '{same[0]}'.")
        limits.require_at_most(
            limits.DOMAINS, loaded.learned + len(stream.manifest.domains), "domains", "Start a new run."
        )
        yield stream


def _learn(loaded: LoadedRun, stream: Stream, terms: Terms) -> list[Gate]:
    """Each domain in turn, up to the first that misses a gate. Returns the gates of the last one tried."""
    run, entry, gates = loaded.run, find_method(loaded.run.info.method), []
    require_suited(entry, loaded.settings, stream.manifest)
    require_remembered(entry, stream.manifest.domains)
    terms.limits.require_fit(target_of(stream.manifest))
    if new_classes := stream.manifest.classes[len(loaded.manifest.classes) :]:
        log.warning("New classes: %s.", some(new_classes))
    data = LearnableStream(stream, loaded.learner.featurizer, is_cached=False)
    positions = range(len(stream.manifest.domains))
    with progress_bar(
        "Training", sum(loaded.learner.work(domain_of(loaded, data, [n])) for n in positions)
    ) as advance:
        for position in positions:
            by_default = add_domain(loaded, data, [position], advance, is_update=True)
            summary = Summary(run)
            gates = [
                *terms.limits.check(summary.current),
                *summary.aim,
                *(by_default if terms.default_gates else []),
            ]
            gates = [] if terms.always_learns else gates
            if not all(gate.passed for gate in gates):
                break
            run.versions[-1] = run.head.changed(gates=list(map(asdict, gates)))
    if data.features:
        data.features.featurizer.warn_if_truncated()
    Summary(run).warn()
    return gates


def _unchanged(run: Run, learned: AlreadyLearned, terms: Terms, device: str) -> Update:
    """A pipeline that repeats its last update gets the same verdict."""
    if terms.settings:
        raise InputError(f"{learned}\n--set takes effect with new data, so nothing has changed.")
    log.warning("%s", learned)
    summary = Summary(run)
    if terms.limits and not summary.snapshot.scores:
        summary = rescored(LoadedRun.open(run, device))
    if not terms.dry_run:
        save_results(run)  # a kill may have come between a version and this
    terms.limits.require_fit(summary.target)
    passed = [Gate(**gate) for gate in run.head.record.gates if gate["name"].startswith(("default.", "aim."))]
    results = vars(replace(summary.results, gates=[*terms.limits.check(summary.current), *passed]))
    return Update(**results, domain=summary.current.newest, new_domains=[], new_classes=[], saved=False)
