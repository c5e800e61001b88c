"""Scoring a run's checkpoints again, trusting no stored figure."""

from cltool.evaluation.scoring import domain_scores, score, score_validation
from cltool.progress import progress_bar
from cltool.runs.checkpoint import Record
from cltool.runs.eval_data import EvalData
from cltool.runs.loaded_run import LoadedRun


def rescored(loaded: LoadedRun, eval_data: EvalData) -> list[Record]:
    """The last checkpoint ends up loaded."""
    trainer, manifest, records, before = loaded.trainer, loaded.manifest, [], None
    classes, newest = len(manifest.classes), loaded.learned - 1
    with progress_bar("Scoring", len(loaded.checkpoints)) as advance:
        for checkpoint in loaded.checkpoints:
            checkpoint.restore(trainer)
            accuracy = [score(trainer.deployed, eval_data.test(n)) for n in range(len(manifest.domains))]
            records.append(checkpoint.record.model_copy(update={"accuracy": accuracy, "rescored": []}))
            if 0 < checkpoint.record.learned == newest:
                (before,) = domain_scores(trainer, [eval_data.test(newest)], classes)
            advance(1)
    scores = domain_scores(trainer, map(eval_data.test, range(loaded.learned)), classes)
    validation = records[-1].validation
    if eval_data.stream and not eval_data.updated:
        validation = score_validation(trainer.deployed, eval_data.stream, loaded.learned, trainer.settings)
    records[-1] = records[-1].model_copy(
        update={"scores": scores, "before": before, "validation": validation}
    )
    return records
