"""The members' weights, from the products of their errors: a blend's squared error is w @ products @ w."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cltool.data.alignment import aligned
from cltool.learners.blend.model import MEMBERS, Model
from cltool.learners.rows import Floats
from cltool.learners.stand_ins import StandIns

POOLED, RECENT = ("trees", "random trees", "ridge"), ("recent trees", "recent ridge")
PRIOR = np.array([0.3, 0.25, 0.2, 0.25, 0, 0, 0])
PULL = 0.03
MOST_FOR_THE_MEAN = 0.6
"""The last member only tempers the others. One strange period must not leave it alone."""
OPPOSED = -0.25
"""A correlation."""
TRUSTED_ROWS = 200
"""Errors on this many rows count half."""
OLD_DOMAINS, OLD_ROWS = 12, 2400
NO_ERRORS: Floats = np.zeros((len(MEMBERS), len(MEMBERS)))


@dataclass(frozen=True)
class Trial:
    """What each member said of some rows, and the truth."""

    answers: Mapping[str, Floats] = field(default_factory=dict)
    truth: Floats = field(default_factory=lambda: np.empty((0, 1)))

    def __len__(self) -> int:
        return len(self.truth)

    def __add__(self, other: "Trial") -> "Trial":
        if not (self and other):
            return self or other
        answers = {member: np.vstack([own, other.answers[member]]) for member, own in self.answers.items()}
        return Trial(answers, np.vstack([self.truth, other.truth]))

    @classmethod
    def on_stand_ins(cls, model: Model, domains: Sequence[StandIns]) -> "Trial":
        if not domains:
            return Trial()
        places = np.linspace(0, len(domains) - 1, min(len(domains), OLD_DOMAINS)).round().astype(int)
        chosen, last = [domains[place] for place in places], slice(-(OLD_ROWS // len(places)), None)
        inputs = model.parts["ridge"].inputs
        x = np.concatenate([aligned(made.x[last], made.inputs, inputs) for made in chosen])
        truth = np.concatenate([made.expected(model.classes)[last] for made in chosen])
        return Trial(model.answers(x, inputs), truth.reshape(len(x), -1))

    @property
    def products(self) -> Floats:
        """As shares of the best member's error, so that all domains count alike."""
        if not self:
            return NO_ERRORS
        absent = np.mean(list(self.answers.values()), axis=0)
        errors = np.stack([(self.answers.get(member, absent) - self.truth).ravel() for member in MEMBERS])
        products = errors @ errors.T
        if self.truth.shape[1] > 1:
            # Real labels would scatter around probabilities that stand in for them.
            products += max(0, (1 - (self.truth**2).sum(axis=1)).sum())
        best = max(products.diagonal().min(), 1e-3 * products.diagonal().max()) or 1
        return np.asarray(products / best * len(self) / (len(self) + TRUSTED_ROWS))

    @property
    def shows_no_skill(self) -> bool:
        """Whether all other members did far worse than the mean. Such a change voids their record."""
        errors = {member: ((said - self.truth) ** 2).sum() for member, said in self.answers.items()}
        return bool(1.25 * errors.pop("recent mean", np.inf) < min(errors.values()))

    @property
    def opposes_the_recent(self) -> bool:
        """Whether the truth clearly falls where the answers of the recent members rise."""
        if not (said := [self.answers[member] for member in RECENT if member in self.answers]):
            return False
        truth, *said = (values - values.mean(axis=0) for values in (self.truth, *said))
        return all(
            (own * truth).sum() < OPPOSED * np.linalg.norm(own) * np.linalg.norm(truth) for own in said
        )

    def pooling_costs(self, share: float) -> bool:
        """Whether old domains clearly cost the pooled members this `share` of what can be learned."""
        if "recent ridge" not in self.answers or len(self) < 2:
            return False
        errors = {member: ((said - self.truth) ** 2).sum(axis=1) for member, said in self.answers.items()}
        pooled, recent = (
            min((errors[member] for member in members if member in errors), key=np.mean)
            for members in (POOLED, RECENT)
        )
        cost, gain = pooled - recent, errors["recent mean"] - recent
        doubt = 3 * cost.std() / np.sqrt(len(cost))
        return bool(cost.mean() > max(share * gain.mean(), recent.mean() / 20, doubt))


def best_weights(products: Floats, members: Collection[str]) -> Floats:
    """Of these `members`: not negative, with a sum of 1, and pulled towards the prior."""
    from scipy.optimize import nnls

    present = np.array([member in members for member in MEMBERS])
    own, prior = products[present][:, present], PRIOR[present] / PRIOR[present].sum()
    away = np.eye(len(prior)) - prior[:, None]
    # A poor member can cancel the others' errors by luck, so it pays for its weight.
    excess = own.diagonal() / (own.diagonal().min() or np.inf)
    spectrum, basis = np.linalg.eigh(own + np.diag(excess - excess.min()) + PULL * away.T @ away)
    root = np.sqrt(np.maximum(spectrum, 0))[:, None] * basis.T
    # The error grows with the square of the weights' sum, so any pull of that sum to 1 keeps the ratios.
    solution = nnls(np.vstack([root, np.ones(len(prior))]), np.append(np.zeros(len(prior)), 1))[0]
    weights = np.zeros(len(MEMBERS))
    weights[present] = np.where(solution > 0.005 * solution.sum(), solution, 0)
    weights /= weights.sum()
    if (spare := weights[-1] - MOST_FOR_THE_MEAN) > 0:
        weights[-1] -= spare
        weights += spare * best_weights(products, [member for member in members if member != "recent mean"])
    return weights
