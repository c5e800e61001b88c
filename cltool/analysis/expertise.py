"""Measure the accuracy of each of CoSCL's learners on each domain (the paper's supplement, C.1)."""

from dataclasses import dataclass

import torch

from cltool.analysis.networks import as_samples, network_of
from cltool.runs.eval_data import EvalData
from cltool.runs.loaded_run import LoadedRun


@dataclass(frozen=True)
class Expertise:
    """The accuracies of an ensemble's learners, with a row for each learner and a column for each domain."""

    accuracy: list[list[float]]
    """The accuracy in percent when the shared head sees only this learner's features."""
    relative: list[list[float]]
    """The learner's accuracy minus the mean of all learners on that domain."""


def expertise(loaded: LoadedRun, eval_data: EvalData) -> Expertise:
    """Score each learner of the run's final network alone on the test samples of each learned domain.

    A model without an ensemble is its own single learner, whichever classifier its method predicts with.
    """
    model = network_of(loaded)
    is_ensemble = loaded.state.settings.model.learners > 1
    columns = []
    for number in range(loaded.learned):
        samples = as_samples(eval_data.require_test(number))
        if is_ensemble:
            logits = model.learners_logits(samples.x, samples.task)
        else:
            logits = model.logits(samples.x, samples.task)[:, None]
        predicted = model.objective.decode(logits).cpu()
        columns.append(100 * (predicted == samples.y[:, None]).double().mean(0))
    accuracy = torch.stack(columns, dim=1)
    return Expertise(accuracy.tolist(), (accuracy - accuracy.mean(0)).tolist())
