"""Joining the models of sites that cannot share their rows."""

import logging
from collections import Counter
from collections.abc import Mapping
from copy import copy
from itertools import pairwise
from pathlib import Path

from cltool.continual.summarised_state import SummarisedState
from cltool.continual.summary import DomainSummary
from cltool.continual.unlearning import refitted
from cltool.data.manifest import BASIC_CALENDAR_PARTS, Inputs, Manifest
from cltool.data.names import loose, some
from cltool.data.sites import domain_column_name
from cltool.errors import InputError

log = logging.getLogger(__name__)


def merge(runs: Mapping[Path, SummarisedState]) -> SummarisedState:
    """Return one state of the domains of several runs. Their order changes nothing in its model.

    It takes its seed and its way of reading files from the run that `leader` picks. No given state changes.
    """
    (first_path, first), *others = runs.items()
    for path, other in others:
        if difference := _difference(first, other):
            raise InputError(f"{first_path} and {path} do not fit: {difference}.")
    summaries = _domains_of(runs)
    lead = runs[leader(runs)]
    assert lead.manifest.origin
    origin = lead.manifest.origin.model_copy(update={"is_unordered": not _follow_each_other(summaries)})
    states = [lead, *(state for state in runs.values() if state is not lead)]
    return refitted(states, summaries, lead.manifest.model_copy(update={"origin": origin}))


def leader(runs: Mapping[Path, SummarisedState]) -> Path:
    """Pick a run that has a --domain column, if any has, and of those the first with the lowest seed."""
    return min(
        runs, key=lambda path: (not domain_column_name(runs[path].manifest), runs[path].learner.setup.seed)
    )


def _follow_each_other(summaries: list[DomainSummary]) -> bool:
    """Tell whether each domain's dates begin after those of the one before it have ended."""
    pairs = pairwise(summary.info for summary in summaries)
    return all(early.last_day and early.last_day < late.first_day for early, late in pairs)


def _difference(first: SummarisedState, other: SummarisedState) -> str | None:
    methods = [state.learner.setup.method for state in (first, other)]
    if methods[0] != methods[1]:
        return f"one has {methods[0]} and the other {methods[1]}"
    site_columns = [domain_column_name(state.manifest) for state in (first, other)]
    if len({loose(name) for name in site_columns if name}) > 1:
        return f"one names its sites in '{site_columns[0]}' and the other in '{site_columns[1]}'"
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
        if key.startswith(("method.", "model.", "train.class_weights", "train.aim", "train.keep_rows")):
            return f"{key} is {value} in one and {another} in the other"
    featurizers = {site.learner.featurizer and site.learner.featurizer.digest() for site in (first, other)}
    if (
        len(featurizers) > 1
        or _shape_without_columns(first.inputs) != _shape_without_columns(other.inputs)
        or first.manifest.inputs.texts != other.manifest.inputs.texts
    ):
        return "their encoders, or the forms of their inputs, differ"
    return None


def _shape_without_columns(inputs: Inputs) -> tuple[int, ...]:
    return (inputs.shape[0] - len(inputs.columns or ()), *inputs.shape[1:])


def _predicted(manifest: Manifest) -> str:
    name = manifest.predicted_column or ""
    return f"the {'number' if manifest.target else 'classes of'} '{loose(name)}'"


def _columns(manifest: Manifest) -> dict[str, str]:
    units = {column.name: f" in {column.unit}" for column in manifest.column_schemas() if column.unit}
    kinds = {loose(name): "text" for name in manifest.inputs.texts}
    return kinds | {
        loose(column.name): f"numbers{units.get(column.name, '')}"
        if column.categories is None
        else "categories"
        for column in manifest.inputs.columns or ()
        if not column.is_domain and not (column.calendar and column.calendar.part not in BASIC_CALENDAR_PARTS)
    }


def _domains_of(runs: Mapping[Path, SummarisedState]) -> list[DomainSummary]:
    """Sort them by time if all have dates. A name that several runs have gets its run's name before it."""
    unique: dict[object, tuple[Path, DomainSummary]] = {}
    for path, state in runs.items():
        for own in state.remembered:
            key = sum(fingerprint.checksum for fingerprint in own.fingerprints) or id(own)
            if unique.setdefault(key, (path, own))[1] is not own:
                log.warning(
                    "'%s' of %s has the same rows as another domain, and counts once.", own.name, path
                )
    if not unique:
        raise InputError("These runs have forgotten all their domains.")
    counts = Counter(own.name for _, own in unique.values())
    summaries: dict[str, DomainSummary] = {}
    for path, own in unique.values():
        name = own.name if counts[own.name] == 1 else f"{path.resolve().name}/{own.name}"
        if name in summaries:
            name = f"{name} ({list(runs).index(path) + 1})"
        summaries[name] = renamed = copy(own)
        renamed.info = own.info.renamed(name)
        renamed.facts = own.facts.model_copy(update={"is_update": False})
    is_dated = all(own.info.last_day for own in summaries.values())
    return sorted(summaries.values(), key=lambda own: own.info.last_day if is_dated else "")
