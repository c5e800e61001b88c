"""What each of CoSCL's learners is good at (its supplement, C.1)."""

from dataclasses import dataclass

import torch

from cltool.runs.eval_data import Evidence
from cltool.runs.loaded_run import Trained
from cltool.training.data import as_input


@dataclass(frozen=True)
class Expertise:
    """A row for each learner, and in it a value for each learned domain."""

    accuracy: list[list[float]]
    """Of the learner alone, through the shared head, in percent."""
    relative: list[list[float]]
    """Less the mean over the learners."""


def expertise(trained: Trained, evidence: Evidence) -> Expertise:
    model, columns = trained.learner.deployed, []
    for number in range(trained.learned):
        samples = evidence.require_test(number)
        said = model.learners_logits(*as_input(model, samples)).argmax(2).cpu()
        columns.append(100 * (said == samples[1][:, None]).double().mean(0))
    accuracy = torch.stack(columns, dim=1)
    return Expertise(accuracy.tolist(), (accuracy - accuracy.mean(0)).tolist())
