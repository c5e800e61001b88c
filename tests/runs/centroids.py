"""A whole learner in NumPy: the nearest class mean."""

import numpy as np

from cltool.arrays import MODEL
from cltool.config.registry import register_method
from cltool.learners.base import Abilities, Learner, Predictor


class Distances(Predictor):
    def __init__(self, means):
        self.means = means

    def __call__(self, x, inputs, task=None):
        return -np.square(np.nan_to_num(x)[:, None] - self.means).sum(2)


@register_method("centroids")
class Centroids(Learner):
    """The nearest class mean."""

    abilities = Abilities(targets=("classes",))
    sums = counts = None

    def learn(self, domain, advance):
        x, y = domain.train.x, domain.train.y
        members = np.eye(len(domain.classes))[y].T
        sums, counts = members @ np.nan_to_num(x), members.sum(1)
        if self.sums is not None:
            sums[: len(self.sums)] += self.sums
            counts[: len(self.counts)] += self.counts
        self.sums, self.counts = sums, counts
        advance(1)

    def predictor(self):
        return None if self.sums is None else Distances(self.sums / self.counts.clip(1)[:, None])

    def state(self):
        return {MODEL: {"sums": self.sums, "counts": self.counts}}

    def load(self, state, learned):
        self.sums, self.counts = state[MODEL]["sums"], state[MODEL]["counts"]
