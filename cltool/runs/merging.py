"""Joining the runs of sites that cannot share their rows."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cltool.data.manifest import Manifest
from cltool.data.names import loose, some
from cltool.data.own.known_rows import RowFilter
from cltool.errors import InputError
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.rebuilding import Kept, rebuild
from cltool.runs.records import Event, History, now
from cltool.runs.run import Run
from cltool.runs.store import MemoryStore

log = logging.getLogger(__name__)


def merged(runs: Sequence[Run]) -> Run:
    """In memory, with the first one's seed and its way of reading files. No input changes."""
    first, *others = sites = [LoadedRun.open(run) for run in runs]
    for site in sites:
        if not site.abilities.rebuilds:
            raise InputError(
                f"{site.run.path} learned with {site.info.method}, whose models cannot be merged.\n"
                "Train it with blend."
            )
        if site.run.unlearned:
            raise InputError(f"{site.run.path} is unfinished. Repeat its train command first.")
    for other in others:
        if difference := _difference(first, other):
            raise InputError(f"{first.run.path} and {other.run.path} do not fit: {difference}.")
    rebuild(first, _domains_of(sites), rollback_depth=0)
    (run := Run(MemoryStore())).start(first.info)
    run.history = History(
        events=[
            Event(
                event="merged", domain=some(str(run.path) for run in runs), time=now(), version=first.learned
            )
        ]
    )
    run.versions = first.run.versions
    return run


def _difference(first: LoadedRun, other: LoadedRun) -> str | None:
    if first.info.method != other.info.method:
        return f"one has {first.info.method} and the other {other.info.method}"
    if (own := _predicted(first.manifest)) != (theirs := _predicted(other.manifest)):
        return f"one predicts {own} and the other {theirs}"
    if first.manifest.target_offset != other.manifest.target_offset:
        return "their targets lie far apart, for the few digits in which each varies"
    columns = [_columns(site.manifest) for site in (first, other)]
    if unshared := columns[0].keys() ^ columns[1].keys():
        return f"only one has the column(s) {some(sorted(unshared))}"
    if unlike := [name for name, kind in columns[0].items() if kind != columns[1][name]]:
        return f"'{unlike[0]}' holds {columns[0][unlike[0]]} in one and {columns[1][unlike[0]]} in the other"
    for key, (value, another) in first.settings.differences(other.settings).items():
        if key.startswith(("method.", "model.", "train.class_weights", "train.aim")):
            return f"{key} is {value} in one and {another} in the other"
    featurizers = {site.learner.featurizer and site.learner.featurizer.digest() for site in (first, other)}
    if (
        len(featurizers) > 1
        or first.inputs.shape != other.inputs.shape
        or first.manifest.inputs.texts != other.manifest.inputs.texts
    ):
        return "their encoders, or the forms of their inputs, differ"
    return None


def _predicted(manifest: Manifest) -> str:
    name = next((column.name for column in manifest.column_schemas() if column.is_predicted), "")
    return f"the {'number' if manifest.target else 'classes of'} '{loose(name)}'"


def _columns(manifest: Manifest) -> dict[str, str]:
    units = {column.name: f" in {column.unit}" for column in manifest.column_schemas() if column.unit}
    kinds = {loose(name): "text" for name in manifest.inputs.texts}
    return kinds | {
        loose(column.name): f"numbers{units.get(column.name, '')}"
        if column.categories is None
        else "categories"
        for column in manifest.inputs.columns or ()
    }


def _domains_of(sites: Sequence[LoadedRun]) -> list[Kept]:
    """In order of time where all say theirs. A name that several sites have gets its run's name before it."""
    unique: dict[object, tuple[LoadedRun, Kept]] = {}
    for site in sites:
        for own in Kept.all_of(site):
            key = RowFilter.from_arrays(own.rows).checksum if own.rows else id(own)
            if not own.is_forgotten and unique.setdefault(key, (site, own))[1] is not own:
                log.warning(
                    "'%s' of %s has the same rows as another domain, and counts once.",
                    own.domain.name,
                    site.run.path,
                )
    counts, domains = Counter(own.domain.name for _, own in unique.values()), {}
    for site, own in unique.values():
        name = (
            own.domain.name
            if counts[own.domain.name] == 1
            else f"{site.run.path.resolve().name}/{own.domain.name}"
        )
        name = name if name not in domains else f"{name} ({sites.index(site) + 1})"
        domains[name] = replace(
            own,
            domain=own.domain.model_copy(update={"name": name}),
            record=own.record.changed(is_update=False),
        )
    if not domains:
        raise InputError("These runs have forgotten all their domains.")
    is_dated = all(own.domain.last_day for own in domains.values())
    return sorted(domains.values(), key=lambda own: str(own.domain.last_day) if is_dated else "")
