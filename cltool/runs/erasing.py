"""Erasing a domain from a run. It is done in memory, and saved in one step."""

from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from typing import Any

from cltool.arrays import MODEL, Arrays
from cltool.continual import unlearning
from cltool.continual.cleaning import Names
from cltool.continual.state import AnyState, IncrementalState
from cltool.continual.summarised_state import SummarisedState
from cltool.data.alignment import without_rare
from cltool.data.manifest import Inputs, Manifest
from cltool.data.own.erased import Erasure
from cltool.errors import InputError
from cltool.runs.history import events_of
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.results import save_results
from cltool.runs.states import state_of
from cltool.runs.stored_summary import StoredSummary
from cltool.runs.versions import rebuilt
from cltool.storage.contents import RunContents
from cltool.storage.layout import OF_A_DOMAIN, UNDONE, domain_part
from cltool.storage.records import Event, now
from cltool.storage.run import Run
from cltool.storage.version import Version

REPLACED_AT = "(replaced at"
"""This marks the name of a domain that a network has learned anew as a later one."""

Forgetter = Callable[[], None]
"""It erases one domain's samples from the training state that the learner has loaded."""


def forget_domains(loaded: LoadedRun, numbers: Sequence[int]) -> tuple[list[Erasure], list[str]]:
    """Erase domains for good. Return what tells their rows, and what has become of the runs set aside."""
    erasures = [_erasure_of(loaded, number, numbers) for number in numbers]
    erased = without_domains(loaded, numbers)
    names = [erasure.name for erasure in erasures]
    return erasures, save_erased(loaded, erased, names, _with_erasures(loaded.run, erasures))


def _erasure_of(loaded: LoadedRun, number: int, together: Container[int]) -> Erasure:
    """Return what will tell a domain's rows in later data. A damaged domain can be forgotten too."""
    summaries = loaded.state.summaries
    summary = summaries[number]
    assert isinstance(summary, StoredSummary)
    summary.ignore_damage()
    if summary.is_forgotten:
        earlier = (each for each in loaded.run.history.erased if each.name == summary.name)
        return next(earlier, Erasure(name=summary.name))
    others = [own.info for n, own in enumerate(summaries) if not own.is_forgotten and n not in together]
    return Erasure.of(loaded.manifest, summary.info, others, summary.fingerprints)


def erasures_of(run: RunContents) -> list[Erasure]:
    """Return a run's erasures. Up to 0.4.0 a run noted only which of its domains were forgotten."""
    forgotten = {run.manifest.names[number] for number in run.head.snapshot.forgotten}
    unnoted = forgotten.difference(erasure.name for erasure in run.history.erased)
    return [*run.history.erased, *(Erasure(name=name) for name in sorted(unnoted) if REPLACED_AT not in name)]


def _with_erasures(run: RunContents, new: Sequence[Erasure]) -> list[Erasure]:
    erasures = run.history.erased
    return [*erasures, *(erasure for erasure in new if erasure not in erasures and run.manifest.origin)]


def without_domains(loaded: LoadedRun, numbers: Sequence[int]) -> RunContents:
    """Return the run with some domains erased. A model that cannot be refitted keeps its weights."""
    run = loaded.run
    state = loaded.state
    if isinstance(state, SummarisedState):
        return rebuilt(run, unlearning.forget(state, *numbers), loaded.changes)
    own_parts = {domain_part(kind, number) for kind in OF_A_DOMAIN for number in numbers}
    scrubbed = blanking(_own_categories(loaded, numbers))
    forgetters = {number: forgetter_of(run, state, number) for number in numbers}
    versions = []
    for version in run.versions:
        learned = [number for number in numbers if number < version.record.learned]
        parts = {name: version[name] for name in version if name not in own_parts}
        parts |= arrays_after(loaded, version, [forgetters[number] for number in learned])
        snapshot = version.snapshot.changed(
            manifest=version.snapshot.manifest and scrubbed(version.snapshot.manifest),
            forgotten=sorted({*version.snapshot.forgotten, *learned}),
        )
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
    run = without_domains(loaded, [number])
    domains = list(run.manifest.domains)
    name = f"{domains[number].name} {REPLACED_AT} {state.learned + 1})"
    domains[number] = domains[number].model_copy(update={"name": name, "content": ""})
    snapshot = run.head.snapshot.changed(manifest=run.manifest.model_copy(update={"domains": domains}))
    run = run.drafted([*run.versions[:-1], run.head.changed(snapshot=snapshot)])
    return run, state_of(run, run.head, state.learner, to_learn=True)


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
    erasures = _with_erasures(run, [Erasure(name=name)])
    if isinstance(state, SummarisedState) and run.was_rolled_back and name in run.info.manifest.names:
        # A run lists the categories of its whole stream, and so also those of a domain that was rolled back.
        remaining = unlearning.refitted([state], state.summaries)
        return save_erased(loaded, rebuilt(run, remaining, loaded.changes), [name], erasures)
    notes = erase_from_replaced(run, name, state.forgets_exactly)
    run.save_history(erased=erasures)
    run.store.delete(UNDONE)
    return notes


def save_erased(
    loaded: LoadedRun, erased: RunContents, names: Sequence[str], erasures: list[Erasure]
) -> list[str]:
    """Replace the run by its `erased` form. Returns what has become of the runs that were set aside.

    Its updates will leave out the rows of the `erasures`.
    """
    run = loaded.run
    is_exact = loaded.state.forgets_exactly
    notes = [note for name in names for note in erase_from_replaced(run, name, is_exact)]
    events = events_of(run)
    if is_exact:  # a past score depends on every domain that its model had learned
        events = list(map(without_scores, events))
    events += [Event(event="forgot", domain=name, time=now(), version=erased.head.number) for name in names]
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
                    forget_domains(loaded, [names.index(name)])
                    continue
        except InputError as error:
            if not is_exact:
                notes.append(f"{replaced.path} cannot be opened, and may still hold its samples. {error}")
                continue
        run.store.delete(replaced.path.name)
        notes.append(f"{replaced.path} could not be rid of it, and has been deleted.")
    return notes


def forgetter_of(run: Run, state: IncrementalState, number: int) -> Forgetter:
    """If the versions around the domain have lost their training state, it erases other samples too."""
    run.head.require_whole()
    whole = [version for version in run.versions if version.is_whole]
    earlier = [version for version in whole if version.record.learned <= number]
    return state.learner.forgetter(number, earlier[-1] if earlier else {}, whole[len(earlier)])


def arrays_after(loaded: LoadedRun, version: Version, forgetters: Sequence[Forgetter]) -> dict[str, Arrays]:
    if not forgetters or not version.is_whole or MODEL not in version:
        return {}
    state = state_of(loaded.run, version, loaded.learner, to_learn=True)
    for forget in forgetters:
        forget()
    return dict(state.arrays())


def _own_categories(loaded: LoadedRun, numbers: Sequence[int]) -> Names:
    """Return the names that these domains have, and no other is known to have."""
    run = loaded.run

    def seen(number: int) -> Names:
        summary = loaded.state.summaries[number]
        if summary.synthetic_rows:
            return _categories(summary.synthetic_rows.inputs)
        test = summary.test
        return _categories(without_rare(test.inputs, test.batch.x, fewest=1)) if test else set()

    own: Names = set()
    for number in numbers:
        holder = run.version_with(number)
        before = run.manifest_at(run.versions[run.versions.index(holder) - 1]).inputs
        own |= seen(number) | (_categories(run.manifest_at(holder).inputs) - _categories(before))
    return own.difference(*(seen(other) for other in range(loaded.learned) if other not in numbers))


def blanking(own: Names) -> Callable[[Manifest], Manifest]:
    """Return what blanks these names in a manifest. A network's codes must keep their places."""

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


def _categories(inputs: Inputs) -> Names:
    return {(column.name, name) for column in inputs.columns or () for name in column.categories or ()}


def _blanked(column: str, names: Sequence[str], erased: Names) -> Iterable[str]:
    return (f"(erased {code})" if (column, name) in erased else name for code, name in enumerate(names))


def without_scores(event: Event) -> Event:
    gates = list(map(_without_figures, event.gates))
    return Event(event=event.event, domain=event.domain, time=event.time, version=event.version, gates=gates)


def _without_figures(gate: dict[str, Any]) -> dict[str, Any]:
    limit = 0 if gate["name"].startswith("default.") else gate["limit"]
    return gate | dict.fromkeys(["value", "lower", "upper"]) | {"limit": limit, "reason": "erased"}
