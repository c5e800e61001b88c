"""Ridge regression on the columns, and on random features of a few columns each."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cltool.data.alignment import FEWEST_ROWS
from cltool.learners.encoding import Encoding, by_column
from cltool.learners.rows import Floats, Integers, Rows, softmax

MOST_FLAGS, MOST_DIRECT = 192, 1280
SLAB_ROWS = 1024
APPEAL = 0.5
"""A column is drawn for a feature in proportion to this power of its relevance."""
PENALTIES = np.logspace(-2, 6, 33)


@dataclass(frozen=True)
class Terms:
    """Values on a common scale, whose far ends are squashed, and then flags for gaps and frequent values."""

    centre: Floats
    scale: Floats
    flagged: Integers
    """The column behind each flag."""
    levels: Floats
    """The value that raises each flag. Infinity stands for a gap."""

    @classmethod
    def fit(cls, rows: Rows, values: Floats) -> Self:
        centre, scale = np.array([_centre_and_scale(column) for column in values.T]).reshape(-1, 2).T
        flags = []
        is_category = rows.inputs.is_category
        for place in range(len(rows.inputs.columns or ())):
            levels, which, counts = np.unique(
                _filled(rows.x[:, place]), return_inverse=True, return_counts=True
            )
            shares = np.bincount(which, rows.weights) / rows.weights.sum()
            is_level = is_category[place] | np.isinf(levels) | (shares > 0.02)
            kept = is_level & (counts >= FEWEST_ROWS) & (counts < len(rows))
            flags += [(-share, place, level) for share, level in zip(shares[kept], levels[kept], strict=True)]
        _, flagged, levels = np.array(sorted(flags)[:MOST_FLAGS]).reshape(-1, 3).T
        return cls(
            centre.astype(np.float32),
            scale.astype(np.float32),
            flagged.astype(np.int64),
            levels.astype(np.float32),
        )

    def __call__(self, x: Floats, values: Floats) -> Floats:
        squashed = np.arcsinh((values.astype(np.float64) - self.centre) / self.scale)
        return np.hstack([np.nan_to_num(2 * squashed), _filled(x[:, self.flagged]) == self.levels])


@dataclass(frozen=True)
class Ridge:
    """terms @ direct + relu(terms @ projection + shift) @ hidden + bias gives logits, or a number."""

    encoding: Encoding
    terms: Terms
    projection: Floats
    shift: Floats
    direct: Floats
    hidden: Floats
    bias: Floats
    mean_terms: Floats
    """Those of the rows that it learned, from which effects are measured."""

    @property
    def sources(self) -> Integers:
        """The column behind each term."""
        return np.concatenate([self.encoding.sources, self.terms.flagged])

    def __call__(self, x: Floats) -> Floats:
        outputs = np.empty((len(x), len(self.bias)))
        for start in range(0, len(x), SLAB_ROWS):
            slab = x[start : start + SLAB_ROWS]
            terms = self.terms(slab, self.encoding(slab))
            features = terms @ self.projection
            np.maximum(np.add(features, self.shift, out=features), 0, out=features)
            outputs[start : start + SLAB_ROWS] = terms @ self.direct + features @ self.hidden + self.bias
        return outputs

    @property
    def average(self) -> Floats:
        features = np.maximum(self.mean_terms @ self.projection + self.shift, 0)
        return np.asarray(self.mean_terms @ self.direct + features @ self.hidden + self.bias)

    def effects(self, x: Floats, mixture: Floats) -> Floats:
        """What each column adds to (outputs - average) · `mixture`, by DeepLIFT's rescale rule."""
        effects, start = np.empty(x.shape), self.mean_terms @ self.projection + self.shift
        for first in range(0, len(x), SLAB_ROWS):
            rows = slice(first, first + SLAB_ROWS)
            moves = self.terms(x[rows], self.encoding(x[rows])) - self.mean_terms
            inner = moves @ self.projection
            gains = (np.maximum(start + inner, 0) - np.maximum(start, 0)) / np.where(inner == 0, 1, inner)
            slopes = (
                mixture[rows] @ self.direct.T + (mixture[rows] @ self.hidden.T * gains) @ self.projection.T
            )
            effects[rows] = by_column(moves * slopes, self.sources, x.shape[1])
        return effects


def fit_ridge(
    rows: Rows, width: int, rng: np.random.Generator, noise: float = 0, caution: float = 1.2
) -> tuple[Ridge, Floats]:
    """The model, and about what it would give for each row had that been left out.

    `noise` is the variance that real targets have around these, where these are a teacher's.
    """
    encoding = Encoding.fit(rows)
    values = encoding(rows.x)
    scaling = Terms.fit(rows, values)
    terms = scaling(rows.x, values).astype(np.float32)
    shares, total = rows.weights / rows.weights.sum(), rows.weights.sum()
    deviations = rows.y - rows.mean
    sources = np.concatenate([encoding.sources, scaling.flagged])
    pulls = (deviations / (np.abs(deviations).max() or 1) * shares[:, None]).astype(np.float32)
    relevance = ((terms.T @ pulls) ** 2).sum(axis=1) / (terms.var(axis=0) + 1e-3)
    projection, shift = _random_features(terms, sources, relevance, width, rng)
    direct = np.sort(np.argsort(-relevance, kind="stable")[:MOST_DIRECT])

    design = np.empty((len(rows), len(direct) + width), np.float32)
    design[:, : len(direct)] = terms[:, direct]
    features = np.matmul(terms, projection, out=design[:, len(direct) :])
    np.maximum(np.add(features, shift, out=features), 0, out=features)
    means = np.einsum("r,rf->f", shares.astype(np.float32), design)
    roots = np.sqrt(rows.weights)[:, None].astype(np.float32)
    design -= means
    design *= roots
    unit = np.abs(deviations).max() or 1
    solution, freedom = _solve(design, deviations / unit * roots, total, noise / unit**2, caution)
    fitted = design @ solution.astype(np.float32) / roots * unit
    leverage = freedom / total
    left_out = (fitted - leverage * deviations) / (1 - leverage)

    if rows.classes:
        slope, intercept = calibration(left_out, rows.y, rows.weights)
    else:
        slope, intercept = 1.0, rows.mean
    solution = solution * unit * slope
    direct_weights = np.zeros((terms.shape[1], rows.y.shape[1]))
    direct_weights[direct] = solution[: len(direct)]
    bias, mean_terms = intercept - means @ solution, np.round(np.einsum("r,rt->t", shares, terms), 2)
    ridge = Ridge(
        encoding, scaling, projection, shift, direct_weights, solution[len(direct) :], bias, mean_terms
    )
    return ridge, left_out * slope + intercept


def calibration(scores: Floats, y: Floats, weights: Floats) -> tuple[float, Floats]:
    """The slope and the intercepts under which the softmax of `scores` fits y best, by Newton's method."""
    step = max(1, scores.size // 50_000)
    total, prior = weights.sum(), np.average(y, axis=0, weights=weights)
    scores, y, shares = scores[::step], y[::step], weights[::step] / weights[::step].sum()
    # As in Platt's scaling, the targets are softened so that classes which never overlap get a finite slope.
    y = (y * total + prior) / (total + 1)
    size = y.shape[1]

    def loss(point: Floats) -> float:
        logs = np.log(softmax(point[0] * scores + point[1:]) + 1e-300)
        return float(-shares @ (y * logs).sum(axis=1))

    point = np.append(0, np.log(prior + 1e-9))
    for _ in range(25):
        p = softmax(point[0] * scores + point[1:])
        weighed, errors = p * shares[:, None], (p - y) * shares[:, None]
        centred = scores - (p * scores).sum(axis=1, keepdims=True)
        hessian = np.empty((size + 1, size + 1))
        hessian[0, 0] = (weighed * centred**2).sum()
        hessian[0, 1:] = hessian[1:, 0] = (weighed * centred).sum(axis=0)
        hessian[1:, 1:] = np.diag(weighed.sum(axis=0)) - weighed.T @ p
        gradient = np.append((errors * scores).sum(), errors.sum(axis=0))
        move = np.linalg.solve(hessian + 1e-7 * np.eye(size + 1), gradient)
        if gradient @ move < 1e-7:
            break
        before = loss(point)
        while loss(point - move) > before:
            move /= 2
        point = point - move
    return (float(point[0]), point[1:]) if point[0] > 0 else (0.0, np.log(prior + 1e-9))


def _solve(design: Floats, y: Floats, total: float, noise: float, caution: float) -> tuple[Floats, float]:
    """The weights and their degrees of freedom, at the penalty that generalised cross-validation picks."""
    spectrum, basis = np.linalg.eigh((design.T @ design).astype(np.float64))
    spectrum = np.maximum(spectrum, 0)
    along = basis.T @ (design.T @ y.astype(np.float32))
    # Below this, a penalty would be lost in the rounding of float32.
    penalties = np.maximum(PENALTIES, 1e-6 * spectrum.max(initial=0))[:, None]
    freedom = (spectrum / (spectrum + penalties)).sum(axis=1)
    explained = (spectrum + 2 * penalties) / (spectrum + penalties) ** 2 @ (along**2).sum(axis=1)
    errors = np.maximum((y**2).sum() - explained, 0) + noise * total + 1e-9
    spare = total - 1 - caution * freedom
    best = np.argmin(errors / np.maximum(spare, 1e-9) ** 2) if spare[-1] > 0 else -1
    return basis @ (along / (spectrum + penalties[best])[:, None]), float(freedom[best])


def _random_features(
    terms: Floats, sources: Integers, relevance: Floats, width: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Each feature sees all terms of a few columns, and bends somewhere within the rows' range."""
    appeal = np.bincount(sources, relevance, 1) ** APPEAL
    columns, appeal = len(appeal), appeal + 0.1 * appeal.mean() + 1e-30
    fan_in = rng.choice([1, 2, 2, 3, 3, 4, 6, columns], width)
    seen = (rng.exponential(size=(columns, width)) / appeal[:, None]).argsort(axis=0).argsort(axis=0) < fan_in
    projection = (rng.standard_normal((len(sources), width)) * seen[sources]).astype(np.float32)
    inner = terms[:: max(1, len(terms) // 1000)] @ projection
    spread = inner.std(axis=0)
    gain = np.where(spread > 1e-4, 1 / np.maximum(spread, 0.5), 0).astype(np.float32)
    shift = rng.uniform(-1.5, 1.5, width) - inner.mean(axis=0) * gain
    return projection * gain, shift.astype(np.float32)


def _centre_and_scale(values: Floats) -> tuple[float, float]:
    """They are rounded, so that they do not give away the values of a few rows."""
    values = np.sort(values[~np.isnan(values)].astype(np.float64))
    ends = (len(values) + 80) // 100
    inner = values[ends : len(values) - ends]
    if len(values) and inner[0] == inner[-1]:
        inner = values
    if not len(values) or inner[0] == inner[-1]:
        return 0.0, float(np.finfo(np.float32).max)
    scale = 2 ** (np.round(2 * np.log2(2 * inner.std())) / 2)
    return np.round(8 * inner.mean() / scale) * scale / 8, np.clip(scale, 1e-30, 1e38)


def _filled(x: Floats) -> Floats:
    return np.where(np.isnan(x), np.float32(np.inf), x)
