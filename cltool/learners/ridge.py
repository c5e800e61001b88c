"""Ridge regression on the columns, and on random features of a few columns each."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cltool.learners.encoding import Encoding, by_column
from cltool.learners.rows import MIN_GROUP_ROWS, MIN_ROWS, Floats, Integers, Rows, calendar_columns

MAX_FLAGS = 192
MAX_DIRECT_TERMS = 1280
"""These two bound the cost, which grows with the cube of the terms. An encoder's features still fit."""
MAX_PROJECTED_FLAGS = 48
"""Random features see only the most frequent flags. All of them would double the time of a prediction."""
MIN_FLAG_SHARE = 0.02
"""A number that this share of the rows have, such as an hour of the day, gets a flag like a category."""
CHUNK_ROWS = 256
"""So many rows' features stay in the processor's cache."""
PENALTIES = np.logspace(-2, 6, 33)
RANGE_STEP = 0.25
"""A term's range is rounded outwards to a multiple of this, so that it shows no row's value."""


@dataclass(frozen=True)
class Terms:
    """Values on a common scale, and then flags for categories, missing values and frequent numbers."""

    centre: Floats
    scale: Floats
    low: Floats
    high: Floats
    """The range of each scaled value. It is clipped to that, so that the model does not extrapolate."""
    flagged: Integers
    """The column behind each flag."""
    levels: Floats
    """The value that raises each flag. Infinity stands for a missing value."""

    @classmethod
    def fit(cls, rows: Rows, values: Floats) -> Self:
        scalings = np.array([_scaling(column) for column in values.T], np.float32).reshape(-1, 4)
        flags = []
        is_category = rows.inputs.is_category
        for index in range(len(rows.inputs.columns or ())):
            column = _filled(rows.x[:, index])
            levels, which, counts = np.unique(column, return_inverse=True, return_counts=True)
            shares = np.bincount(which, rows.weights) / rows.weights.sum()
            is_frequent = shares > MIN_FLAG_SHARE
            if is_frequent.any() and not is_category[index]:  # A flag stores its number.
                is_frequent[which[rows.people.are_too_few(which, index, MIN_ROWS)]] = False
            is_frequent = (counts >= MIN_ROWS) & (np.isinf(levels) | is_frequent)
            kept = (is_category[index] | is_frequent) & (counts > 1) & (counts < len(rows))
            flags += [(-share, index, level) for share, level in zip(shares[kept], levels[kept], strict=True)]
        _, flagged, levels = np.array(sorted(flags)[:MAX_FLAGS]).reshape(-1, 3).T
        centre, scale, low, high = scalings.T
        return cls(centre, scale, low, high, flagged.astype(np.int64), levels.astype(np.float32))

    def __call__(self, x: Floats, values: Floats) -> Floats:
        scaled = np.clip(_squashed(values, self.centre, self.scale), self.low, self.high)
        scaled[np.isnan(scaled)] = 0
        return np.hstack([scaled, _filled(x)[:, self.flagged] == self.levels])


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
        seen = np.flatnonzero(self.projection.any(axis=1)).max(initial=-1) + 1
        projection = self.projection[:seen].astype(np.float64)
        for start in range(0, len(x), CHUNK_ROWS):
            chunk = x[start : start + CHUNK_ROWS]
            terms = self.terms(chunk, self.encoding(chunk))
            features = terms[:, :seen] @ projection
            np.maximum(np.add(features, self.shift, out=features), 0, out=features)
            outputs[start : start + CHUNK_ROWS] = terms @ self.direct + features @ self.hidden + self.bias
        return outputs

    @property
    def average(self) -> Floats:
        features = np.maximum(self.mean_terms @ self.projection + self.shift, 0)
        return np.asarray(self.mean_terms @ self.direct + features @ self.hidden + self.bias)

    def effects(self, x: Floats, mixture: Floats) -> Floats:
        """Return what each column adds to (outputs - average) · `mixture`, by DeepLIFT's rescale rule."""
        effects = np.empty(x.shape)
        start = self.mean_terms @ self.projection + self.shift
        for first in range(0, len(x), CHUNK_ROWS):
            rows = slice(first, first + CHUNK_ROWS)
            moves = self.terms(x[rows], self.encoding(x[rows])) - self.mean_terms
            inner = moves @ self.projection
            gains = (np.maximum(start + inner, 0) - np.maximum(start, 0)) / np.where(inner == 0, 1, inner)
            slopes = (
                mixture[rows] @ self.direct.T + (mixture[rows] @ self.hidden.T * gains) @ self.projection.T
            )
            effects[rows] = by_column(moves * slopes, self.sources, x.shape[1])
        return effects


def fit_ridge(
    rows: Rows,
    encoding: Encoding,
    width: int,
    rng: np.random.Generator,
    noise: float = 0,
    caution: float = 1.2,
    held_out: int = 0,
) -> tuple[Ridge, Floats]:
    """Return a model with `width` random features, and about what it would give for each row if left out.

    The first `held_out` rows are left out together and exactly.
    `noise` is the variance that real targets have around these, where these are soft labels.
    `caution` inflates the degrees of freedom, since generalised cross-validation tends to overfit.
    """
    rows = _without_running_time(rows)
    values = encoding(rows.x)
    scaling = Terms.fit(rows, values)
    terms = scaling(rows.x, values).astype(np.float32)
    total = rows.weights.sum()
    shares = rows.weights / total
    deviations = rows.y - rows.mean
    unit = np.abs(deviations).max() or 1
    sources = np.concatenate([encoding.sources, scaling.flagged])
    pulls = (deviations / unit * shares[:, None]).astype(np.float32)
    relevance = ((terms.T @ pulls) ** 2).sum(axis=1) / (terms.var(axis=0) + 1e-3)
    projection, shift = _random_features(terms, sources, relevance, values.shape[1], width, rng)
    direct = np.sort(np.argsort(-relevance, kind="stable")[:MAX_DIRECT_TERMS])

    design = np.empty((len(rows), len(direct) + width), np.float32)
    design[:, : len(direct)] = terms[:, direct]
    features = np.matmul(terms, projection, out=design[:, len(direct) :])
    np.maximum(np.add(features, shift, out=features), 0, out=features)
    means = np.einsum("r,rf->f", shares.astype(np.float32), design)
    roots = np.sqrt(rows.weights)[:, None].astype(np.float32)
    design -= means
    design *= roots
    targets = (deviations / unit * roots).astype(np.float32)
    gram = design.T @ design
    solution, freedom, penalty = _solve(gram, design.T @ targets, targets, total, noise / unit**2, caution)
    fitted = design @ solution.astype(np.float32) / roots * unit
    leverage = freedom / total
    left_out = (fitted - leverage * deviations) / (1 - leverage)
    if held_out:
        first = design[:held_out]
        rest = gram - first.T @ first + penalty * np.eye(len(gram))
        without = np.linalg.solve(rest, design[held_out:].T @ targets[held_out:])
        left_out[:held_out] = first @ without / roots[:held_out] * unit

    slope, intercept = calibration(left_out, rows.y, rows.weights) if rows.classes else (1.0, rows.mean)
    solution = solution * unit * slope
    direct_weights = np.zeros((terms.shape[1], rows.y.shape[1]))
    direct_weights[direct] = solution[: len(direct)]
    bias = intercept - means @ solution
    mean_terms = np.round(np.einsum("r,rt->t", shares, terms), 2)
    ridge = Ridge(
        encoding, scaling, projection, shift, direct_weights, solution[len(direct) :], bias, mean_terms
    )
    return ridge, left_out * slope + intercept


def calibration(scores: Floats, y: Floats, weights: Floats) -> tuple[float, Floats]:
    """Return the slope and the intercepts under which the softmax of `scores` fits y best."""
    from scipy.optimize import minimize

    total = weights.sum()
    prior = np.average(y, axis=0, weights=weights)
    some = slice(None, None, max(1, scores.size // 20_000))
    spread = scores.std(axis=0).max() or 1
    # Each class is a row here, since NumPy sums along the first axis far faster.
    scores = np.ascontiguousarray(scores[some].T) / spread
    shares = weights[some] / weights[some].sum()
    # As in Platt's scaling, the targets are softened so that classes which never overlap get a finite slope.
    y = np.ascontiguousarray(((y[some] * total + prior) / (total + 1)).T) * shares

    def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
        logits = point[0] * scores + point[1:, None]
        logits -= logits.max(axis=0)
        powers = np.exp(logits)
        sums = powers.sum(axis=0)
        errors = powers * (shares / sums) - y
        loss = shares @ np.log(sums) - (y * logits).sum()
        return float(loss), np.append((errors * scores).sum(), errors.sum(axis=1))

    start = np.append(0, np.log(prior + 1e-9))
    bounds = [(0, None)] + [(None, None)] * len(prior)
    best = minimize(loss_and_gradient, start, jac=True, bounds=bounds, method="L-BFGS-B").x
    return float(best[0] / spread), best[1:]


def _without_running_time(rows: Rows) -> Rows:
    """Blank the days elapsed and the week. They nearly follow from the month and the day, so a ridge would
    give them large opposite weights, which no longer cancel in the next month."""
    x = rows.x.copy()
    x[:, calendar_columns(rows.inputs, "elapsed", "week")] = np.nan
    return replace(rows, x=x)


def _solve(
    gram: Floats, moments: Floats, y: Floats, total: float, noise: float, caution: float
) -> tuple[Floats, float, float]:
    """Return the weights, their degrees of freedom, and the penalty from generalised cross-validation."""
    from scipy.linalg import eigh

    spectrum, basis = eigh(gram, driver="evd", check_finite=False)
    spectrum = np.maximum(spectrum, 0, dtype=np.float64)
    along = (basis.T @ moments).astype(np.float64)
    # Below this, a penalty would be lost in the rounding of float32.
    penalties = np.maximum(PENALTIES, 1e-6 * spectrum.max(initial=0))[:, None]
    freedom = (spectrum / (spectrum + penalties)).sum(axis=1)
    explained = (spectrum + 2 * penalties) / (spectrum + penalties) ** 2 @ (along**2).sum(axis=1)
    errors = np.maximum((y**2).sum(dtype=np.float64) - explained, 0) + noise * total + 1e-9
    spare = total - 1 - caution * freedom
    best = np.argmin(errors / np.maximum(spare, 1e-9) ** 2) if spare[-1] > 0 else -1
    return (
        basis @ (along / (spectrum + penalties[best])[:, None]),
        float(freedom[best]),
        float(penalties[best, 0]),
    )


def _random_features(
    terms: Floats, sources: Integers, relevance: Floats, first_flag: int, width: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draw features that each see all terms of a few columns, and bend somewhere within the rows' range.

    A column that is correlated with the target is likelier to be drawn.
    """
    appeal = np.sqrt(np.bincount(sources, relevance, 1))
    appeal += 0.1 * appeal.mean() + 1e-30
    columns = len(appeal)
    fan_in = rng.choice([1, 2, 2, 3, 3, 4, 6, columns], width)
    seen = (rng.exponential(size=(columns, width)) / appeal[:, None]).argsort(axis=0).argsort(axis=0) < fan_in
    projection = (rng.standard_normal((len(sources), width)) * seen[sources]).astype(np.float32)
    projection[first_flag + MAX_PROJECTED_FLAGS :] = 0
    inner = terms[:: max(1, len(terms) // 1000)] @ projection
    spread = inner.std(axis=0)
    gain = np.where(spread > 1e-4, 1 / np.maximum(spread, 0.5), 0).astype(np.float32)
    shift = rng.uniform(-1.5, 1.5, width) - inner.mean(axis=0) * gain
    return projection * gain, shift.astype(np.float32)


def _scaling(values: Floats) -> tuple[float, float, float, float]:
    """Return a column's centre, scale and scaled range, all rounded so as to give no row's value away."""
    values = np.sort(values[~np.isnan(values)]).astype(np.float64)
    ends = (len(values) + 80) // 100
    inner = values[ends : len(values) - ends]
    if len(values) and inner[0] == inner[-1]:
        inner = values
    if not len(values) or inner[0] == inner[-1]:
        return 0.0, 1.0, 0.0, 0.0
    scale = np.clip(2 ** (np.round(2 * np.log2(2 * inner.std())) / 2), 1e-30, 1e38)
    centre = np.round(8 * inner.mean() / scale) * scale / 8
    skipped = min(MIN_GROUP_ROWS - 1, (len(values) - 1) // 4)
    low, high = _squashed(values[[skipped, -1 - skipped]], centre, scale) / RANGE_STEP
    return centre, scale, np.floor(low) * RANGE_STEP, np.ceil(high) * RANGE_STEP


def _squashed(values: Floats, centre: Floats | float, scale: Floats | float) -> Floats:
    """Standardise the values. The far ends of a long tail are drawn in."""
    return np.asarray(2 * np.arcsinh((values.astype(np.float64) - centre) / scale))


def _filled(x: Floats) -> Floats:
    return np.where(np.isnan(x), np.float32(np.inf), x)
