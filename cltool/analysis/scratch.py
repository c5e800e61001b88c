"""CoSCL's forward transfer, which is measured against each domain learned alone."""

from dataclasses import dataclass, replace

from cltool.evaluation.metrics import Matrix, Transfer
from cltool.progress import progress_bar
from cltool.runs.eval_data import EvalData
from cltool.runs.learning import domain_of
from cltool.runs.loaded_run import LoadedRun


@dataclass(frozen=True)
class Scratch:
    accuracy: list[float | None]
    """Of each domain when the untrained model learns it first."""
    fwt_scratch: float | None


def from_scratch(loaded: LoadedRun, eval_data: EvalData, matrix: Matrix) -> Scratch:
    stream, scores = eval_data.require_stream(loaded.learned - 1), []
    domains = [
        replace(domain_of(loaded, stream, [n]), number=0, is_update=True) for n in range(loaded.learned)
    ]
    with progress_bar("Learning each alone", sum(map(loaded.learner.work, domains))) as advance:
        for number, domain in enumerate(domains):
            with loaded.at(loaded.run.versions[0], to_learn=True):
                loaded.learner.learn(domain, advance)
                scores.append(eval_data.score(loaded.model, eval_data.test(number)))
    return Scratch(scores, Transfer(matrix).over_scratch(scores))
