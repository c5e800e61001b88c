"""A run's results, gathered from its checkpoints' records."""

from collections.abc import Sequence
from dataclasses import asdict

from cltool.data.manifest import Manifest
from cltool.evaluation import metrics
from cltool.evaluation.class_scores import Baseline, Scores
from cltool.evaluation.number_scores import NumberBaseline, NumberScores
from cltool.evaluation.results import Results
from cltool.evaluation.standing import CurrentScores
from cltool.runs.checkpoint import Record, forgotten_in
from cltool.runs.folder import Run


def accuracies(records: Sequence[Record]) -> list[list[float | None]]:
    """A row for each checkpoint, from the untrained one."""
    *earlier, last = records
    rows, forgotten = (
        [*(last.rescored or (each.accuracy for each in earlier)), last.accuracy],
        forgotten_in(records),
    )
    return [[None if number in forgotten else value for number, value in enumerate(row)] for row in rows]


def _higher_is_better(manifest: Manifest, records: Sequence[Record]) -> metrics.Matrix:
    return metrics.negated(accuracies(records)) if manifest.target else accuracies(records)


def standing_of(manifest: Manifest, records: Sequence[Record]) -> CurrentScores:
    last, forgotten = records[-1], forgotten_in(records)
    scores = {manifest.names[n]: each for n, each in enumerate(last.scores) if n not in forgotten}
    falls = metrics.falls(_higher_is_better(manifest, records)[1:], forgotten)
    return CurrentScores(manifest.classes, scores, manifest.names[last.learned - 1], last.before, falls)


def summarise(run: Run, records: Sequence[Record]) -> Results:
    info = run.info()
    trained, last, manifest = records[1:], records[-1], info.manifest_after(records)
    (untrained, *matrix), forgotten = accuracies(records), forgotten_in(records)
    start, *ordered = _higher_is_better(manifest, records)
    standing, target = standing_of(manifest, records), manifest.target
    is_whole = all(standing.scores.values())
    by_class, errors = (standing.scored(Scores), standing.scored(NumberScores)) if is_whole else ([], [])
    baseline = Baseline.of(by_class, manifest.classes) if by_class and not manifest.tasks else None
    score = metrics.average(last.accuracy[n] for n in range(last.learned) if n not in forgotten)
    validation = metrics.mean_of_known(last.validation)
    return Results(
        run=str(run.path),
        method=info.method,
        seed=info.seed,
        domains=manifest.names,
        forgotten=[manifest.names[number] for number in sorted(forgotten)],
        learned=last.learned,
        complete=last.learned == len(manifest.domains),
        target=target,
        acc=None if target else score,
        auc=metrics.mean_of_known(each.auc for each in by_class),
        mae=score if target else None,
        rmse=metrics.average(each.rmse for each in errors),
        r2=metrics.mean_of_known(each.r2 for each in errors),
        baseline=NumberBaseline.of(errors) if errors else baseline,
        next=metrics.next_accuracy(matrix, forgotten),
        bwt=metrics.backward_transfer(ordered, forgotten),
        fwt=metrics.forward_transfer(ordered, start, forgotten),
        forgetting=metrics.forgetting(ordered, forgotten),
        validation_acc=None if target else validation,
        validation_mae=validation if target else None,
        matrix=matrix,
        untrained=untrained,
        coefficients=[
            {"domain": record.learned} | record.details["coefficients"]
            for record in trained
            if "coefficients" in record.details
        ],
        parameters=last.parameters,
        state_bytes=last.state_bytes,
        steps=sum(record.steps for record in trained),
        train_seconds=sum(record.train_seconds for record in trained),
    )


def save_results(run: Run, records: Sequence[Record]) -> Results:
    run.save_results(asdict(results := summarise(run, records)))
    return results
