"""Erasing a domain, or every real sample, from a run. It is done in memory, and saved in one step."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from cltool.arrays import MODEL, Arrays
from cltool.continual import unlearning
from cltool.continual.state import AnyState, IncrementalState, SummarisedState
from cltool.data.alignment import without_rare
from cltool.data.manifest import Inputs, Manifest
from cltool.data.own.erased import Erasure
from cltool.data.own.known_rows import RowFilter
from cltool.errors import InputError
from cltool.learners.synthetic_rows import make_synthetic_rows
from cltool.runs.history import events_of
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.results import save_results
from cltool.runs.states import state_of
from cltool.runs.stored_summary import StoredSummary
from cltool.runs.versions import rebuilt
from cltool.seeds import derive_seed
from cltool.storage.contents import RunContents
from cltool.storage.layout import OF_A_DOMAIN, SYNTHETIC, TEST, UNDONE, domain_part
from cltool.storage.records import Event, now
from cltool.storage.run import Run
from cltool.storage.version import Version

REPLACED_AT = "(replaced at"
"""This marks the name of a domain that a network has learned anew as a later one."""

Forgetter = Callable[[], None]
"""It erases one domain's samples from the training state that the learner has loaded."""


def forget_domain(loaded: LoadedRun, number: int) -> list[str]:
    """Erase a domain for good, and return what has become of the runs that were set aside."""
    erasure = erasure_of(loaded, number)
    erased = without_domain(loaded, number)
    return save_erased(loaded, erased, erasure.name, _with_erasure(loaded.run, erasure))


def erasure_of(loaded: LoadedRun, number: int) -> Erasure:
    """Return what will tell a domain's rows in later data. A damaged domain can be forgotten too."""
    summary = loaded.state.summaries[number]
    assert isinstance(summary, StoredSummary)
    summary.ignore_damage()
    if summary.is_forgotten:
        earlier = (each for each in loaded.run.history.erased if each.name == summary.name)
        return next(earlier, Erasure(name=summary.name))
    others = [own.info for own in loaded.state.remembered if own is not summary]
    hashes = summary.row_hashes or RowFilter.from_hashes(np.empty(0, np.int64))
    return Erasure.of(loaded.manifest, summary.info, others, hashes.checksum, hashes.columns)


def erasures_of(run: RunContents) -> list[Erasure]:
    """Return a run's erasures. Up to 0.4.0 a run noted only which of its domains were forgotten."""
    forgotten = {run.manifest.names[number] for number in run.head.snapshot.forgotten}
    unnoted = forgotten.difference(erasure.name for erasure in run.history.erased)
    return [*run.history.erased, *(Erasure(name=name) for name in sorted(unnoted) if REPLACED_AT not in name)]


def _with_erasure(run: RunContents, erasure: Erasure) -> list[Erasure]:
    erasures = run.history.erased
    return erasures if erasure in erasures or not run.manifest.origin else [*erasures, erasure]


def without_domain(loaded: LoadedRun, number: int) -> RunContents:
    """Return the run with a domain erased. A model that cannot be refitted keeps its weights."""
    run = loaded.run
    state = loaded.state
    if isinstance(state, SummarisedState):
        return rebuilt(run, unlearning.forget(state, number), loaded.changes)
    own_parts = {domain_part(kind, number) for kind in OF_A_DOMAIN}
    scrubbed = _without_own_categories(loaded, number)
    forget = _forgetter(run, state, number)
    versions = []
    for version in run.versions:
        parts = {name: version[name] for name in version if name not in own_parts}
        snapshot = version.snapshot
        snapshot = snapshot.changed(manifest=snapshot.manifest and scrubbed(snapshot.manifest))
        if version.record.learned > number:
            parts |= _arrays_after(loaded, version, [forget])
            snapshot = snapshot.changed(forgotten=sorted({*snapshot.forgotten, number}))
        versions.append(version.changed(parts, snapshot))
    return run.drafted(versions, run.info.changed(manifest=scrubbed(run.info.manifest)))


def with_room_for(loaded: LoadedRun, number: int) -> tuple[RunContents, AnyState]:
    """Return the run and its state with a domain erased, so that new data can take that domain's name."""
    state = loaded.state
    if isinstance(state, SummarisedState):
        is_newest = 0 < number == state.learned - 1
        state = (
            unlearning.refitted([state], state.summaries[:-1])
            if is_newest
            else unlearning.forget(state, number)
        )
        return rebuilt(loaded.run, state, loaded.changes), state
    run = without_domain(loaded, number)
    domains = list(run.manifest.domains)
    name = f"{domains[number].name} {REPLACED_AT} {state.learned + 1})"
    domains[number] = domains[number].model_copy(update={"name": name, "content": ""})
    snapshot = run.head.snapshot.changed(manifest=run.manifest.model_copy(update={"domains": domains}))
    run = run.drafted([*run.versions[:-1], run.head.changed(snapshot=snapshot)])
    return run, state_of(run, run.head, state.learner, to_learn=True)


def _without_samples(loaded: LoadedRun) -> list[Version]:
    """Return the versions with no real sample, now or later. Test rows become synthetic ones."""
    state = loaded.state
    forgetters = []
    if isinstance(state, IncrementalState) and state.learner.stored_samples():
        forgetters = [_forgetter(loaded.run, state, number) for number in range(state.learned)]
    changes = {"train.keep_test": 0} | ({"memory.size": 0} if forgetters else {})
    versions = []
    for version in loaded.run.versions:
        parts = {name: version[name] for name in version if not name.startswith(f"{TEST}-")}
        parts |= _arrays_after(loaded, version, forgetters[: version.record.learned])
        for number in range(version.record.learned_before, version.record.learned):
            parts |= _synthetic_rows_for_test_rows(state, number)
        snapshot = version.snapshot.changed(settings=version.snapshot.settings | changes)
        versions.append(version.changed(parts, snapshot))
    return versions


def _synthetic_rows_for_test_rows(state: AnyState, number: int) -> dict[str, Arrays]:
    summary = state.summaries[number]
    if not state.can_synthesise or summary.synthetic_rows or not (test := summary.test):
        return {}
    seed = derive_seed(state.learner.setup.seed, "stand-ins", summary.name)
    synthetic = make_synthetic_rows(test.batch.x, test.batch.y, test.inputs, test.classes, seed)
    return {domain_part(SYNTHETIC, number): synthetic.to_arrays()} if synthetic else {}


def erase_all_samples(loaded: LoadedRun) -> list[str]:
    """Erase every real sample, also in runs that were set aside. Returns what could not be done."""
    run = loaded.run
    notes = []
    for replaced in run.replaced_runs():
        try:
            with replaced.writing():
                notes += erase_all_samples(LoadedRun.open(replaced, to_learn=True))
        except InputError as error:
            notes.append(f"{replaced.path} cannot be opened, and may still hold samples. {error}")
    event = Event(event="forgot", domain="(all real samples)", time=now(), version=loaded.learned)
    run.replace_all(run.drafted(_without_samples(loaded), events=[*events_of(run), event]))
    save_results(run)
    return notes


def set_aside_names(run: Run) -> set[str]:
    """Of the domains in what rollbacks and `train --force` have set aside."""
    names = {event.domain for event in run.history.events if run.store.names(UNDONE)}
    for replaced in run.replaced_runs():
        with suppress(InputError):
            names |= set(replaced.manifest.names)
    return names


def erase_set_aside(loaded: LoadedRun, name: str) -> list[str]:
    """Erase a domain that the current model has not learned. Returns, in words, what else was deleted."""
    run = loaded.run
    state = loaded.state
    erasures = _with_erasure(run, Erasure(name=name))
    if isinstance(state, SummarisedState) and run.was_rolled_back and name in run.info.manifest.names:
        # A run lists the categories of its whole stream, and so also those of a domain that was rolled back.
        remaining = unlearning.refitted([state], state.summaries)
        return save_erased(loaded, rebuilt(run, remaining, loaded.changes), name, erasures)
    notes = erase_from_replaced(run, name, state.forgets_exactly)
    run.save_history(erased=erasures)
    run.store.delete(UNDONE)
    return notes


def save_erased(loaded: LoadedRun, erased: RunContents, name: str, erasures: list[Erasure]) -> list[str]:
    """Replace the run by its `erased` form. Returns what has become of the runs that were set aside.

    Its updates will leave out the rows of the `erasures`.
    """
    run = loaded.run
    is_exact = loaded.state.forgets_exactly
    notes = erase_from_replaced(run, name, is_exact)
    events = events_of(run)
    if is_exact:  # a past score depends on every domain that its model had learned
        events = list(map(_without_scores, events))
    events.append(Event(event="forgot", domain=name, time=now(), version=erased.head.record.learned))
    run.replace_all(
        erased.drafted(erased.versions, events=events, erased=erasures), loaded.state.rollback_depth
    )
    save_results(run)
    return notes


def erase_from_replaced(run: Run, name: str, is_exact: bool) -> list[str]:
    """One that has learned the domain and cannot erase it as well as `run` can is deleted."""
    notes = []
    for replaced in run.replaced_runs():
        try:
            with replaced.writing():
                if name not in replaced.manifest.names and not replaced.store.names(UNDONE):
                    continue
                loaded = LoadedRun.open(replaced, to_learn=True)
                if name not in (names := loaded.manifest.names[: loaded.learned]):
                    replaced.store.delete(UNDONE)
                    continue
                if loaded.state.forgets_exactly or not is_exact:
                    forget_domain(loaded, names.index(name))
                    continue
        except InputError as error:
            if not is_exact:
                notes.append(f"{replaced.path} cannot be opened, and may still hold its samples. {error}")
                continue
        run.store.delete(replaced.path.name)
        notes.append(f"{replaced.path} could not be rid of it, and has been deleted.")
    return notes


def _forgetter(run: Run, state: IncrementalState, number: int) -> Forgetter:
    """If the versions around the domain have lost their training state, it erases other samples too."""
    run.head.require_whole()
    whole = [version for version in run.versions if version.is_whole]
    earlier = [version for version in whole if version.record.learned <= number]
    return state.learner.forgetter(number, earlier[-1] if earlier else {}, whole[len(earlier)])


def _arrays_after(loaded: LoadedRun, version: Version, forgetters: Sequence[Forgetter]) -> dict[str, Arrays]:
    if not forgetters or not version.is_whole or MODEL not in version:
        return {}
    state = state_of(loaded.run, version, loaded.learner, to_learn=True)
    for forget in forgetters:
        forget()
    return dict(state.arrays())


def _without_own_categories(loaded: LoadedRun, number: int) -> Callable[[Manifest], Manifest]:
    """Blank the names that no other domain is known to have. A network's codes must keep their places."""
    run = loaded.run

    def seen(number: int) -> set[tuple[str, str]]:
        summary = loaded.state.summaries[number]
        if summary.synthetic_rows:
            return _categories(summary.synthetic_rows.inputs)
        test = summary.test
        return _categories(without_rare(test.inputs, test.batch.x, fewest=1)) if test else set()

    holder = run.version_with(number)
    before = run.manifest_at(run.versions[run.versions.index(holder) - 1]).inputs
    own = seen(number) | (_categories(run.manifest_at(holder).inputs) - _categories(before))
    own = own.difference(*(seen(other) for other in range(loaded.learned) if other != number))

    def scrubbed(manifest: Manifest) -> Manifest:
        columns = [
            column.model_copy(update={"categories": list(_blanked(column.name, column.categories, own))})
            if column.categories
            else column
            for column in manifest.inputs.columns or ()
        ]
        return manifest.model_copy(
            update={"inputs": manifest.inputs.model_copy(update={"columns": columns or None})}
        )

    return scrubbed


def _categories(inputs: Inputs) -> set[tuple[str, str]]:
    return {(column.name, name) for column in inputs.columns or () for name in column.categories or ()}


def _blanked(column: str, names: Sequence[str], erased: set[tuple[str, str]]) -> Iterable[str]:
    return (f"(erased {code})" if (column, name) in erased else name for code, name in enumerate(names))


def _without_scores(event: Event) -> Event:
    gates = list(map(_without_figures, event.gates))
    return Event(event=event.event, domain=event.domain, time=event.time, version=event.version, gates=gates)


def _without_figures(gate: dict[str, Any]) -> dict[str, Any]:
    limit = 0 if gate["name"].startswith("default.") else gate["limit"]
    return gate | dict.fromkeys(["value", "lower", "upper"]) | {"limit": limit, "reason": "erased"}
