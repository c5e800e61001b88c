"""The members' weights, from the products of their errors: a blend's squared error is weights @ that @ weights."""

from collections.abc import Collection, Mapping

import numpy as np

from cltool.learners.blend.model import MEMBERS
from cltool.learners.rows import Floats

PRIOR = np.array([0.25, 0.3, 0.25, 0.2, 0, 0, 0])
DECAY, PULL, END_SAY, OLD_SAY = 0.8, 0.05, 1.0, 0.5
TRUSTED_ROWS = 200
NO_ERRORS = np.zeros((len(MEMBERS), len(MEMBERS)))


def error_products(answers: Mapping[str, Floats], truth: Floats, noise: float = 0) -> Floats:
    """On a scale that makes all periods alike. Few rows count for less. An absent member errs as the rest do."""
    absent = np.mean(list(answers.values()), axis=0)
    errors = np.stack([(answers.get(member, absent) - truth).ravel() for member in MEMBERS])
    products = errors @ errors.T + noise
    return np.asarray(
        products / (np.median(products.diagonal()) or 1) * len(truth) / (len(truth) + TRUSTED_ROWS)
    )


def best_weights(products: Floats, members: Collection[str]) -> Floats:
    """Of these `members`: not negative, with a sum of 1, and pulled towards the prior."""
    from scipy.optimize import nnls

    present = np.array([member in members for member in MEMBERS])
    prior = PRIOR[present] / PRIOR[present].sum()
    away = np.eye(len(prior)) - prior[:, None]
    spectrum, basis = np.linalg.eigh(products[present][:, present] + PULL * away.T @ away)
    root = np.sqrt(np.maximum(spectrum, 0))[:, None] * basis.T
    # The error grows with the square of the weights' sum, so any pull of that sum to 1 leaves their ratios right.
    solution = nnls(np.vstack([root, np.ones(len(prior))]), np.append(np.zeros(len(prior)), 1))[0]
    weights = np.zeros(len(MEMBERS))
    weights[present] = np.where(solution > 0.005 * solution.sum(), solution, 0)
    return weights / weights.sum()
