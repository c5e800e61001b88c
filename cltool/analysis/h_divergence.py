"""How well a discriminator tells one domain from another.

By Lemma 6 of CoSCL (Wang et al., 2022), the empirical H-divergence is 2 (1 - the two sides' miss rates).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from statistics import NormalDist

import torch
from torch import Tensor

from cltool.analysis.probes import BATCH, Pairings, Probes
from cltool.progress import Advance, progress_bar

HIDDEN_UNITS = {"linear": 0, "mlp": 32}
STEPS = 400
CONFIDENCE = 0.95
# The probe of CoSCL's supplement, C.2.
BRIEF_EPOCHS, BRIEF_LR = 10, 1e-4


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
    names: list[str], fitting: Sequence[Tensor], scoring: Sequence[Tensor], discriminator: str, space: str
) -> Divergence:
    """From each domain's (rows, features) to learn from, in random order, and to be scored on."""
    matrices, against_rest = torch.zeros(3, 1, 1), []
    if len(names) > 1:
        hidden = HIDDEN_UNITS[discriminator]
        with progress_bar("Training discriminators", 2 * STEPS + _brief_steps(fitting)) as advance:
            matrices = pairwise(fitting, scoring, hidden, advance)
            figures = each_against_rest(fitting, scoring, hidden, advance)
        against_rest = [AgainstRest(name, *row) for name, row in zip(names, figures.tolist(), strict=True)]
    matrix, lower, upper = matrices.tolist()
    return Divergence(names, matrix, lower, upper, CONFIDENCE, against_rest, space, discriminator)


def pairwise(fitting: Sequence[Tensor], scoring: Sequence[Tensor], hidden: int, advance: Advance) -> Tensor:
    """(3, domains, domains): the estimates, and the two ends of their intervals."""
    domains = len(fitting)
    pairings = Pairings.pairs(domains, fitting[0].device)
    probes = Probes(pairings, fitting, hidden, standardise=True)
    probes.converge(fitting, STEPS, advance)
    misses = probes.scores(scoring).error

    # Agresti and Caffo's interval adds a hit and a miss to each side, which keeps its coverage near 0 and 2.
    rows = misses.new_tensor([len(x) for x in scoring])[:, None]
    padded = (misses * rows + 1) / (rows + 2)
    variance = 2 * pairings.balanced(padded * (1 - padded) / (rows + 2))
    margin = 2 * NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * variance.sqrt()
    value, centre = _from_error(pairings.balanced(misses)), _from_error(pairings.balanced(padded))
    figures = torch.stack([value, value.minimum(centre - margin), value.maximum(centre + margin)]).clamp(0, 2)

    matrices = torch.zeros(3, domains, domains)
    first, second = torch.triu_indices(domains, domains, offset=1)
    matrices[:, first, second] = matrices[:, second, first] = figures.cpu()
    return matrices


def each_against_rest(
    fitting: Sequence[Tensor], scoring: Sequence[Tensor], hidden: int, advance: Advance
) -> Tensor:
    """(domains, 4): the figures of `AgainstRest`."""
    pairings = Pairings.one_against_rest(len(fitting), fitting[0].device)
    converged = Probes(pairings, fitting, hidden, standardise=True)
    converged.converge(fitting, STEPS, advance)
    brief = Probes(pairings, fitting, hidden=0, standardise=False)
    brief.fit(fitting, _brief_steps(fitting), BRIEF_LR, advance)
    loss, error = map(pairings.balanced, converged.scores(scoring))
    brief_loss = pairings.balanced(brief.scores(scoring).loss)
    return torch.stack([loss, error, _from_error(error).clamp(0, 2), brief_loss], dim=1)


def _brief_steps(fitting: Sequence[Tensor]) -> int:
    return BRIEF_EPOCHS * ceil(max(map(len, fitting)) / BATCH)


def _from_error(balanced_error: Tensor) -> Tensor:
    return 2 * (1 - 2 * balanced_error)
