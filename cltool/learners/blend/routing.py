"""Which expert answers a row, and how much it counts beside the pooled model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import aligned
from cltool.data.manifest import Inputs
from cltool.learners.blend.ensemble import Ensemble, widest
from cltool.learners.blend.support import Support
from cltool.learners.rows import Floats, flat, in_class_order
from cltool.learners.summarising import Summarised
from cltool.learners.synthetic_rows import SyntheticRows

NOWHERE = -1
WEIGHING_ROWS = 256
PROBING_ROWS = 64
"""So many of a site's synthetic rows weigh its expert, and test whether the router finds them."""
NOISY_EXPERT_ROWS = 25
"""An expert's own variance is taken as the noise times sqrt(this / its rows). On the validation rows of the
tables of sites, any value from 10 to 50 was within 1% of the best."""
PRIOR_ROWS = 100
"""For classes, the pooled model also counts as so many of a site's rows. A few rows of one class show no
noise, and would otherwise decide alone. This was not tuned."""
MIN_EXCLUDED_SHARE = 0.3
"""A range that excludes fewer of the other sites' rows would mostly turn away the site's own unusual ones."""
MIN_FOUND_SHARE = 0.7
"""If fewer of a site's own rows are found, its inputs do not tell it apart, and no row is sent to it."""


@dataclass(frozen=True)
class Route:
    """A site's prediction is weight · expert + (1 - weight) · pooled model + offset, within the bounds."""

    expert: Ensemble
    weight: float
    offset: float
    bounds: tuple[float, float]

    @classmethod
    def of(cls, group: Sequence[Summarised], pooled: Ensemble, classes: Sequence[str]) -> Self | None:
        """Weigh the mean of one site's experts against the pooled model, on the site's synthetic rows.

        The expert counts as far as it differs from the pooled model by more than its own variance explains.
        The pooled model is first moved to the site's mean target, so a small site needs to learn only that.
        """
        pairs = [(each.synthetic_rows, each.expert) for each in group if each.synthetic_rows and each.expert]
        if not pairs:
            return None
        domains = [domain for domain, _ in pairs]
        masses = [domain.weight for domain in domains]
        expert = Ensemble.mean_of([Ensemble.from_arrays(arrays) for _, arrays in pairs], masses)
        classes = sorted(classes)
        pieces = []
        for domain in domains:
            x = flat(domain.x[: int(np.ceil(WEIGHING_ROWS * domain.weight / sum(masses)))])
            labels = in_class_order(domain.soft_labels[: len(x)], domain.classes, classes)
            of_pool = pooled.predict(x, domain.inputs, classes)
            of_expert = expert.predict(x, domain.inputs, classes) if len(domains) > 1 else labels
            pieces.append((labels - of_pool, of_expert - of_pool))
        residuals, differences = map(np.concatenate, zip(*pieces, strict=True))
        level = 0.0 if classes else float(residuals.mean())
        noise = np.average([domain.noise for domain in domains], weights=masses)
        rows = sum(domain.rows for domain in domains)
        variance = noise * np.sqrt(NOISY_EXPERT_ROWS / rows)
        product = ((differences - level) * (residuals - level)).sum(axis=1).mean()
        square = ((differences - level) ** 2).sum(axis=1).mean()
        weight = float(np.clip(product / (square + variance or 1), 0, 1))
        if classes:
            weight *= rows / (rows + PRIOR_ROWS)
        return cls(expert, weight, (1 - weight) * level, widest([pooled.bounds, expert.bounds]))

    def scaled(self, factor: float) -> Self:
        """Return the route that goes only this share of the way from the pooled model."""
        return replace(self, weight=factor * self.weight, offset=factor * self.offset)

    def mixed(self, of_pool: Floats, of_expert: Floats) -> Floats:
        return (1 - self.weight) * of_pool + self.weight * of_expert


@dataclass(frozen=True)
class Router:
    """Sends a row that names no site to the site in whose support it lies, if there is exactly one."""

    supports: Sequence[Sequence[Support]]
    """For each site, that of each of its summaries."""
    telling_values: dict[int, int]
    """For each site that its inputs tell from the others, the position of the value that does so best."""

    @classmethod
    def of(cls, sites: Sequence[Sequence[SyntheticRows]], inputs: Inputs, is_sequence: bool) -> Self:
        """In a sequence, only a value that a domain always has can tell it, as a make or a latitude does.

        A range of values more likely marks a season, whose old expert is worse than the pooled model.
        """
        if len(sites) < 2:
            return cls([], {})
        supports = [[Support.of(domain, inputs) for domain in site] for site in sites]
        samples = [aligned(flat(site[0].x[:PROBING_ROWS]), site[0].inputs, inputs) for site in sites]
        x = np.concatenate(samples)
        owners = np.repeat(np.arange(len(sites)), list(map(len, samples)))
        exclusions = [
            own[0].violations(x[owners != number]).mean(axis=0) for number, own in enumerate(supports)
        ]
        supports = [
            [support.only(excluded >= MIN_EXCLUDED_SHARE) for support in own]
            for own, excluded in zip(supports, exclusions, strict=True)
        ]
        is_found = _only_site(supports, x) == owners
        telling_values = {}
        for number, excluded in enumerate(exclusions):
            if is_sequence:
                excluded *= supports[number][0].is_constant & (excluded >= MIN_FOUND_SHARE)
            if excluded.any() and is_found[owners == number].mean() >= MIN_FOUND_SHARE:
                telling_values[number] = int(excluded.argmax())
        return cls(supports, telling_values)

    def __call__(self, x: Floats) -> NDArray[np.intp]:
        """Return each row's site, or NOWHERE."""
        if not self.telling_values:
            return np.full(len(x), NOWHERE)
        sites = _only_site(self.supports, x)
        return np.where(np.isin(sites, list(self.telling_values)), sites, NOWHERE)


def _only_site(supports: Sequence[Sequence[Support]], x: Floats) -> NDArray[np.intp]:
    inside = np.array([np.any([each.contains(x) for each in own], axis=0) for own in supports])
    return np.where(inside.sum(axis=0) == 1, inside.argmax(axis=0), NOWHERE)
