"""Scoring a run's versions again. Only a figure whose rows or model are gone stays as it was stored."""

from dataclasses import replace

from cltool.evaluation.targets import AnyScores
from cltool.learners.base import MODEL
from cltool.named_numbers import NamedNumbers
from cltool.progress import progress_bar
from cltool.runs.eval_data import Estimates, EvalData
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.results import Summary


def rescored(loaded: LoadedRun, eval_data: EvalData | None = None, threshold: NamedNumbers = ()) -> Summary:
    """`threshold` holds for the current version, which ends up loaded."""
    run, data, stored = loaded.run, eval_data or EvalData(loaded), Summary(loaded.run)
    newest, snapshot, records = loaded.learned - 1, stored.snapshot, []
    with progress_bar("Scoring", len(run.versions)) as advance:
        for version, stored_row in zip(run.versions, [stored.untrained, *stored.matrix], strict=True):
            row = list(stored_row)
            if MODEL in version and version is not run.head:
                loaded.load(version)
                if model := loaded.model_of(version):
                    row = [
                        data.score(model, data.test(n)) if data.has_test(n) else old
                        for n, old in enumerate(row)
                    ]
                if model and 0 < version.record.learned == newest and data.has_test(newest):
                    model = replace(model, target=model.target.with_classes(loaded.manifest.classes))
                    snapshot = snapshot.changed(before=data.scores(model, [data.test(newest)])[0])
            records.append(version.record.changed(matrix_row=row, rescored=[], is_update=False))
            advance(1)
    loaded.load(run.head)
    if not (own := loaded.model_of(run.head)):
        return stored
    model = replace(own, target=own.target.with_thresholds(threshold))
    known: list[AnyScores | None] = [*snapshot.scores, *[None] * loaded.learned][: loaded.learned]
    estimates = Estimates(data, range(loaded.learned), loaded.manifest.classes)
    moved = estimates.moved(known, estimates.of(own), model) if threshold else {}
    real = data.scores(model, map(data.test, range(loaded.learned)))
    scores = [real[n] or moved.get(n) or (None if threshold else known[n]) for n in range(loaded.learned)]
    row = [found.score if found else None for found in scores]
    row += [
        data.score(model, data.test(n)) if data.has_test(n) else old
        for n, old in enumerate(stored.matrix[-1])
        if n > newest
    ]
    validation = (
        [data.score(model, data.validation(n)) for n in range(loaded.learned)]
        if data.stream and not data.is_updated
        else None
    )
    records[-1] = records[-1].changed(matrix_row=row, validation=validation or records[-1].validation)
    estimated = sorted({*moved, *(n for n in snapshot.estimated if not real[n])})
    thresholds = {
        loaded.manifest.classes[label]: p for label, p in getattr(model.target, "thresholds", {}).items()
    }
    return Summary(run, records, snapshot.changed(scores=scores, estimated=estimated, thresholds=thresholds))
