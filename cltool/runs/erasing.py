"""Erasing a domain, or every real sample, from a run. It is done in memory, and saved in one step."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from cltool.data.alignment import without_rare
from cltool.data.manifest import Inputs, Manifest
from cltool.errors import InputError
from cltool.learners.base import MODEL, Arrays
from cltool.learners.stand_ins import make_stand_ins
from cltool.runs.eval_data import EvalData
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.rebuilding import Kept, rebuild
from cltool.runs.records import Event, now
from cltool.runs.results import save_results
from cltool.runs.run import UNDONE, Run
from cltool.runs.version import ROWS, STAND_INS, TEST, Version, domain_part
from cltool.seeds import derive_seed


def erase(loaded: LoadedRun, number: int) -> None:
    """Exactly, where the learner can rebuild its model. Otherwise the weights stay as they are."""
    if loaded.abilities.rebuilds:
        kept = Kept.all_of(loaded)
        kept[number] = kept[number].erased()
        rebuild(loaded, kept, loaded.rollback_depth)
        return
    run, own_parts = loaded.run, {domain_part(kind, number) for kind in (TEST, ROWS, STAND_INS)}
    scrubbed, holder = _without_own_categories(loaded, number), loaded.version_with(number)
    forget, versions = _forgetter(loaded, number), []
    for version in run.versions:
        parts = {name: version[name] for name in version if name not in own_parts}
        if version.record.learned > number:
            parts |= _state_after(loaded, version, [forget])
        snapshot = version.snapshot.changed(
            manifest=version.snapshot.manifest and scrubbed(version.snapshot.manifest)
        )
        forgotten = sorted({*version.record.forgotten, *([number] if version is holder else [])})
        versions.append(version.changed(parts, snapshot, forgotten=forgotten))
    run.versions, run.info = versions, run.info.changed(manifest=scrubbed(run.info.manifest))
    loaded.load(run.head, to_learn=True)


def _erase_samples(loaded: LoadedRun) -> None:
    """All real ones, for good: test samples become stand-ins where they can, and none is kept from now on."""
    run, data, versions = loaded.run, EvalData(loaded), []
    forgetters = (
        [_forgetter(loaded, number) for number in range(loaded.learned)]
        if loaded.learner.stored_samples()
        else []
    )
    changes = {"train.keep_test": 0} | ({"memory.size": 0} if forgetters else {})
    for version in run.versions:
        parts = {name: version[name] for name in version if not name.startswith(f"{TEST}-")}
        parts |= _state_after(loaded, version, forgetters[: version.record.learned])
        for number in range(version.record.learned_before, version.record.learned):
            if loaded.has_stand_ins and (test := data.kept(number)) and not loaded.stand_ins(number):
                seed = derive_seed(run.info.seed, "stand-ins", loaded.manifest.names[number])
                stand_ins = make_stand_ins(test.x, test.y, data.inputs, loaded.manifest.classes, seed)
                parts |= {domain_part(STAND_INS, number): stand_ins.to_arrays()} if stand_ins else {}
        versions.append(
            version.changed(parts, version.snapshot.changed(settings=version.snapshot.settings | changes))
        )
    run.versions = versions


def erase_all_samples(loaded: LoadedRun) -> list[str]:
    """From the run, and from those that it has set aside. Returns, in words, what could not be done."""
    run, notes = loaded.run, []
    for replaced in run.replaced_runs():
        try:
            with replaced.writing():
                notes += erase_all_samples(LoadedRun.open(replaced, to_learn=True))
        except InputError as error:
            notes.append(f"{replaced.path} cannot be opened, and may still hold samples. {error}")
    events = run.events()
    _erase_samples(loaded)
    run.rewrite(
        [*events, Event(event="forgot", domain="(all real samples)", time=now(), version=loaded.learned)]
    )
    save_results(run)
    return notes


def set_aside_names(run: Run) -> set[str]:
    """Of the domains in what rollbacks and `train --force` have set aside."""
    names = {event.domain for event in run.history.events if run.store.names(UNDONE)}
    for replaced in run.replaced_runs():
        with suppress(InputError):
            names |= set(replaced.manifest.names)
    return names


def make_room(loaded: LoadedRun, number: int) -> None:
    """Erase a domain so that new data can take its name. A learner that rebuilds drops the newest wholly."""
    if loaded.abilities.rebuilds and 0 < number == loaded.learned - 1:
        rebuild(loaded, Kept.all_of(loaded)[:-1], loaded.rollback_depth)
        return
    erase(loaded, number)
    manifest, run = loaded.manifest, loaded.run
    domains, name = list(manifest.domains), manifest.names[number]
    domains[number] = domains[number].model_copy(
        update={"name": f"{name} (replaced at {loaded.learned + 1})", "content": ""}
    )
    run.versions[-1] = run.head.changed(
        snapshot=run.head.snapshot.changed(manifest=manifest.model_copy(update={"domains": domains}))
    )


def save_erased(loaded: LoadedRun, events: Sequence[Event], name: str) -> list[str]:
    """`events` are those from before. Returns, in words, what has become of the runs that were set aside."""
    run, is_exact = loaded.run, loaded.abilities.rebuilds
    notes = erase_from_replaced(run, name, is_exact)
    if is_exact:  # a past score depends on every domain that its model had learned
        events = [
            event.changed(acc=None, mae=None, gates=list(map(_without_figures, event.gates)))
            for event in events
        ]
    run.rewrite([*events, Event(event="forgot", domain=name, time=now(), version=loaded.learned)])
    if (depth := loaded.rollback_depth) is not None:
        run.expire(run.versions[1 : -1 - depth])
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
                if loaded.abilities.rebuilds or not is_exact:
                    events = replaced.events()
                    erase(loaded, names.index(name))
                    save_erased(loaded, events, name)
                    continue
        except InputError as error:
            if not is_exact:
                notes.append(f"{replaced.path} cannot be opened, and may still hold its samples. {error}")
                continue
        run.store.delete(replaced.path.name)
        notes.append(f"{replaced.path} could not be rid of it, and has been deleted.")
    return notes


def _forgetter(loaded: LoadedRun, number: int) -> Callable[[], None]:
    """If the versions around the domain have lost their training state, it erases other samples too."""
    loaded.run.head.require_whole()
    whole = [version for version in loaded.run.versions if version.is_whole]
    earlier = [version for version in whole if version.record.learned <= number]
    return loaded.learner.forgetter(number, earlier[-1] if earlier else {}, whole[len(earlier)])


def _state_after(
    loaded: LoadedRun, version: Version, forgetters: Sequence[Callable[[], None]]
) -> dict[str, Arrays]:
    if not forgetters or not version.is_whole or MODEL not in version:
        return {}
    loaded.load(version, to_learn=True)
    for forget in forgetters:
        forget()
    return dict(loaded.learner.state())


def _without_own_categories(loaded: LoadedRun, number: int) -> Callable[[Manifest], Manifest]:
    """Blanks the names that no other domain is known to have. A network's codes must keep their places."""
    data, run = EvalData(loaded), loaded.run

    def seen(number: int) -> set[tuple[str, str]]:
        if stand_ins := loaded.stand_ins(number):
            return _categories(stand_ins.inputs)
        return (
            _categories(without_rare(data.inputs, test.x, fewest=1)) if (test := data.kept(number)) else set()
        )

    holder = loaded.version_with(number)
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


def _without_figures(gate: dict[str, Any]) -> dict[str, Any]:
    limit = 0 if gate["name"].startswith("default.") else gate["limit"]
    return gate | dict.fromkeys(["value", "lower", "upper"]) | {"limit": limit, "reason": "erased"}
