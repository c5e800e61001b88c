"""Making a run anew from what it keeps of each domain alone. That makes erasing exact, and merging possible.

A score depends on every domain that its model had learned, so none is carried over. The current ones are
estimated from the stand-ins.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Self

import numpy as np

from cltool.data.alignment import aligned, extended, positions, united, without_categories
from cltool.data.manifest import DomainInfo, Inputs, Manifest
from cltool.data.names import loose, natural
from cltool.learners.base import FIXED, Arrays, Batch
from cltool.learners.stand_ins import StandIns
from cltool.progress import progress_bar
from cltool.runs.attempts import Attempt, intervals_after, with_operating_point
from cltool.runs.eval_data import Estimates, EvalData
from cltool.runs.learning import new_version
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.records import Record, Snapshot
from cltool.runs.version import ROWS, STAND_INS, TEST, Version, domain_part, forgotten_in


@dataclass(frozen=True)
class Kept:
    """What a run keeps of one domain. None of it depends on another domain's rows."""

    domain: DomainInfo
    record: Record
    classes: list[str] = field(default_factory=list)
    stand_ins: StandIns | None = None
    rows: Arrays | None = None
    test: tuple[Batch, Inputs, list[str]] | None = None
    """With the columns and classes that its codes stand for."""
    is_forgotten: bool = False

    @classmethod
    def all_of(cls, loaded: LoadedRun) -> list[Self]:
        data, manifest, kept = EvalData(loaded), loaded.manifest, []
        for number, domain in enumerate(manifest.domains[: loaded.learned]):
            test, classes = data.kept(number), [manifest.classes[label] for label in domain.classes]
            kept.append(
                cls(
                    domain,
                    loaded.version_with(number).record,
                    classes,
                    loaded.stand_ins(number),
                    loaded.kept(ROWS, number),
                    test and (test, data.inputs, manifest.classes),
                    number in forgotten_in(loaded.run.records),
                )
            )
        return kept

    def erased(self) -> "Kept":
        """Only its name stays, and when it came."""
        record = Record(
            learned=0, matrix_row=[], signs=[], is_update=self.record.is_update, time=self.record.time
        )
        return Kept(DomainInfo(name=self.domain.name, train=1, test=1, classes=[]), record, is_forgotten=True)


def move_last(loaded: LoadedRun, place: int) -> None:
    """Put the newest domain in the place of a forgotten one."""
    *kept, last = Kept.all_of(loaded)
    kept[place] = replace(last, record=last.record.changed(is_update=kept[place].record.is_update))
    rebuild(loaded, kept, loaded.rollback_depth)


def rebuild(loaded: LoadedRun, kept: Sequence[Kept], rollback_depth: int | None) -> None:
    """Exchange all of the run's versions, in memory. Those that a rollback can reach get a model."""
    run, manifest = loaded.run, _manifest_of(loaded, kept)
    first = Version.new(
        Record(learned=0, matrix_row=[None] * len(kept)),
        Snapshot(signs=[]),
        {FIXED: loaded.learner.fixed_state()},
    )
    run.info = run.info.changed(manifest=manifest, stream_digest="", stream_path=Path(), data_family=None)
    run.versions, signs = [first], set[int]()
    reach = 0 if rollback_depth is None else max(0, len(kept) - 1 - rollback_depth)
    with progress_bar("Rebuilding", len(kept) - reach) as advance:
        for number, own in enumerate(kept):
            signs |= set(own.record.signs)
            domains = manifest.domains[: number + 1] if own.record.is_update else manifest.domains
            snapshot = Snapshot(
                manifest=manifest.model_copy(update={"domains": domains}),
                settings=loaded.changes,
                signs=sorted(signs),
            )
            record = Record(
                **own.record.model_dump(include={"is_update", "learned_held_out", "signs", "level", "time"}),
                learned=number + 1,
                learned_before=number,
                matrix_row=[None] * len(domains),
                forgotten=[number] if own.is_forgotten else [],
            )
            parts = _parts_of(own, number, loaded.encoded_form(manifest.inputs), manifest.classes)
            run.versions.append(Version.new(record, snapshot, parts))
            if number >= reach:
                loaded.learner.rebuild(
                    [earlier.stand_ins for earlier in kept[: number + 1]], manifest.classes
                )
                run.versions[-1] = _with_model(loaded, record, snapshot, parts)
                advance(1)


def _with_model(loaded: LoadedRun, record: Record, snapshot: Snapshot, parts: dict[str, Arrays]) -> Version:
    """Its threshold and its intervals come from the newest stand-ins, until an update brings real rows."""
    if not (model := loaded.model_under(snapshot)):
        return Version.new(record, snapshot, parts | {"training": {}})
    data, numbers = EvalData(loaded), range(record.learned)
    if newest := next(filter(None, (data.made_up(number, 4000) for number in reversed(numbers))), None):
        attempt = Attempt.of(model, newest, data.inputs)
        snapshot = with_operating_point(snapshot, loaded.settings.train.aim, [attempt])
        model, parts = loaded.new_model(snapshot), parts | intervals_after(attempt, None)
    estimated = Estimates(data, numbers, model.manifest.classes).of(model)
    scores = [
        real or estimated.get(number)
        for number, real in enumerate(data.scores(model, map(data.test, numbers)))
    ]
    row = [*(found and found.score for found in scores), *record.matrix_row[len(scores) :]]
    return new_version(
        loaded,
        record.changed(matrix_row=row),
        snapshot.changed(scores=scores, estimated=sorted(estimated)),
        parts,
    )


def _manifest_of(loaded: LoadedRun, kept: Sequence[Kept]) -> Manifest:
    """With the classes, columns and categories that these domains have, and no figure of any other."""
    old = loaded.manifest
    classes = sorted(reduce(extended, (own.classes for own in kept), list[str]()), key=natural)
    classes = classes or (["(none)"] if old.classes else [])
    inputs, table, forms = (
        without_categories(old.inputs),
        old.table,
        [own.stand_ins.inputs for own in kept if own.stand_ins],
    )
    if inputs.columns and forms:
        used = {loose(column.name) for form in forms for column in form.columns or ()}
        gone = {column.name for column in inputs.columns if loose(column.name) not in used}
        columns = [
            column.model_copy(update={"gaps": False}) for column in inputs.columns if column.name not in gone
        ]
        inputs = reduce(
            united, forms, inputs.model_copy(update={"columns": columns, "shape": (len(columns),)})
        )
        if table:
            schemas = [
                schema.model_copy(update={"missing_share": None})
                for schema in table.columns
                if schema.name not in gone
            ]
            table = table.model_copy(update={"columns": schemas, "used": 0, "skipped": {}})
    domains = [
        own.domain.model_copy(update={"classes": sorted(positions(own.classes, classes).tolist())})
        for own in kept
    ]
    return old.model_copy(update={"classes": classes, "inputs": inputs, "table": table, "domains": domains})


def _parts_of(own: Kept, number: int, inputs: Inputs, classes: list[str]) -> dict[str, Arrays]:
    parts = {STAND_INS: own.stand_ins and own.stand_ins.to_arrays(), ROWS: own.rows}
    if own.test:
        (x, y, _), former_inputs, former_classes = own.test
        labels = np.take(positions(former_classes, classes), y) if classes else y
        parts[TEST] = {"x": aligned(x, former_inputs, inputs), "y": labels}
    return {domain_part(kind, number): arrays for kind, arrays in parts.items() if arrays}
