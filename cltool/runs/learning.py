"""Learning one more domain: the one path of `train`, `adopt`, `update` and `partial_fit`."""

import platform
from collections.abc import Iterable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from cltool import __version__
from cltool.data.alignment import united, without_rare
from cltool.data.manifest import PARTS, Inputs, Manifest
from cltool.data.own.known_rows import RowFilter
from cltool.evaluation.default_gates import level_of
from cltool.evaluation.gates import Gate
from cltool.evaluation.targets import Answered, AnyScores
from cltool.learners.base import FIXED, MODEL, TRAINING, Arrays, Batch, Domain, Learner, Outcome
from cltool.learners.stand_ins import make_stand_ins
from cltool.model import Model
from cltool.progress import Advance
from cltool.runs.attempts import Attempt, column_gates, intervals_after, with_operating_point
from cltool.runs.eval_data import Estimates, EvalData
from cltool.runs.features import LearnableStream
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.records import Record, Snapshot, now
from cltool.runs.version import INTERVALS, ROWS, STAND_INS, TEST, Version, domain_part
from cltool.seeds import derive_seed


def domain_of(
    loaded: LoadedRun, data: LearnableStream, positions: Sequence[int], is_update: bool = False
) -> Domain:
    """The stream's domains at `positions`, as the learner's next one."""
    train, manifest = loaded.settings.train, data.raw.manifest
    domain = manifest.domains[positions[0]]
    is_held_out_for_good = domain.is_split_given or train.validation_rows(domain) or loaded.kept_test_samples
    return Domain(
        loaded.learned if loaded.run.versions else 0,
        domain.name,
        manifest.classes,
        data.inputs,
        data,
        {position: loaded.learner.training_rows(manifest.domains[position]) for position in positions},
        bool(manifest.origin and train.learn_held_out and not is_held_out_for_good),
        is_update,
    )


def with_categories(inputs: Inputs, data: LearnableStream, positions: Iterable[int]) -> Inputs:
    """With the columns of those domains, and the categories that enough of their rows have."""
    for position in positions if inputs.columns else ():
        rows = np.concatenate([data.raw.read(position, part)[0] for part in PARTS])
        inputs = united(inputs, without_rare(data.raw.manifest.inputs, rows))
    return inputs


def add_untrained(loaded: LoadedRun, data: LearnableStream) -> None:
    """The first version, which holds what no domain changes and, for FWT, the model before any."""
    manifest = loaded.info.manifest
    manifest = manifest.model_copy(update={"inputs": with_categories(manifest.inputs, data, [0])})
    data.inputs = loaded.encoded_form(manifest.inputs)
    loaded.learner.start(domain_of(loaded, data, [0]))
    snapshot, eval_data = (
        Snapshot(manifest=manifest if manifest.origin else None, signs=[]),
        EvalData(loaded, data),
    )
    model, count = loaded.model_under(snapshot), len(manifest.domains)
    scored = loaded.settings.train.scored_domains(0, count) if model else ()
    row = [
        eval_data.score(model, eval_data.test(number)) if number in scored else None
        for number in range(count)
    ]
    parts = {FIXED: loaded.learner.fixed_state()}
    loaded.run.versions.append(new_version(loaded, Record(learned=0, matrix_row=row), snapshot, parts))


def add_domain(
    loaded: LoadedRun,
    data: LearnableStream,
    positions: Sequence[int],
    advance: Advance,
    is_update: bool = False,
) -> list[Gate]:
    """Learn, score, and append the version in memory. An update gets the verdicts of the default gates."""
    learner, head, manifest = (
        loaded.learner,
        loaded.run.versions[-1],
        _grown(loaded, data, positions, is_update),
    )
    data.inputs = loaded.encoded_form(manifest.inputs)
    domain, is_own = domain_of(loaded, data, positions, is_update), manifest.origin is not None
    eval_data = EvalData(loaded, None if is_update else data, data.inputs)
    keep, learned = loaded.kept_test_samples if is_own else 0, domain.number + len(positions)
    test = Batch(*data.evenly(positions[-1], "test", keep)) if is_update and keep else domain.held_out
    estimates = Estimates(eval_data, range(domain.number), manifest.classes)
    record = Record(learned=learned, learned_before=domain.number, is_update=is_update, matrix_row=[])
    snapshot = _next_snapshot(loaded, manifest, domain)

    # The model before this domain has its say first, since learning changes it in place.
    unseen, witness, gates, estimated_before = None, None, [], {}
    if domain.number and (previous := loaded.model_of(head)):
        estimated_before = estimates.of(previous)
        if is_own:
            unseen = Attempt.on_domain(previous, data, positions[-1])
            (before,) = eval_data.scores(
                replace(previous, target=previous.target.with_classes(manifest.classes)), [test]
            )
            record, snapshot = record.changed(forecast=unseen.forecast()), snapshot.changed(before=before)
        if unseen and is_update:
            witness = unseen.witness(loaded.run)
            gates = [
                *witness.labels(),
                *witness.scale(manifest.target_offset),
                *column_gates(witness, previous, eval_data, data, positions[-1]),
            ]
    if is_update:
        record = record.changed(**_earlier_scores(loaded, eval_data, test, snapshot.before))

    if loaded.abilities.rebuilds:
        learner.recall([loaded.stand_ins(number) for number in range(domain.number)])
    start = perf_counter()
    outcome = learner.learn(domain, advance) or Outcome()
    seconds = perf_counter() - start

    parts: dict[str, Arrays] = {}
    if is_own:
        held_out = Attempt.of(
            loaded.new_model(snapshot), _tuning_rows(loaded, data, domain, test), data.inputs
        )
        snapshot = with_operating_point(
            snapshot, loaded.settings.train.aim, [held_out, *filter(None, [unseen])]
        )
        parts |= intervals_after(held_out, unseen)
    learns_held_out = loaded.abilities.learns_held_out and domain.may_learn_held_out
    newest = (loaded.new_model(snapshot).answers(test.x), test.y) if is_update or learns_held_out else None
    if learns_held_out:
        start = perf_counter()
        learner.learn_held_out(domain, advance)
        seconds += perf_counter() - start

    model = loaded.new_model(snapshot)
    estimated = estimates.moved(head.snapshot.scores, estimated_before, model)
    row, scores = _scored(loaded, eval_data, model, learned, estimated, newest)
    validation = (
        eval_data.scores(model, map(eval_data.validation, range(learned))) if row[0] is not None else []
    )
    snapshot = snapshot.changed(
        scores=scores, estimated=sorted(estimated), validation_scores=validation if scores else []
    )
    record = record.changed(
        **vars(outcome) | {"train_seconds": outcome.train_seconds or seconds},
        matrix_row=row,
        validation=[found and found.score for found in validation],
        learned_held_out=learns_held_out,
        signs=_signs(domain),
        level=None if domain.classes else level_of(domain.whole.y.astype(float) + manifest.target_offset),
    )
    for number, position in enumerate(positions, domain.number):
        parts |= _to_keep(
            loaded, data, replace(domain, counts={position: domain.counts[position]}), number, keep
        )
    loaded.run.versions.append(new_version(loaded, record, snapshot, parts))
    return [*gates, *witness.signal(scores[-1])] if witness and scores[-1] else gates


def new_version(loaded: LoadedRun, record: Record, snapshot: Snapshot, parts: dict[str, Arrays]) -> Version:
    """With the learner's state as it is now."""
    learner, rebuilds = loaded.learner, loaded.abilities.rebuilds
    state = {TRAINING: {}, **learner.state()} if learner.predictor() else {}
    carried = [
        *state.values(),
        *(arrays for name, arrays in parts.items() if rebuilds and name.startswith(STAND_INS)),
    ]
    earlier = [loaded.stand_ins(number) for number in range(record.learned_before)] if rebuilds else []
    facts = {
        "parameters": learner.parameters() if state else 0,
        "state_bytes": sum(array.nbytes for arrays in carried for array in arrays.values())
        + sum(array.nbytes for stand_ins in earlier if stand_ins for array in stand_ins.to_arrays().values()),
        "environment": environment(learner),
        "time": record.time or now(),
        "expiring": [
            name
            for name in ((TRAINING, MODEL, INTERVALS) if rebuilds else (TRAINING,))
            if name in state | parts
        ],
    }
    return Version.new(record.changed(**facts), snapshot, state | parts)


def environment(learner: Learner) -> dict[str, str | int]:
    """What a result may depend on besides its settings and data."""
    own = {"cltool": __version__, "python": platform.python_version(), "machine": platform.machine()}
    return {"device": "cpu", **own, **learner.environment()}


def _next_snapshot(loaded: LoadedRun, manifest: Manifest, domain: Domain) -> Snapshot:
    last = loaded.run.versions[-1].snapshot
    return Snapshot(
        manifest=manifest if manifest.origin else None,
        settings=loaded.changes,
        signs=sorted({*last.signs, *_signs(domain)}),
        thresholds=last.thresholds if loaded.settings.train.aim else {},
        recall_margin=last.recall_margin,
    )


def _signs(domain: Domain) -> list[int]:
    return [] if domain.classes else np.unique(np.sign(domain.whole.y)).astype(int).tolist()


def _grown(loaded: LoadedRun, data: LearnableStream, positions: Sequence[int], is_update: bool) -> Manifest:
    """The run's manifest, with what the new domain brings."""
    old, new = loaded.manifest, data.raw.manifest
    changes: dict[str, Any] = {"inputs": with_categories(old.inputs, data, positions)}
    if is_update:
        domains = [*old.domains[: loaded.learned], *(new.domains[position] for position in positions)]
        changes |= {
            "domains": domains,
            "classes": new.classes,
            "table": new.table or old.table,
            "origin": new.origin,
        }
    return old.model_copy(update=changes)


def _tuning_rows(loaded: LoadedRun, data: LearnableStream, domain: Domain, test: Batch) -> Batch:
    """Unlearned rows to choose a threshold on: any validation rows, or else the held-out ones."""
    position = max(domain.counts)
    has_validation = loaded.settings.train.validation_rows(data.raw.manifest.domains[position])
    return (
        Batch(*data.read(position, "train", slice(domain.counts[position], None))) if has_validation else test
    )


def _earlier_scores(
    loaded: LoadedRun, eval_data: EvalData, test: Batch, before: AnyScores | None
) -> dict[str, Any]:
    """How the untrained model and the previous one do on an update's domain.

    `train` scored whole test sets. Where the run keeps only a part of one, its first update scores the
    earlier versions on that part, so that forgetting compares like with like.
    """
    versions, keep = loaded.run.versions, loaded.kept_test_samples
    stale = [
        n for n, domain in enumerate(loaded.manifest.domains[: loaded.learned]) if 0 < keep < domain.test
    ]
    rows = []
    for version in versions if stale and not eval_data.is_updated else versions[:1]:
        row = [*version.record.matrix_row[: loaded.learned], None]
        if MODEL in version:
            loaded.load(version)
            model = loaded.model_of(version)
            for number in stale if not eval_data.is_updated else ():
                row[number] = eval_data.score(model, eval_data.kept(number))
            row[-1] = eval_data.score(model, test)
        rows.append(row)
    if len(rows) > 1 or MODEL in versions[0]:
        loaded.load(versions[-1], to_learn=True)
    return {
        "matrix_column": (rows[0][-1], before and before.score),
        "rescored": rows if len(rows) > 1 else [],
    }


def _scored(
    loaded: LoadedRun,
    eval_data: EvalData,
    model: Model,
    learned: int,
    estimated: dict[int, AnyScores],
    newest: Answered | None,
) -> tuple[list[float | None], list[AnyScores | None]]:
    """The matrix's row and, for own data and at a benchmark's end, each learned domain's full scores."""
    manifest, train = model.manifest, loaded.settings.train
    count, is_last = len(manifest.domains), learned >= len(manifest.to_learn)
    scores: list[AnyScores | None] = []
    if is_last or newest or estimated or (manifest.origin and train.scoring == "all"):
        tests = map(eval_data.test, range(learned - 1 if newest else learned))
        answered = [batch and (model.answers(batch.x, task=batch.task), batch.y) for batch in tests]
        answered += [newest] if newest else []
        real = iter(model.target.scores([pair for pair in answered if pair]))
        scores = [next(real) if pair else estimated.get(number) for number, pair in enumerate(answered)]
    wanted = range(count) if is_last else train.scored_domains(learned, count)
    rest = (
        eval_data.score(model, eval_data.test(n)) if n in wanted else None for n in range(len(scores), count)
    )
    return [*(found.score if found else None for found in scores), *rest], scores


def _to_keep(
    loaded: LoadedRun, data: LearnableStream, domain: Domain, number: int, keep: int
) -> dict[str, Arrays]:
    (position,), is_own, kept = domain.counts, data.raw.manifest.origin is not None, {}
    if is_own:
        kept[ROWS] = RowFilter.of(data.raw, position).to_arrays()
    if keep:
        kept[TEST] = dict(zip("xy", data.evenly(position, "test", keep), strict=True))
    if loaded.abilities.rebuilds or (is_own and loaded.has_stand_ins):
        seed = derive_seed(loaded.info.seed, "stand-ins", data.raw.manifest.names[position])
        stand_ins = loaded.learner.stand_ins(domain) or make_stand_ins(
            *domain.whole[:2], domain.inputs, domain.classes, seed
        )
        kept |= {STAND_INS: stand_ins.to_arrays()} if stand_ins else {}
    return {domain_part(kind, number): arrays for kind, arrays in kept.items()}
