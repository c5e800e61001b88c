"""Conformal intervals around a predicted number.

A small additive model gives each row a scale. The errors that earlier models made on each domain before they
learned it, in units of the scale of that time, then say how many scales an interval must reach.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import Inputs
from cltool.errors import InputError
from cltool.evaluation.answers import Floats

if TYPE_CHECKING:
    from cltool.onnx_graph import Graph

FEWEST_ROWS, ROWS_IN_A_RAMP, MOST_ROWS = 10, 30, 8000
MOST_COLUMNS, RAMPS, CATEGORIES = 32, 6, 8
PENALTY, ITERATIONS = 20, 8
KEPT_ERRORS, KEPT_DOMAINS, DECAY = 200, 16, 0.9
MISSING = -3e38


@dataclass(frozen=True)
class Scale:
    """exp of a sum of ramps, each of which rises from 0 to 1 along the prediction or along one column."""

    places: NDArray[np.int64]
    """0 is the prediction, and the columns follow."""
    starts: Floats
    widths: Floats
    ends: Floats
    """Past its end a ramp is 0 again, which lets it stand for one category."""
    weights: Floats
    base: Floats

    @classmethod
    def fit(cls, x: NDArray[Any], predicted: Floats, errors: Floats, inputs: Inputs) -> Self:
        """A gamma regression of the absolute errors, by Fisher scoring."""
        rows = slice(None, None, -(-len(x) // MOST_ROWS))
        x, predicted, sizes = x[rows], predicted[rows], np.abs(errors[rows])
        sizes = sizes.clip(max=3 * np.quantile(sizes, 0.99, method="lower") or np.inf)
        is_category = [False, *(inputs.is_category or [False] * x.shape[1])[: _width(inputs)]]
        ramps = [
            (place, *ramp)
            for place, values in enumerate(_beside(x, predicted, len(is_category)).T)
            for ramp in _ramps(values[values > MISSING], is_category[place])
        ]
        places, *shapes = np.array(ramps, np.float64).reshape(-1, 4).T
        base = np.array(sizes.mean() or 1e-9 * (1 + np.abs(predicted).mean()))
        scale = cls(places.astype(np.int64), shapes[0], shapes[1], shapes[2], np.zeros(len(places)), base)
        design = scale._design(x, predicted)
        centre = design.mean(0)
        design, weights, offset = design - centre, scale.weights, 0.0
        inverse = np.linalg.inv(design.T @ design + PENALTY * np.eye(len(weights)))
        for _ in range(ITERATIONS if sizes.any() else 0):
            surprise = np.minimum(sizes / (base * np.exp(design @ weights + offset)), 10) - 1
            weights, offset = (
                weights + 0.7 * inverse @ (design.T @ surprise - PENALTY * weights),
                offset + surprise.mean(),
            )
        return replace(scale, weights=weights, base=np.asarray(base * np.exp(offset - centre @ weights)))

    def __call__(self, x: NDArray[Any], predicted: Floats) -> Floats:
        return self.base * np.exp(self._design(x, predicted) @ self.weights)

    def _design(self, x: NDArray[Any], predicted: Floats) -> Floats:
        values = _beside(x, predicted, self.places.max(initial=0) + 1)[:, self.places]
        return ((values - self.starts) / self.widths).clip(0, 1) * (values <= self.ends)

    def onnx_nodes(self, graph: "Graph", x: str, predicted: str) -> str:
        values = graph.op("Unsqueeze", predicted, [1])
        if self.places.any():
            values = graph.op("Concat", values, graph.cast(x, np.float64), axis=1)
        values = graph.op("Gather", values, self.places, axis=1)
        values = graph.op("Where", graph.op("IsNaN", values), MISSING, values)
        ramps = graph.op("Clip", graph.op("Div", graph.op("Sub", values, self.starts), self.widths), 0.0, 1.0)
        ramps = graph.op("Where", graph.op("LessOrEqual", values, self.ends), ramps, 0.0)
        total = graph.op("ReduceSum", graph.op("Mul", ramps, self.weights), [1], keepdims=0)
        return graph.op("Mul", graph.op("Exp", total), self.base)


@dataclass(frozen=True)
class Intervals:
    scale: Scale
    errors: Floats
    """(domains, KEPT_ERRORS): quantiles of the scaled errors in each of the latest domains."""
    rows: Floats
    """Behind each of those domains' errors."""

    @classmethod
    def first(cls, x: NDArray[Any], predicted: Floats, y: NDArray[Any], inputs: Inputs) -> Self | None:
        """From held-out rows alone. Each half is scaled by what the other shows."""
        if len(y) < FEWEST_ROWS:
            return None
        errors, halves = y - predicted, (slice(0, None, 2), slice(1, None, 2))
        scaled = [
            errors[own] / Scale.fit(x[other], predicted[other], errors[other], inputs)(x[own], predicted[own])
            for own, other in (halves, halves[::-1])
        ]
        return cls(
            Scale.fit(x, predicted, errors, inputs),
            _quantiles(np.concatenate(scaled)),
            np.array([len(y) / 4]),
        )

    def after(self, x: NDArray[Any], predicted: Floats, y: NDArray[Any]) -> Self:
        """With the errors on one more domain, which the model had not learned."""
        errors = np.concatenate([self.errors, _quantiles((y - predicted) / self.scale(x, predicted))])
        return replace(self, errors=errors[-KEPT_DOMAINS:], rows=np.append(self.rows, len(y))[-KEPT_DOMAINS:])

    def reach(self, percent: float) -> tuple[float, float]:
        """How many scales an interval reaches below and above the prediction."""
        if not 1 < percent < 100:
            raise InputError(f"--interval takes a percentage between 1 and 100, such as 90, not {percent:g}.")
        shares = np.minimum(self.rows, KEPT_ERRORS) * DECAY ** np.arange(len(self.rows))[::-1]
        order = self.errors.ravel().argsort()
        weights = np.repeat(shares, KEPT_ERRORS)[order]
        below = (weights.cumsum() - weights / 2) / weights.sum()
        tail = (1 - min(1, percent / 100 * (1 + 1 / self.rows.sum()))) / 2
        low, high = np.interp([tail, 1 - tail], below, self.errors.ravel()[order])
        return min(0, float(low)), max(0, float(high))

    def around(self, x: NDArray[Any], predicted: Floats, percent: float) -> Floats:
        """(2, rows): the lower and the upper ends."""
        return predicted + np.outer(self.reach(percent), self.scale(x, predicted))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return asdict(self.scale) | {"errors": self.errors, "rows": self.rows}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(
            Scale(**{name: arrays[name] for name in Scale.__dataclass_fields__}),
            arrays["errors"],
            arrays["rows"],
        )


def _width(inputs: Inputs) -> int:
    """How many of the first values may matter to the scale. A frozen encoder's features are too many."""
    return min(MOST_COLUMNS, len(inputs.columns or ()) if inputs.kind != "numbers" else inputs.shape[0])


def _beside(x: NDArray[Any], predicted: Floats, width: int) -> Floats:
    values = x.reshape(len(x), -1)[:, : width - 1]
    return np.nan_to_num(np.column_stack([predicted, values]).astype(np.float64), nan=MISSING)


def _ramps(values: Floats, is_category: bool) -> list[tuple[float, float, float]]:
    """The start, width and end of each. The knots are means of several rows, and so no row's own value."""
    if is_category:
        counts = np.bincount(values.astype(np.intp))
        return [
            (code - 1, 1, code) for code in np.argsort(-counts)[:CATEGORIES] if counts[code] >= ROWS_IN_A_RAMP
        ]
    groups = min(RAMPS + 1, len(values) // ROWS_IN_A_RAMP)
    knots = np.unique(
        [np.float32(group.mean()) for group in np.array_split(np.sort(values), groups)] if groups else []
    )
    return [(start, width, -MISSING) for start, width in zip(knots, np.diff(knots), strict=False)]


def _quantiles(errors: Floats) -> Floats:
    return np.quantile(errors, (np.arange(KEPT_ERRORS) + 0.5) / KEPT_ERRORS, method="weibull")[None]
