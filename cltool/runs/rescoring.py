"""Scoring a run's versions again. Only a figure whose rows or model are gone stays as it was stored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cltool.continual.new_domain import hold_out_test_rows
from cltool.continual.scoring import Measurement, score_domains
from cltool.continual.summarised_state import SummarisedState
from cltool.errors import InputError
from cltool.evaluation.gains import paired_errors
from cltool.evaluation.gates import Limits
from cltool.evaluation.targets import AnyScores, Classes
from cltool.model import Model
from cltool.named_numbers import NamedNumbers
from cltool.progress import progress_bar
from cltool.runs.eval_data import EvalData
from cltool.runs.results import RunScores
from cltool.runs.states import has_model, state_of
from cltool.runs.stored_summary import stored_scores
from cltool.storage.records import Record, Snapshot
from cltool.storage.version import Version


def rescored(data: EvalData, threshold: NamedNumbers, limits: Limits) -> RunScores:
    """Score the stored models. A `threshold` holds for the current one, which the state ends up with.

    A gate among `limits` that needs rows which are gone is refused. For a gate on forgetting, a learner that
    can do so fits the earlier models that are not stored.
    """
    run = data.loaded.run
    stored = RunScores(run)
    _hold_out_test_rows(data)
    lacking = _domains_without_rows(data)
    limits.require_rows(lacking, None if stored.current.on_batch else stored.current.newest, stored.target)
    records, before = _earlier_records(data, stored, may_refit=limits.need_forgetting)
    if not (model := data.state.model):
        return stored
    model = replace(model, target=model.target.with_thresholds(threshold))
    learned = range(data.state.learned)
    found = score_domains(model, data.test, data.inputs, range(len(model.manifest.domains)), in_full=learned)
    if threshold and not found.scores:
        raise InputError(
            "--threshold needs real test rows, and the run has none. Give it some: eval RUN DATA."
        )
    # The stored scores of the current version belong to the run's own threshold.
    row = [None] * len(model.manifest.domains) if threshold else stored.rows[-1]
    last = _with_cells(run.head.record, row, found.cells)
    validation = score_domains(model, data.validation, data.inputs, learned).row
    last = _with_gain(last.changed(validation=validation or last.validation), before, found, bool(threshold))
    snapshot = _with_scores(stored.snapshot, data, found.scores, only=bool(threshold))
    if isinstance(model.target, Classes):
        thresholds = {model.target.names[label]: p for label, p in model.target.thresholds.items()}
        snapshot = snapshot.changed(thresholds=thresholds)
    return RunScores(run, [*records, last], snapshot)


def _with_gain(last: Record, before: Measurement, now: Measurement, has_other_threshold: bool) -> Record:
    """Return the current version's record with the previous model's scores, if they were measured anew."""
    newest = last.learned - 1
    if last.joined is not None:  # Its rows' own scores cannot be measured again, and had the run's threshold.
        return last.changed(before=None, after=None, gain_errors={}) if has_other_threshold else last
    if newest in before.scores:
        errors = paired_errors(before.answered[newest], now.answered[newest])
        return last.changed(before=stored_scores(before.scores[newest]), gain_errors=errors)
    if has_other_threshold:  # only the AUC is the same at every threshold
        return last.changed(gain_errors={key: own for key, own in last.gain_errors.items() if key == "auc"})
    return last


def _hold_out_test_rows(data: EvalData) -> None:
    """If the stored model has learned test rows that are still at hand, give the state one that has not."""
    state = data.state
    if not isinstance(state, SummarisedState):
        return
    state.hold_out_kept_rows()
    if data.stream and not data.loaded.run.head.record.is_update:
        hold_out_test_rows(state, data.stream)
    if not state.arrays():
        state.refit()


def _domains_without_rows(data: EvalData) -> list[str]:
    """Name the domains on which the current model has no score, and cannot be given one."""
    state = data.state
    return [
        summary.name
        for number, summary in enumerate(state.summaries)
        if summary.info.test
        and not (summary.is_forgotten or state.current_scores(number) or data.has_test(number))
    ]


def _earlier_records(data: EvalData, stored: RunScores, may_refit: bool) -> tuple[list[Record], Measurement]:
    """Score all versions but the current one. Also return all that was measured of the previous one."""
    run = data.loaded.run
    state = data.state
    newest = state.learned - 1
    numbers = range(len(state.manifest.domains))
    records = []
    found = Measurement()
    with progress_bar("Scoring", len(run.versions) - 1) as advance:
        for version, row in zip(run.versions[:-1], stored.rows, strict=False):
            is_previous = 0 < version.record.learned == newest
            model = _earlier_model(data, version, may_refit)
            found = score_domains(model, data.test, data.inputs, numbers, [newest] if is_previous else ())
            records.append(_with_cells(version.record, row, found.cells))
            advance(1)
    state_of(run, run.head, state.learner)  # which loads the current weights again
    return records, found


def _earlier_model(data: EvalData, version: Version, may_refit: bool) -> Model | None:
    """Return a version's model, for the run's present classes, if it can be scored on any domain."""
    state = data.state
    if not any(map(data.has_test, range(state.learned))):
        return None
    is_stored = has_model(version)
    if isinstance(state, SummarisedState) and not (is_stored and state.arrays()):
        if state.joins or not (may_refit and version.record.is_refittable):
            return None
        earlier = state.up_to(version.record.learned)
        earlier.operating_point = state_of(data.loaded.run, version, state.learner).operating_point
        earlier.refit()
        return earlier.model
    model = state_of(data.loaded.run, version, state.learner).model if is_stored else None
    return model and replace(model, target=model.target.with_classes(state.manifest.classes))


def _with_cells(record: Record, row: Sequence[float | None], cells: Mapping[int, float]) -> Record:
    """Return a record that holds its whole row of the matrix, with these cells measured anew."""
    row = [cells.get(number, stored) for number, stored in enumerate(row)]
    return record.changed(matrix_row=row, kept_row=[], rescored=[], is_update=False)


def _with_scores(snapshot: Snapshot, data: EvalData, found: Mapping[int, AnyScores], only: bool) -> Snapshot:
    """Return the snapshot with the scores that were `found`, and `only` with those if that is asked."""
    scores, measured_at = [], []
    for number, summary in enumerate(data.state.summaries):
        is_new = number in found
        scores.append(stored_scores(found[number] if is_new else None if only else summary.scores))
        measured_at.append(data.state.version if is_new else None if only else summary.measured_at)
    return snapshot.changed(scores=scores, measured_at=measured_at)
