"""What the analyses of a network need of a run."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cltool.errors import InputError
from cltool.learners.base import Batch
from cltool.neural.learner import NetworkLearner
from cltool.neural.methods.parts.samples import Samples
from cltool.neural.networks.network import Network
from cltool.neural.training.trainer import Trainer
from cltool.runs.loaded_run import LoadedRun


def network_learner(loaded: LoadedRun) -> NetworkLearner:
    if not isinstance(loaded.learner, NetworkLearner):
        raise InputError(
            f"This analysis is about a network's weights and features, and {loaded.info.method} has none."
        )
    return loaded.learner


def trainer_of(loaded: LoadedRun) -> Trainer:
    return network_learner(loaded).trainer


def network_of(loaded: LoadedRun) -> Network:
    """For the samples of `EvalData`, which have been through any frozen encoder."""
    return trainer_of(loaded).deployed


def features_of(loaded: LoadedRun, x: NDArray[Any]) -> NDArray[np.float32]:
    """Compute the features that the loaded version's network gives the samples, on the run's device."""
    with network_learner(loaded).running():
        return network_of(loaded).features(torch.from_numpy(x)).float().cpu().numpy()


def as_samples(batch: Batch) -> Samples:
    x, y = torch.from_numpy(batch.x), torch.from_numpy(batch.y)
    return Samples.of(x, y, None if batch.task is None else torch.full_like(y, batch.task))


def training_rows(loaded: LoadedRun, number: int) -> int:
    return loaded.learner.training_rows(loaded.manifest.domains[number])
