"""CoSCL's forward transfer, which is measured against each domain learned alone."""

from dataclasses import dataclass, replace

from cltool.evaluation.metrics import Matrix, transfer_over_scratch
from cltool.progress import progress_bar
from cltool.runs.eval_data import Evidence
from cltool.runs.loaded_run import Trained
from cltool.training.data import accuracy, load_domain, load_held_out, step_budget


@dataclass(frozen=True)
class Scratch:
    accuracy: list[float | None]
    """Of each domain when the untrained model learns it first."""
    fwt_scratch: float | None


def from_scratch(trained: Trained, evidence: Evidence, matrix: Matrix) -> Scratch:
    learner, numbers = trained.learner, range(trained.learned)
    stream, scores = evidence.require_stream(numbers[-1]), []
    with progress_bar("Learning each alone", step_budget(stream, numbers, learner.settings)) as advance:
        for number in numbers:
            place = (stream, [number], learner.settings, learner.device)
            with trained.at(trained.checkpoints[0]):
                learner.learn(replace(load_domain(*place), number=0), advance, load_held_out(*place))
                scores.append(accuracy(learner.deployed, evidence.test(number)))
    return Scratch(scores, transfer_over_scratch(matrix, scores))
