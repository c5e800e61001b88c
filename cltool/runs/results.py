"""A run's results, gathered from its checkpoints' records."""

from collections.abc import Sequence

from cltool.evaluation import metrics
from cltool.evaluation.results import Results
from cltool.runs.checkpoint import Record
from cltool.runs.folder import Run


def accuracies(records: Sequence[Record]) -> list[list[float | None]]:
    """A row for each checkpoint, from the untrained one."""
    *earlier, last = records
    return [*(last.rescored or (record.accuracy for record in earlier)), last.accuracy]


def summarise(run: Run, records: Sequence[Record]) -> Results:
    info = run.info()
    trained, last, names = records[1:], records[-1], info.manifest_after(records).names
    untrained, *matrix = accuracies(records)
    return Results(
        run=str(run.path),
        method=info.method,
        seed=info.seed,
        domains=names,
        learned=last.learned,
        complete=last.learned == len(names),
        acc=last.acc,
        bwt=metrics.backward_transfer(matrix),
        fwt=metrics.forward_transfer(matrix, untrained),
        forgetting=metrics.forgetting(matrix),
        validation_acc=metrics.average(score for score in last.validation if score is not None),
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
