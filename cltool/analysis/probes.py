"""Many discriminators between domains, trained at once.

Each domain's samples pass through all of its discriminators in one matrix product.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.neural.methods.parts.optimizers import Adam
from cltool.progress import Advance

BATCH = 128
"""Rows of each domain in a step. Equal numbers are what balances the sides."""
CHECK_EVERY = 20
EARLY_CHECKS = (3, 6, 12)
"""A faint difference is learned within a few steps, and after that noise is."""
WIDEST_RANGE = 6
SCORING_ROWS = 512


@dataclass(frozen=True)
class Pairings:
    """Which discriminators see each domain. All tensors are (domains, discriminators per domain)."""

    count: int
    which: Tensor
    side: Tensor
    """+1 or -1."""
    weight: Tensor
    """The domain's share of the discriminator's data: each side sums to ½."""

    @classmethod
    def pairs(cls, domains: int, device: torch.device) -> Self:
        """One for each pair, in the order of itertools.combinations. The earlier domain is the + side."""
        pairs = list(combinations(range(domains), 2))
        which = torch.tensor([[n for n, pair in enumerate(pairs) if d in pair] for d in range(domains)])
        side = torch.where(torch.tensor(pairs)[which, 0] == torch.arange(domains)[:, None], 1.0, -1.0)
        return cls(len(pairs), which.to(device), side.to(device), torch.full(side.shape, 0.5, device=device))

    @classmethod
    def one_against_rest(cls, domains: int, device: torch.device) -> Self:
        own = torch.eye(domains, device=device)
        which = torch.arange(domains, device=device).repeat(domains, 1)
        return cls(domains, which, 2 * own - 1, (own + (1 - own) / (domains - 1)) / 2)

    def balanced(self, values: Tensor) -> Tensor:
        """Each discriminator's mean of `values` over its domains, with the two sides weighing the same."""
        shares = (self.weight * values).flatten()
        return shares.new_zeros(self.count).index_add(0, self.which.flatten(), shares)


class Scores(NamedTuple):
    """Means over each domain's samples, laid out as in `Pairings`."""

    loss: Tensor
    error: Tensor


class Probes(nn.Module):
    """Linear discriminators, or ones with a layer of `hidden` units."""

    def __init__(self, pairings: Pairings, samples: Sequence[Tensor], hidden: int, standardise: bool) -> None:
        super().__init__()
        self.pairings, self.hidden = pairings, hidden
        count, features, device = pairings.count, samples[0].shape[1], samples[0].device
        self.shift, self.scale = torch.zeros(features, device=device), torch.ones(features, device=device)
        if samples[0].dtype == torch.uint8:
            self.scale /= 255
        if standardise:
            self.shift, self.scale = _scaling(samples)

        # Weights start at or near 0, so that directions without signal add no noise.
        spread = 0.01 * features**-0.5 if hidden else 0
        self.weight = nn.Parameter(spread * torch.randn(count, hidden or 1, features, device=device))
        self.bias = nn.Parameter(torch.zeros(count, hidden or 1, device=device))
        self.mix = nn.Parameter(torch.randn(count, hidden, device=device) / max(hidden, 1) ** 0.5)
        self.offset = nn.Parameter(torch.zeros(count, device=device))

    def margins(self, x: Tensor, domains: slice = slice(None)) -> Tensor:
        """From (domains, rows, features) to (domains, rows, discriminators): above 0 on the right side."""
        which = self.pairings.which[domains]

        def own(parameter: Tensor) -> Tensor:
            return parameter.index_select(0, which.flatten()).unflatten(0, which.shape)

        x = (x - self.shift).mul_(self.scale)
        units = own(self.weight).flatten(1, 2) @ x.mT
        units = units.unflatten(1, (which.shape[1], -1)) + own(self.bias)[..., None]
        if self.hidden:
            units = units.relu() * own(self.mix)[..., None]
        logits = units.sum(2) + own(self.offset)[..., None]
        return (logits * self.pairings.side[domains, :, None]).mT

    @torch.no_grad()
    def scores(self, samples: Sequence[Tensor]) -> Scores:
        losses, errors = [], []
        for d, x in enumerate(samples):
            margins = torch.cat(
                [self.margins(rows[None], slice(d, d + 1))[0] for rows in x.split(SCORING_ROWS)]
            )
            losses.append(F.softplus(-margins).mean(0))
            errors.append((1 - margins.sign()).mean(0) / 2)  # a tie is half an error
        return Scores(torch.stack(losses), torch.stack(errors))

    def fit(self, samples: Sequence[Tensor], steps: int, lr: float, advance: Advance) -> None:
        """Take `steps` at a constant rate."""
        optimizer = Adam(self.parameters(), lr)
        for _, batch in zip(range(steps), _batches(samples), strict=False):
            self._step(batch, optimizer)
            advance(1)

    def converge(self, samples: Sequence[Tensor], steps: int, advance: Advance) -> None:
        """Train on four fifths, and leave each discriminator where it did best on the rest."""
        fitting = [x[: len(x) - len(x) // 5] for x in samples]
        checking = [x[len(x) - max(1, len(x) // 5) :] for x in samples]
        # Adam moves each weight by about the rate, and so a unit by the rate times √features.
        lr = (0.1 if self.hidden else 0.3) * samples[0].shape[1] ** -0.5
        optimizer = Adam(self.parameters(), lr)
        best = [parameter.detach().clone() for parameter in self.parameters()]
        best_loss = self.pairings.balanced(self.scores(checking).loss)
        for step, batch in zip(range(1, steps + 1), _batches(fitting), strict=False):
            self._step(batch, optimizer)
            optimizer.lr.fill_(lr * (1 - step / steps))
            if step % CHECK_EVERY == 0 or step in EARLY_CHECKS:
                loss = self.pairings.balanced(self.scores(checking).loss)
                for kept, parameter in zip(best, self.parameters(), strict=True):
                    kept[loss < best_loss] = parameter.detach()[loss < best_loss]
                best_loss = loss.minimum(best_loss)
            advance(1)
        for kept, parameter in zip(best, self.parameters(), strict=True):
            parameter.data = kept

    def _step(self, batch: Tensor, optimizer: Adam) -> None:
        self.pairings.balanced(F.softplus(-self.margins(batch)).mean(1)).sum().backward()
        optimizer.step()


def _scaling(samples: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Each feature's mean, and the factor that brings it to about unit size."""
    summaries = ((*torch.var_mean(x.float(), 0, correction=0), *x.float().aminmax(dim=0)) for x in samples)
    variances, means, lows, highs = map(torch.stack, zip(*summaries, strict=True))
    deviation = (variances.mean(0) + means.var(0, correction=0)).sqrt()
    # By its deviation alone, a pixel that is nearly always 0 would become a huge outlier when it is not.
    size = deviation.maximum((highs.amax(0) - lows.amin(0)) / WIDEST_RANGE)
    return means.mean(0), torch.where(size > 0, 1 / size, 0)


def _batches(samples: Sequence[Tensor]) -> Iterator[Tensor]:
    while True:
        yield torch.stack([x[torch.randint(len(x), [BATCH], device=x.device)] for x in samples])
