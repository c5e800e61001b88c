"""CoSCL's schedule, which follows the loss on the domain's validation samples."""

from math import inf
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from cltool.methods.base import Method
from cltool.methods.parts.optimizers import Optimizer

FACTOR = 3


class Plateau:
    """After `patience` epochs without a new best, the rate falls and the optimiser starts afresh."""

    def __init__(
        self, method: Method[Any], optimizer: Optimizer, held_out: tuple[Tensor, Tensor], patience: int
    ) -> None:
        self.method, self.optimizer, self.held_out, self.patience = method, optimizer, held_out, patience
        self.least, self.waited = inf, 0
        self.best: dict[str, Tensor] = {}

    def review(self) -> None:
        """Call this after each epoch. The loss has the method's penalty, but not the model's own loss."""
        model, (x, y) = self.method.model, self.held_out
        loss = float(F.cross_entropy(model.logits(x, model.tasks_of(y)), y) + self.method.added_loss())
        self.waited += 1
        if loss < self.least:
            self.least, self.waited = loss, 0
            self.best = {key: tensor.clone() for key, tensor in model.state_dict().items()}
        elif self.waited == self.patience:
            self.waited = 0
            self.optimizer.lr /= FACTOR
            self.optimizer.restart()

    def restore_best(self) -> None:
        if self.best:
            self.method.model.load_state_dict(self.best)
