"""H, the model as it was before the current domain."""

from copy import deepcopy

import torch
from torch import Tensor

from cltool.methods.base import Pass
from cltool.methods.samples import Domain, Samples
from cltool.models.network import Network


class Teacher:
    """Not a module, so that it is neither saved nor woken by `train()`."""

    def __init__(self, model: Network, domain: Domain, memory: Samples, augmented: bool) -> None:
        self.model = deepcopy(model).eval().requires_grad_(False)
        # A cache is exact only for fixed inputs, and pays only if most of them come up.
        self.cached = not augmented and 2 * domain.steps * domain.batch_size >= len(domain.samples)
        if self.cached:
            self.domain_logits = self.model.logits(domain.samples.x)
            self.memory_logits, self.memory_features, _ = self.model(memory.x)

    def __call__(self, step: Pass) -> tuple[Tensor, Tensor]:
        """H's logits for all rows of a pass, and its features for the replayed ones."""
        if not self.cached:
            logits, features, _ = self.model(step.x)
            return logits, step.split(features)[1]
        slots = step.replay.index if step.replay else step.batch.index[:0]
        logits = torch.cat([self.domain_logits[step.batch.index], self.memory_logits[slots]])
        return logits, self.memory_features.index_select(0, slots)
