"""Erasing real samples from a run: all of them, or the kept rows of one person."""

import math
from collections.abc import Sequence
from copy import copy

import numpy as np

from cltool.arrays import Arrays
from cltool.continual import erasing_rows, unlearning
from cltool.continual.cleaning import Names, names_of_few_people, without_copies
from cltool.continual.state import AnyState, IncrementalState
from cltool.continual.summarised_state import SummarisedState
from cltool.data.manifest import Column, Manifest
from cltool.data.names import position_of, some, tidy
from cltool.data.own.erased_values import ErasedValue
from cltool.data.own.hashing import MIN_DISTINCT_ROWS, name_hashes, number_hashes
from cltool.errors import InputError
from cltool.learners.synthetic_rows import make_synthetic_rows
from cltool.runs.erasing import arrays_after, blanking, forgetter_of, without_scores
from cltool.runs.history import events_of
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.results import save_results
from cltool.runs.versions import rebuilt
from cltool.seeds import derive_seed
from cltool.storage.contents import RunContents
from cltool.storage.layout import SYNTHETIC, TEST, domain_part
from cltool.storage.records import Event, now
from cltool.storage.run import Run

REFITTED = (
    "The model was fitted again, to synthetic rows that copy no record, so its predictions have changed."
)
WITHOUT_KEPT_ROWS = (
    "{run} keeps no rows, so it cannot tell what it has learned from which person.\n"
    "Give each domain that had them again without them, with `update --replace`, or erase such domains whole "
    "with `forget RUN DOMAIN`. A run that is trained with --keep-rows can erase one person."
)


def erase_all_samples(run: Run) -> list[str]:
    """Erase every real sample, copied record and hash of a row, also in runs that were set aside.

    Returns, in words, what else has changed or could not be done.
    """
    notes = []
    for replaced in run.replaced_runs():
        try:
            with replaced.writing():
                notes += [note for note in erase_all_samples(replaced) if note != REFITTED]
        except InputError as error:
            notes.append(f"{replaced.path} cannot be opened, and may still hold samples. {error}")
    loaded = LoadedRun.open(run, to_learn=True, changes={"train.keep_test": 0, "train.keep_rows": False})
    events = events_of(run)
    erased: RunContents
    if refitted := _refitted_without_samples(loaded.state):
        erased = rebuilt(run, refitted, loaded.changes)
        events = list(map(without_scores, events))
        notes.append(REFITTED)
    else:
        names = _names_to_blank(loaded.state)
        erased = _without_samples(loaded, names)
        if columns := sorted({column for column, _ in names}):
            notes.append(
                f"{len(names):,} names in {some(columns)} were erased, and now count as missing values."
            )
    erased = _without_hashes_of_few_rows(erased)
    events.append(Event(event="forgot", domain="(all real samples)", time=now(), version=erased.head.number))
    run.replace_all(erased.drafted(erased.versions, events=events))
    save_results(run)
    return notes


def _without_hashes_of_few_rows(run: RunContents) -> RunContents:
    """Format 4 has a hash of even the smallest domain, which confirms a guess at one of its rows."""

    def scrubbed(manifest: Manifest) -> Manifest:
        domains = [
            own if own.train + own.test >= MIN_DISTINCT_ROWS else own.model_copy(update={"content": ""})
            for own in manifest.domains
        ]
        return manifest.model_copy(update={"domains": domains})

    versions = []
    for version in run.versions:
        manifest = version.snapshot.manifest
        snapshot = version.snapshot.changed(manifest=manifest and scrubbed(manifest))
        versions.append(version.changed(snapshot=snapshot))
    return run.drafted(versions, run.info.changed(manifest=scrubbed(run.info.manifest)))


def _refitted_without_samples(state: AnyState) -> SummarisedState | None:
    """Return a new state if the model was fitted to real rows, or to copies of records."""
    if not isinstance(state, SummarisedState):
        return None
    if any(summary.kept for summary in state.summaries):
        return erasing_rows.without_kept_rows(state)
    unchecked = [own for own in state.summaries if not own.facts.expert_size and own.synthetic_rows]
    names = names_of_few_people([rows for own in unchecked if (rows := own.synthetic_rows)])
    summaries = list(map(copy, state.summaries))
    has_changed = False
    for old, summary in zip(state.summaries, summaries, strict=True):
        if old in unchecked and old.synthetic_rows:
            summary.synthetic_rows = without_copies(old.synthetic_rows, names, _seed(state, old.name))
            has_changed |= summary.synthetic_rows is not old.synthetic_rows
    if not has_changed:
        return None
    return unlearning.refitted([state], [own.without_test_samples() for own in summaries])


def _names_to_blank(state: AnyState) -> Names:
    """Return the names of few people that a network has."""
    summaries = state.summaries if isinstance(state, IncrementalState) else []
    return names_of_few_people([rows for own in summaries if (rows := own.synthetic_rows)])


def _without_samples(loaded: LoadedRun, names: Names) -> RunContents:
    """Return the run with its model as it is, and no real sample now or later."""
    run = loaded.run
    state = loaded.state
    forgetters = []
    if isinstance(state, IncrementalState) and state.learner.stored_samples():
        forgetters = [forgetter_of(run, state, number) for number in range(state.learned)]
    scrubbed = blanking(names)
    changes = {"train.keep_test": 0} | ({"memory.size": 0} if forgetters else {})
    versions = []
    for version in run.versions:
        record = version.record
        parts = {name: version[name] for name in version if not name.startswith(f"{TEST}-")}
        parts |= arrays_after(loaded, version, forgetters[: record.learned])
        for number in (
            range(record.learned_before, record.learned) if isinstance(state, IncrementalState) else ()
        ):
            parts |= _synthetic_rows_of(state, number, names)
        snapshot = version.snapshot
        snapshot = snapshot.changed(
            settings=snapshot.settings | changes, manifest=snapshot.manifest and scrubbed(snapshot.manifest)
        )
        versions.append(version.changed(parts, snapshot))
    return run.drafted(versions, run.info.changed(manifest=scrubbed(run.info.manifest)))


def _synthetic_rows_of(state: AnyState, number: int, names: Names) -> dict[str, Arrays]:
    """Return a network's synthetic rows without copies. If it had none, they are made of its test rows."""
    summary = state.summaries[number]
    seed = _seed(state, summary.name)
    synthetic = summary.synthetic_rows
    if not synthetic and state.can_synthesise and (test := summary.test):
        synthetic = make_synthetic_rows(test.batch.x, test.batch.y, test.inputs, test.classes, seed)
    return (
        {domain_part(SYNTHETIC, number): without_copies(synthetic, names, seed).to_arrays()}
        if synthetic
        else {}
    )


def _seed(state: AnyState, domain: str) -> int:
    return derive_seed(state.learner.setup.seed, "stand-ins", domain)


def read_condition(loaded: LoadedRun, column: str, value: str) -> ErasedValue:
    """Return what finds the kept rows that have a `value` in a `column`."""
    from cltool.data.tables.cell_hashes import value_hash  # pyarrow is slow to import

    kept = [summary.kept for summary in loaded.state.summaries if summary.kept]
    keys = {name for rows in kept for name in rows.key_columns.names if name != rows.key_columns.time}
    inputs = {each.name: each for each in loaded.manifest.inputs.columns or () if not each.calendar}
    names = [each.name for each in loaded.manifest.column_schemas()]
    name = names[position_of("column", column, names)]
    if name in keys:
        return ErasedValue(column=name, hash=value_hash(value))
    if name not in inputs:
        searchable = some([*sorted(keys), *inputs])
        raise InputError(
            f"The run has not kept the values of '{name}'. It can find rows by {searchable}.\n"
            "To keep a column of people that is no input, give it to prepare as --group."
        )
    if inputs[name].categories is not None:
        return ErasedValue(column=name, hash=int(name_hashes([tidy(value)])[0]))
    return ErasedValue(column=name, hash=_number_hash(inputs[name], value))


def _number_hash(column: Column, value: str) -> int:
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"'{column.name}' is a column of numbers, and '{value}' is none.")
    stored = np.array([number - column.offset], np.float32)
    if number.is_integer() and np.spacing(abs(stored[0])) > 1:
        raise InputError(
            f"The run has '{column.name}' to seven digits, which do not tell {value} from its neighbours.\n"
            "Prepare the table with that column as --group or --categorical, and train again."
        )
    return int(number_hashes(stored.astype(np.float64) + column.offset)[0])


def erase_rows(loaded: LoadedRun, value: ErasedValue) -> tuple[int, list[str]]:
    """Erase the kept rows with a value for good. Return how many, and what became of the runs set aside."""
    run = loaded.run
    state = loaded.state
    assert isinstance(state, SummarisedState)
    count = erasing_rows.count_rows_with(state, value)
    notes = [note for replaced in run.replaced_runs() for note in _erase_from(replaced, value, run)]
    erased = rebuilt(run, erasing_rows.without_rows_of(state, value), loaded.changes)
    event = Event(event="forgot", domain=f"(rows by {value.column})", time=now(), version=erased.head.number)
    events = [*map(without_scores, events_of(run)), event]
    values = list(dict.fromkeys([*run.history.erased_values, value]))
    run.replace_all(
        erased.drafted(erased.versions, events=events, erased_values=values), state.rollback_depth
    )
    save_results(run)
    return count, notes


def _erase_from(replaced: Run, value: ErasedValue, run: Run) -> Sequence[str]:
    """A run that was set aside is deleted, unless it keeps its rows and can erase them too."""
    try:
        with replaced.writing():
            loaded = LoadedRun.open(replaced, to_learn=True)
            kept = [summary.kept for summary in loaded.state.summaries if summary.kept]
            if any(rows.searched.hashes_in(value.column).any() for rows in kept):
                return erase_rows(loaded, value)[1]
    except InputError:
        pass
    run.store.delete(replaced.path.name)
    return [f"{replaced.path} could not be rid of these rows, and has been deleted."]
