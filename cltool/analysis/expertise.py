"""What each of CoSCL's learners is good at (its supplement, C.1)."""

from dataclasses import dataclass

import torch

from cltool.analysis.networks import as_samples, network_of
from cltool.runs.eval_data import EvalData
from cltool.runs.loaded_run import LoadedRun


@dataclass(frozen=True)
class Expertise:
    """A row for each learner, and in it a value for each learned domain."""

    accuracy: list[list[float]]
    """Of the learner alone, through the shared head, in percent."""
    relative: list[list[float]]
    """Less the mean over the learners."""


def expertise(loaded: LoadedRun, eval_data: EvalData) -> Expertise:
    model, columns = network_of(loaded), []
    for number in range(loaded.learned):
        samples = as_samples(eval_data.require_test(number))
        predicted = model.objective.decode(model.learners_logits(samples.x, samples.task)).cpu()
        columns.append(100 * (predicted == samples.y[:, None]).double().mean(0))
    accuracy = torch.stack(columns, dim=1)
    return Expertise(accuracy.tolist(), (accuracy - accuracy.mean(0)).tolist())
