"""CoSCL's forward transfer, which is measured against each domain learned alone."""

from dataclasses import dataclass

from cltool.analysis.networks import network_learner
from cltool.continual.new_domain import domain_of
from cltool.continual.scoring import score_domains
from cltool.evaluation.metrics import Matrix, Transfer
from cltool.progress import progress_bar
from cltool.runs.eval_data import EvalData
from cltool.runs.loaded_run import LoadedRun


@dataclass(frozen=True)
class Scratch:
    accuracy: list[float | None]
    """Of each domain when the untrained model learns it first."""
    fwt_scratch: float | None


def from_scratch(loaded: LoadedRun, eval_data: EvalData, matrix: Matrix) -> Scratch:
    stream = eval_data.require_stream(loaded.learned - 1)
    learner = network_learner(loaded)
    domains = [domain_of(loaded.state, stream, [n], number=0, is_update=True) for n in range(loaded.learned)]
    scores = []
    with progress_bar("Learning each alone", sum(map(learner.work, domains))) as advance:
        for number, domain in enumerate(domains):
            with loaded.at(loaded.run.versions[0], to_learn=True):
                learner.learn(domain, advance)
                cells = score_domains(loaded.model, eval_data.test, eval_data.inputs, [number]).cells
            scores.append(cells.get(number))
    return Scratch(scores, Transfer(matrix).over_scratch(scores))
