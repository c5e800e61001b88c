"""Erase domains from a run, for `cltool forget`. The new run is built in memory and saved atomically."""

from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from typing import Any

from cltool.arrays import MODEL, Arrays
from cltool.continual import unlearning
from cltool.continual.cleaning import CategoryNames
from cltool.continual.state import AnyState, IncrementalState
from cltool.continual.summarised_state import SummarisedState
from cltool.data.alignment import without_rare
from cltool.data.manifest import Inputs, Manifest
from cltool.data.own.erased import Erasure
from cltool.data.sites import are_cut_alike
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
"""When a network relearns a domain from new data, this text is added to the name of the old, erased
domain."""

Forgetter = Callable[[], None]
"""A function of this type erases one domain's samples from the training state that the learner has loaded."""


def forget_domains(loaded: LoadedRun, numbers: Sequence[int]) -> tuple[list[Erasure], list[str]]:
    """Permanently erase the domains with these indices from a run, and save the run.

    Returns a record for each domain by which later updates recognise its rows, and notes for the user on any
    backups of the run that were deleted or could not be opened.
    """
    erasures = [_erasure_of(loaded, number, numbers) for number in numbers]
    erased = without_domains(loaded, numbers)
    names = [erasure.name for erasure in erasures]
    return erasures, save_erased(loaded, erased, names, _with_erasures(loaded.run, erasures))


def _erasure_of(loaded: LoadedRun, number: int, together: Container[int]) -> Erasure:
    """Return the record by which later updates recognise an erased domain's rows.

    `together` holds the indices of all domains that are being erased at the same time.
    """
    summaries = loaded.state.summaries
    summary = summaries[number]
    assert isinstance(summary, StoredSummary)
    summary.ignore_damage()
    if summary.is_forgotten:
        earlier = (each for each in loaded.run.history.erased if each.name == summary.name)
        return next(earlier, Erasure(name=summary.name))
    others = [other.info for n, other in enumerate(summaries) if not other.is_forgotten and n not in together]
    return Erasure.of(loaded.manifest, summary.info, others, summary.fingerprints)


def erasures_of(run: RunContents) -> list[Erasure]:
    """Return a record for each domain that has been erased from a run.

    Up to release 0.4.0 a run stored only which domains were erased, so the records of those hold just a name.
    """
    forgotten = {run.manifest.names[number] for number in run.head.snapshot.forgotten}
    unrecorded = forgotten.difference(erasure.name for erasure in run.history.erased)
    return [
        *run.history.erased,
        *(Erasure(name=name) for name in sorted(unrecorded) if REPLACED_AT not in name),
    ]


def _with_erasures(run: RunContents, new: Sequence[Erasure]) -> list[Erasure]:
    """Return the run's records of erased domains plus the `new` ones. A run on a benchmark gains none."""
    erasures = run.history.erased
    return [*erasures, *(erasure for erasure in new if erasure not in erasures and run.manifest.origin)]


def without_domains(loaded: LoadedRun, numbers: Sequence[int]) -> RunContents:
    """Return an unsaved copy of the run with the given domains erased.

    A model that can be refitted, as that of blend can, is refitted without them. A network keeps its weights.
    It loses the rows that are stored of those domains, and the category names that no other domain has.
    """
    run = loaded.run
    state = loaded.state
    if isinstance(state, SummarisedState):
        return rebuilt(run, unlearning.forget(state, *numbers), loaded.changes)
    domain_parts = {domain_part(kind, number) for kind in OF_A_DOMAIN for number in numbers}
    scrubbed = blanking(_exclusive_categories(loaded, numbers))
    forgetters = {number: forgetter_of(run, state, number) for number in numbers}
    versions = []
    for version in run.versions:
        learned = [number for number in numbers if number < version.record.learned]
        parts = {name: version[name] for name in version if name not in domain_parts}
        parts |= arrays_after(loaded, version, [forgetters[number] for number in learned])
        snapshot = version.snapshot.changed(
            manifest=version.snapshot.manifest and scrubbed(version.snapshot.manifest),
            forgotten=sorted({*version.snapshot.forgotten, *learned}),
        )
        versions.append(version.changed(parts, snapshot))
    return run.drafted(versions, run.info.changed(manifest=scrubbed(run.info.manifest)))


def with_room_for(loaded: LoadedRun, number: int) -> tuple[RunContents, AnyState]:
    """Return an unsaved run and its state with one domain erased, so that new data can take its name."""
    state = loaded.state
    if isinstance(state, SummarisedState):
        is_newest = 0 < number == state.learned - 1
        if is_newest:
            state = unlearning.refitted([state], state.summaries[:-1])
        else:
            state = unlearning.forget(state, number)
        return rebuilt(loaded.run, state, loaded.changes), state
    run = without_domains(loaded, [number])
    domains = list(run.manifest.domains)
    name = f"{domains[number].name} {REPLACED_AT} {state.learned + 1})"
    domains[number] = domains[number].model_copy(update={"name": name, "content": ""})
    snapshot = run.head.snapshot.changed(manifest=run.manifest.model_copy(update={"domains": domains}))
    run = run.drafted([*run.versions[:-1], run.head.changed(snapshot=snapshot)])
    return run, state_of(run, run.head, state.learner, to_learn=True)


def set_aside_names(run: Run) -> set[str]:
    """Return the names of the domains that may be in the backups left by rollbacks and `train --force`."""
    names = {event.domain for event in run.history.events if run.store.names(UNDONE)}
    for replaced in run.replaced_runs():
        with suppress(InputError):
            names |= set(replaced.manifest.names)
    return names


def erase_set_aside(loaded: LoadedRun, name: str) -> list[str]:
    """Erase a domain that the current model has not learned, but that the run's backups may still hold.

    Returns notes for the user on any backups that were deleted or could not be opened.
    """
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
    """Save `erased`, a copy of the run without the domains in `names`, in place of the run.

    The domains are also erased from the run's backups, and later updates will skip the rows that match the
    `erasures`. Returns notes for the user on any backups that were deleted or could not be opened.
    """
    run = loaded.run
    is_exact = loaded.state.forgets_exactly
    notes = [note for name in names for note in erase_from_replaced(run, name, is_exact)]
    events = events_of(run)
    if is_exact:  # A past score depends on every domain that its model had learned, so it is erased too.
        events = list(map(without_scores, events))
    events += [Event(event="forgot", domain=name, time=now(), version=erased.head.number) for name in names]
    run.replace_all(
        erased.drafted(erased.versions, events=events, erased=erasures), loaded.state.rollback_depth
    )
    save_results(run)
    return notes


def erase_from_replaced(run: Run, name: str, is_exact: bool) -> list[str]:
    """Erase a domain from the backups that `train --force` has left in a run, and return notes for the user.

    If the run itself unlearns exactly (`is_exact`), any backup that cannot do the same is deleted. So is a
    backup whose data was cut differently, since any of its domains may hold the rows.
    """
    notes = []
    for replaced in run.replaced_runs():
        try:
            if _erased_from_backup(replaced, run.manifest, name, is_exact):
                continue
        except InputError as error:
            if not is_exact:
                notes.append(f"{replaced.path} cannot be opened, and may still hold its samples. {error}")
                continue
        run.store.delete(replaced.path.name)
        notes.append(f"{replaced.path} could not be rid of it, and has been deleted.")
    return notes


def _erased_from_backup(backup: Run, manifest: Manifest, name: str, is_exact: bool) -> bool:
    """Erase a domain from the backup of the run with this `manifest`, or return False if it cannot be."""
    with backup.writing():
        if name in manifest.names and not are_cut_alike(backup.manifest, manifest):
            return False
        if name not in backup.manifest.names and not backup.store.names(UNDONE):
            return True
        loaded = LoadedRun.open(backup, to_learn=True)
        names = loaded.manifest.names[: loaded.learned]
        if name not in names:
            backup.store.delete(UNDONE)
            return True
        if is_exact and not loaded.state.forgets_exactly:
            return False
        forget_domains(loaded, [names.index(name)])
        return True


def forgetter_of(run: Run, state: IncrementalState, number: int) -> Forgetter:
    """Return a function that erases one domain's stored samples from a network's training state.

    If the versions just before and after that domain have lost their training state, the function also erases
    samples of neighbouring domains.
    """
    run.head.require_resumable()
    resumable = [version for version in run.versions if version.is_resumable]
    earlier = [version for version in resumable if version.record.learned <= number]
    return state.learner.forgetter(number, earlier[-1] if earlier else {}, resumable[len(earlier)])


def arrays_after(loaded: LoadedRun, version: Version, forgetters: Sequence[Forgetter]) -> dict[str, Arrays]:
    """Load a version, apply the sample-erasing functions `forgetters`, and return its new arrays.

    The result is empty if there is nothing to erase, or if the version no longer has its training state.
    """
    if not forgetters or not version.is_resumable or MODEL not in version:
        return {}
    state = state_of(loaded.run, version, loaded.learner, to_learn=True)
    for forget in forgetters:
        forget()
    return dict(state.arrays())


def _exclusive_categories(loaded: LoadedRun, numbers: Sequence[int]) -> CategoryNames:
    """Return the (column, category) pairs that occur in these domains and are not known from any other."""
    run = loaded.run

    def seen(number: int) -> CategoryNames:
        summary = loaded.state.summaries[number]
        if summary.synthetic_rows:
            return _categories(summary.synthetic_rows.inputs)
        test = summary.test
        return _categories(without_rare(test.inputs, test.batch.x, fewest=1)) if test else set()

    names: CategoryNames = set()
    for number in numbers:
        holder = run.version_with(number)
        before = run.manifest_at(run.versions[run.versions.index(holder) - 1]).inputs
        names |= seen(number) | (_categories(run.manifest_at(holder).inputs) - _categories(before))
    return names.difference(*(seen(other) for other in range(loaded.learned) if other not in numbers))


def blanking(names: CategoryNames) -> Callable[[Manifest], Manifest]:
    """Return a function that replaces the given category names in a manifest by "(erased N)".

    The names are not removed, because a network's category indices must not shift.
    """

    def scrubbed(manifest: Manifest) -> Manifest:
        columns = [
            column.model_copy(update={"categories": list(_blanked(column.name, column.categories, names))})
            if column.categories
            else column
            for column in manifest.inputs.columns or ()
        ]
        inputs = manifest.inputs.model_copy(update={"columns": columns or None})
        return manifest.model_copy(update={"inputs": inputs})

    return scrubbed


def _categories(inputs: Inputs) -> CategoryNames:
    """Return the (column, category) pair of every category in a table's inputs."""
    return {(column.name, name) for column in inputs.columns or () for name in column.categories or ()}


def _blanked(column: str, names: Sequence[str], erased: CategoryNames) -> Iterable[str]:
    return (f"(erased {code})" if (column, name) in erased else name for code, name in enumerate(names))


def without_scores(event: Event) -> Event:
    """Return a copy of a history event without its scores and without the values that its gates measured."""
    gates = list(map(_without_values, event.gates))
    return Event(event=event.event, domain=event.domain, time=event.time, version=event.version, gates=gates)


def _without_values(gate: dict[str, Any]) -> dict[str, Any]:
    """Return a quality gate's stored result without any number that was derived from the data."""
    limit = 0 if gate["name"].startswith("default.") else gate["limit"]
    return gate | dict.fromkeys(["value", "lower", "upper"]) | {"limit": limit, "reason": "erased"}
