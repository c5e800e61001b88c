"""CoSCL's forward transfer, which is measured against each domain learned alone."""

from dataclasses import dataclass, replace

from cltool.evaluation.metrics import Matrix, transfer_over_scratch
from cltool.evaluation.scoring import score
from cltool.neural.training.data import load_domain, step_budget
from cltool.progress import progress_bar
from cltool.runs.eval_data import EvalData
from cltool.runs.loaded_run import LoadedRun


@dataclass(frozen=True)
class Scratch:
    accuracy: list[float | None]
    """Of each domain when the untrained model learns it first."""
    fwt_scratch: float | None


def from_scratch(loaded: LoadedRun, eval_data: EvalData, matrix: Matrix) -> Scratch:
    trainer, numbers = loaded.trainer, range(loaded.learned)
    stream, scores = eval_data.require_stream(numbers[-1]), []
    with progress_bar("Learning each alone", step_budget(stream, numbers, trainer.settings)) as advance:
        for number in numbers:
            domain = replace(load_domain(stream, [number], trainer.settings, trainer.device), number=0)
            with loaded.at(loaded.checkpoints[0]):
                trainer.learn_domain(domain, advance)
                scores.append(score(trainer.deployed, eval_data.test(number)))
    return Scratch(scores, transfer_over_scratch(matrix, scores))
