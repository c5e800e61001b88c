"""CoSCL's schedule, which follows the loss on the domain's validation samples."""

from math import inf
from typing import Any

from torch import Tensor

from cltool.config.settings import TrainSettings
from cltool.neural.methods.base import Method
from cltool.neural.methods.parts.optimizers import Optimizer
from cltool.neural.methods.parts.samples import Samples

FACTOR = 3


class Plateau:
    """After `patience` epochs without a new best, the rate falls and the optimiser starts afresh."""

    def __init__(
        self, method: Method[Any], optimizer: Optimizer, validation: Samples, settings: TrainSettings
    ) -> None:
        self.method, self.optimizer, self.validation, self.settings = method, optimizer, validation, settings
        self.least, self.waited = inf, 0
        self.best: dict[Tensor, Tensor] = {}

    def goes_on(self) -> bool:
        """Call this after each epoch. The loss has the method's penalty, but not the model's own loss."""
        model, samples = self.method.model, self.validation
        loss = float(
            model.objective.loss(model.logits(samples.x, samples.task), samples.y) + self.method.added_loss()
        )
        self.waited += 1
        if loss < self.least:
            self.least, self.waited = loss, 0
            tensors = {*model.state_dict(keep_vars=True).values(), *self.optimizer.parameters}
            self.best = {tensor: tensor.detach().clone() for tensor in tensors}
        elif self.waited == self.settings.patience:
            self.waited = 0
            self.optimizer.lr /= FACTOR
            self.optimizer.restart()
            return float(self.optimizer.lr) >= self.settings.min_lr
        return True

    def restore_best(self) -> None:
        for tensor, best in self.best.items():
            tensor.detach().copy_(best)
