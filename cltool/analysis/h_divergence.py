"""How well a discriminator tells one domain from another.

By Lemma 6 of CoSCL (Wang et al., 2022), the empirical H-divergence is 2 (1 - the two sides' miss rates).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.analysis.probes import BATCH, Pairings, Points, Probes
from cltool.progress import Advance, progress_bar
from cltool.seeds import derive_seed

HIDDEN_UNITS = {"linear": 0, "mlp": 32}
STEPS = 400
CONFIDENCE = 0.95
# The probe of CoSCL's supplement, C.2.
BRIEF_EPOCHS = 10
BRIEF_LR = 1e-4


@dataclass(frozen=True)
class AgainstRest:
    """One domain against all the others. A loss near ln 2 means that they cannot be told apart."""

    domain: str
    loss: float
    error: float
    divergence: float
    brief_loss: float
    """Of CoSCL's own short probe on unscaled values, which depends on their scale."""


@dataclass(frozen=True)
class Discrimination:
    """The figures of `AgainstRest` for the model that had `learned` domains, as means over those."""

    learned: int
    loss: float
    error: float
    divergence: float
    brief_loss: float


@dataclass(frozen=True)
class Divergence:
    domains: list[str]
    matrix: list[list[float]]
    lower: list[list[float]]
    upper: list[list[float]]
    confidence: float
    one_against_rest: list[AgainstRest]
    space: str
    """What was compared: inputs or features."""
    discriminator: str
    over_time: list[Discrimination] | None = None


def estimate(
    names: list[str],
    fitting: Sequence[Points],
    scoring: Sequence[Points],
    discriminator: str,
    space: str,
    seed: int = 0,
) -> Divergence:
    """Compare all domains. Each has samples to learn from, in random order, and samples to be scored on."""
    matrices = np.zeros((3, 1, 1))
    against_rest = []
    if len(names) > 1:
        hidden = HIDDEN_UNITS[discriminator]
        with progress_bar("Training discriminators", 2 * STEPS + _brief_steps(fitting)) as advance:
            matrices = pairwise(fitting, scoring, hidden, seed, advance)
            figures = each_against_rest(fitting, scoring, hidden, seed, advance)
        against_rest = [AgainstRest(name, *row) for name, row in zip(names, figures.tolist(), strict=True)]
    matrix, lower, upper = matrices.tolist()
    return Divergence(names, matrix, lower, upper, CONFIDENCE, against_rest, space, discriminator)


def pairwise(
    fitting: Sequence[Points], scoring: Sequence[Points], hidden: int, seed: int, advance: Advance
) -> NDArray[Any]:
    """Return an array of (3, domains, domains): the estimates, and the two ends of their intervals."""
    domains = len(fitting)
    pairings = Pairings.pairs(domains)
    random = np.random.default_rng(derive_seed(seed, "discriminators", "pairs"))
    probes = Probes(pairings, fitting, hidden, standardise=True, random=random)
    probes.converge(fitting, STEPS, advance)
    figures = from_misses(pairings, probes.scores(scoring).error, list(map(len, scoring)))
    matrices = np.zeros((3, domains, domains))
    first, second = np.triu_indices(domains, k=1)
    matrices[:, first, second] = matrices[:, second, first] = figures
    return matrices


def from_misses(pairings: Pairings, misses: NDArray[Any], counts: Sequence[int]) -> NDArray[Any]:
    """Turn the miss rates on `counts` rows of each domain into (3, pairs): estimates and their intervals."""
    # Agresti and Caffo's interval adds a hit and a miss to each side, which keeps its coverage near 0 and 2.
    rows = np.array(counts)[:, None]
    padded = (misses * rows + 1) / (rows + 2)
    variance = 2 * pairings.balanced(padded * (1 - padded) / (rows + 2))
    margin = 2 * NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * np.sqrt(variance)
    value = _from_error(pairings.balanced(misses))
    centre = _from_error(pairings.balanced(padded))
    return np.clip([value, np.minimum(value, centre - margin), np.maximum(value, centre + margin)], 0, 2)


def each_against_rest(
    fitting: Sequence[Points], scoring: Sequence[Points], hidden: int, seed: int, advance: Advance
) -> NDArray[Any]:
    """Return an array of (domains, 4) with the figures of `AgainstRest`."""
    pairings = Pairings.one_against_rest(len(fitting))
    random = np.random.default_rng(derive_seed(seed, "discriminators", "against the rest"))
    converged = Probes(pairings, fitting, hidden, standardise=True, random=random)
    converged.converge(fitting, STEPS, advance)
    brief = Probes(pairings, fitting, hidden=0, standardise=False, random=random)
    brief.fit(fitting, _brief_steps(fitting), BRIEF_LR, advance)
    loss, error = map(pairings.balanced, converged.scores(scoring))
    brief_loss = pairings.balanced(brief.scores(scoring).loss)
    return np.stack([loss, error, _from_error(error).clip(0, 2), brief_loss], axis=1)


def _brief_steps(fitting: Sequence[Points]) -> int:
    return BRIEF_EPOCHS * ceil(max(map(len, fitting)) / BATCH)


def _from_error(balanced_error: NDArray[Any]) -> NDArray[Any]:
    return 2 * (1 - 2 * balanced_error)
