"""Sketches of an encoder's features: a Gaussian for each domain and class, with one covariance."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.neural.methods.parts.probe import class_sums
from cltool.neural.methods.parts.samples import Domain
from cltool.neural.networks.tasks import RULED_OUT
from cltool.neural.training.switches import without_tf32

SHRINKAGE, DRIFT_RIDGE = 0.5, 3
"""Both are added to a diagonal, in units of its mean."""
EMPTY = -1e30
"""The score of a place that holds no Gaussian."""
LEAST_ROWS = 5
"""A Gaussian of fewer samples joins the nearest one of its class, if there is any."""


class FeatureSketches(nn.Module):
    """It has a row for each Gaussian, and at most `most` rows for each class."""

    domain: Tensor
    y: Tensor
    count: Tensor
    mean: Tensor
    scatter: Tensor
    """The sum over all samples of the outer product of the distance from their Gaussian's mean."""

    def __init__(self, width: int, most: int) -> None:
        super().__init__()
        self.most = most
        for name in ("domain", "y", "count"):
            self.register_buffer(name, torch.empty(0, dtype=torch.long))
        self.register_buffer("mean", torch.empty(0, width))
        self.register_buffer("scatter", torch.zeros(width, width))

    def __len__(self) -> int:
        return len(self.y)

    @without_tf32()
    def add(self, features: Tensor, domain: Domain) -> None:
        labels, positions = domain.samples.y.unique(return_inverse=True)
        sums, counts = class_sums(features, positions, len(labels))
        means = sums / counts[:, None]
        residuals = features - means[positions]
        self.scatter += residuals.T @ residuals
        rows = {
            "domain": torch.full_like(labels, domain.number),
            "y": labels,
            "count": counts.long(),
            "mean": means,
        }
        for name, values in rows.items():
            setattr(self, name, torch.cat([getattr(self, name), values]))
        for label in labels:
            self._thin_out(label)

    @without_tf32()
    def follow(self, before: Tensor, after: Tensor) -> None:
        """Move with the backbone, by the ridge regression of some samples' drift on their former features."""
        moments = _with_ridge(before.double().T @ before.double(), DRIFT_RIDGE)
        drift = torch.linalg.solve(moments, (before.T @ (after - before)).double()).float()
        drift.diagonal().add_(1)
        self.mean, self.scatter = self.mean @ drift, drift.T @ self.scatter @ drift

    def draw(self, count: int, class_weights: Tensor | None) -> tuple[Tensor, Tensor]:
        """Features and their labels."""
        rows = self.weights(class_weights).multinomial(count, replacement=True)
        factor = torch.linalg.cholesky(self.covariance(1e-3)).float()
        return self.mean[rows] + torch.randn_like(self.mean[rows]) @ factor.T, self.y[rows]

    def covariance(self, shrinkage: float) -> Tensor:
        return _with_ridge(self.scatter.double() / self.count.sum().clamp(min=1), shrinkage)

    def weights(self, class_weights: Tensor | None) -> Tensor:
        """Each Gaussian's weight. A class that `class_weights` lacks has the weight 1."""
        if class_weights is None:
            return self.count.float()
        known = len(class_weights)
        return self.count * F.pad(class_weights, (0, 1), value=1)[self.y.clamp(max=known)]

    @without_tf32()
    def discriminants(self, class_weights: Tensor | None, prior_rows: int = 0) -> tuple[Tensor, Tensor]:
        """Each Gaussian's weighted log density as a weight and a bias, less a term that all share.

        A mean is drawn, as if by `prior_rows` more samples, to its class's mean plus its domain's offset.
        """
        of_class = self._averaged(self.mean, self.y)
        expected = of_class + self._averaged(self.mean - of_class, self.domain)
        means = self.mean.lerp(expected, (prior_rows / (self.count + prior_rows))[:, None])
        centre = means.double().mean(0)  # which keeps the scores small
        means = means - centre
        weight = torch.linalg.solve(self.covariance(SHRINKAGE), means.T).T
        bias = self.weights(class_weights).log() - (weight * (means / 2 + centre)).sum(1)
        return weight.float(), bias.float()

    def places(self) -> Tensor:
        """Each Gaussian's place among those of its class."""
        earlier = (self.y[:, None] == self.y).tril(-1)
        return earlier.sum(1)

    def disclosure(self) -> str | None:
        if not (self.count < LEAST_ROWS).any():
            return None
        return f"The method stores the mean features of a class that has fewer than {LEAST_ROWS} samples."

    def forget(self, domain: int) -> None:
        """The covariance stays as it is."""
        kept = self.domain != domain
        self.scatter *= self.count[kept].sum() / self.count.sum().clamp(min=1)
        self._keep(kept)

    def _averaged(self, values: Tensor, groups: Tensor) -> Tensor:
        """For each Gaussian, the mean of `values` over the samples of its group."""
        distinct, positions = groups.unique(return_inverse=True)
        members = F.one_hot(positions, len(distinct)) * self.count[:, None]
        return ((members / members.sum(0)).T @ values)[positions]

    def _keep(self, rows: Tensor) -> None:
        for name in ("domain", "y", "count", "mean"):
            setattr(self, name, getattr(self, name)[rows])

    def _thin_out(self, label: Tensor) -> None:
        """Join the class's nearest two Gaussians, or the new one and its nearest if it is too small."""
        rows = (self.y == label).nonzero()[:, 0]
        is_small = len(rows) > 1 and bool(self.count[rows[-1]] < LEAST_ROWS)
        if not is_small and len(rows) <= self.most:
            return
        distances = torch.cdist(self.mean[rows], self.mean[rows]).fill_diagonal_(torch.inf)
        if is_small:
            distances[:-1] = torch.inf
        older, newer = sorted(rows[list(divmod(int(distances.argmin()), len(rows)))].tolist())
        gap, total = self.mean[newer] - self.mean[older], self.count[older] + self.count[newer]
        self.scatter += gap.outer(gap) * (self.count[older] * self.count[newer] / total)
        self.mean[older] += gap * (self.count[newer] / total)
        self.count[older] = total
        self._keep(torch.arange(len(self), device=rows.device) != newer)


class MixtureClassifier(nn.Module):
    """Bayes' rule on the sketches: a class's logit is the logarithm of its Gaussians' summed densities."""

    weight: Tensor
    bias: Tensor
    """Both have a place for each class and each of its Gaussians."""

    def __init__(
        self, encode: Callable[[Tensor], Tensor], width: int, classes: int, prior_rows: int = 0
    ) -> None:
        super().__init__()
        self.encode, self.prior_rows = encode, prior_rows
        self.register_buffer("weight", torch.zeros(classes, 1, width))
        self.register_buffer("bias", torch.zeros(classes, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.posterior(x).logsumexp(2)

    def posterior(self, x: Tensor) -> Tensor:
        """(rows, classes, places): the log probability of each Gaussian."""
        scores = F.linear(self.encode(x), self.weight.flatten(0, 1), self.bias.flatten())
        log_p = scores.log_softmax(1).clamp(min=RULED_OUT / 2)  # a class that is ruled out stays below
        return log_p.unflatten(1, self.bias.shape)

    def fit(self, sketches: FeatureSketches, classes: int, class_weights: Tensor | None) -> None:
        if not len(sketches):
            self.weight, self.bias = torch.zeros_like(self.weight), torch.zeros_like(self.bias)
            return
        (weight, bias), places = sketches.discriminants(class_weights, self.prior_rows), sketches.places()
        shape = classes, int(places.max()) + 1
        self.weight = weight.new_zeros(*shape, weight.shape[1]).index_put_((sketches.y, places), weight)
        self.bias = bias.new_full(shape, EMPTY).index_put_((sketches.y, places), bias)


def _with_ridge(moments: Tensor, share: float) -> Tensor:
    scale = moments.diagonal().mean().clamp(min=1e-3)
    return moments + share * scale * torch.eye(len(moments), device=moments.device)
