"""Synthetic rows, which a run keeps in place of a domain's real ones. docs/blend.md says what they reveal."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import aligned
from cltool.data.manifest import Inputs
from cltool.data.own.hashing import Hashes
from cltool.learners.encoding import Encoding, without_unreliable_categories
from cltool.learners.ridge import calibration, fit_ridge
from cltool.learners.rows import (
    MIN_GROUP_ROWS,
    MIN_ROWS,
    Floats,
    Rows,
    in_class_order,
    softmax,
)
from cltool.learners.synthesis import blurred, draw

COUNT = 1000
MAX_ROWS = 8000
TEACHER_WIDTH = 384
"""These three bound the cost of the rows that other methods keep for their data checks."""
MIN_CALIBRATION_ROWS = 50
"""With fewer held-out rows, the estimate of a temperature is worse than none."""


@dataclass(frozen=True)
class SyntheticRows:
    inputs: Inputs
    """Its own columns, with only the categories that the domain has."""
    classes: list[str]
    """Those of the domain. A numeric target has none."""
    x: NDArray[np.float32]
    """In random order, so that any first few are a fair sample."""
    rows: int
    """How many real rows it stands for."""
    weight: float
    """The sum of their weights."""
    outcomes: NDArray[np.float32]
    """Simulated targets: calibrated probabilities of its classes, or a column of numbers with real noise."""
    soft_labels: NDArray[np.float32]
    """To learn from: the teacher's probabilities or numbers. They are stored under the key `lessons`."""
    targets: NDArray[np.float32] | None = None
    """The true ones, in the form of `soft_labels`. Only a run that keeps its rows has them, and real `x`."""

    def beside(self, other: Self, count: int, rng: np.random.Generator) -> Self:
        """Mix these rows with `count` of the `other` ones, whose columns and classes they all have."""
        x = np.concatenate([self.x, aligned(other.x[:count], other.inputs, self.inputs)])
        outcomes, soft_labels = (
            np.vstack([own, in_class_order(theirs[:count], other.classes, self.classes)]).astype(np.float32)
            for own, theirs in [(self.outcomes, other.outcomes), (self.soft_labels, other.soft_labels)]
        )
        order = rng.permutation(len(x))
        return replace(
            self,
            x=x[order],
            rows=self.rows + other.rows,
            weight=self.weight + other.weight,
            outcomes=outcomes[order],
            soft_labels=soft_labels[order],
        )

    def expected(self, classes: Sequence[str]) -> NDArray[np.float64]:
        """Return (rows, classes) of probabilities in the order given, or (rows,) of simulated numbers."""
        outcomes = self.outcomes.astype(np.float64)
        return in_class_order(outcomes, self.classes, classes) if self.classes else outcomes[:, 0]

    @property
    def noise(self) -> float:
        """The squared error that the teacher is expected to have on a new row of the domain."""
        outcomes = self.outcomes.astype(np.float64)
        if self.classes:
            return max(0.0, float(1 - (outcomes**2).sum(axis=1).mean()))
        return float(((outcomes - self.soft_labels) ** 2).mean())

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        names = {
            "inputs": self.inputs.model_dump(mode="json"),
            "classes": self.classes,
            "rows": self.rows,
            "weight": self.weight,
        }
        lessons = self.soft_labels[None]
        targets = {} if self.targets is None else {"targets": self.targets}
        return {"names": packed(names), "x": self.x, "outcomes": self.outcomes, "lessons": lessons, **targets}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Raise ValueError unless they are whole and consistent."""
        try:
            names = json.loads(arrays["names"].tobytes())
            inputs = Inputs.model_validate(names["inputs"])
            classes = names["classes"]
            rows = names["rows"]
            weight = names.get("weight", rows)
            x, outcomes, lessons = (arrays[name].astype(np.float32) for name in ("x", "outcomes", "lessons"))
            is_valid = (
                isinstance(classes, list)
                and all(isinstance(name, str) for name in classes)
                and isinstance(rows, int)
                and 0 < rows < 2**53
                and 0 < weight < np.inf
                and min(len(x), len(lessons)) > 0
                and x.shape[1:] == inputs.shape
                and outcomes.shape == lessons.shape[1:] == (len(x), len(classes) or 1)
                and arrays.get("targets", outcomes).shape == outcomes.shape
                and np.isfinite(outcomes).all()
                and np.isfinite(lessons).all()
                and _has_known_codes(x, inputs)
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"the synthetic rows are incomplete ({error})") from error
        if not is_valid:
            raise ValueError("the synthetic rows' arrays do not fit together")
        # Format 4 stored the soft labels of two teachers.
        soft_labels = lessons.mean(axis=0, dtype=np.float64).astype(np.float32)
        return cls(inputs, classes, x, rows, float(weight), outcomes, soft_labels, arrays.get("targets"))


class Teacher(NamedTuple):
    """A model of one domain, which labels its synthetic rows."""

    predict: Callable[[Floats], Floats]
    """Gives probabilities, or a column of numbers."""
    held_out_predictions: Floats
    held_out_targets: Floats
    """What it predicted for some real rows without having learned them, and the truth."""


def make_synthetic_rows(
    x: NDArray[Any],
    y: NDArray[Any],
    inputs: Inputs,
    classes: Sequence[str],
    seed: int,
    count: int = COUNT,
    people: Hashes | None = None,
) -> SyntheticRows | None:
    """Let a ridge label the rows. y has positions among `classes`, or numbers. A tiny domain has none."""
    if len(x) < MIN_ROWS:
        return None
    rng = np.random.default_rng(seed)
    rows = Rows.of(x, y, inputs, classes, names=people)
    sample = without_unreliable_categories(rows.take(rng.permutation(len(rows))[:MAX_ROWS]))
    ridge, left_out = fit_ridge(sample, Encoding.fit(sample), TEACHER_WIDTH, rng)
    link = softmax if classes else np.asarray
    teacher = Teacher(lambda x: link(ridge(x)), link(left_out), sample.y)
    return synthesise(rows, teacher, count, rng)


def synthesise(
    rows: Rows, teacher: Teacher, count: int, rng: np.random.Generator, unit_weight: float = 1
) -> SyntheticRows:
    """Draw about `count` rows like these, and label them. A weight of 1 in `rows` means `unit_weight`."""
    sample = rows.take(np.sort(rng.permutation(len(rows))[: max(MAX_ROWS, 2 * count)]))
    return _labelled(draw(sample, teacher.predict(sample.x), count, rng), rows, teacher, rng, unit_weight)


def as_synthetic(
    rows: Rows, teacher: Teacher, most: int, rng: np.random.Generator, unit_weight: float
) -> SyntheticRows:
    """Return up to `most` real rows in the form of synthetic ones. Weighted rows are drawn by weight."""
    if np.ptp(rows.weights):
        count = min(most, 2 * len(rows))
        points = (np.arange(count) + rng.random()) * rows.weights.sum() / count
        chosen = rng.permutation(np.cumsum(rows.weights).searchsorted(points).clip(max=len(rows) - 1))
    else:
        chosen = rng.permutation(len(rows))[:most]
    labelled = _labelled(rows.x[chosen], rows, teacher, rng, unit_weight)
    return replace(labelled, targets=rows.y[chosen].astype(np.float32))


def _labelled(
    x: Floats, rows: Rows, teacher: Teacher, rng: np.random.Generator, unit_weight: float
) -> SyntheticRows:
    """Return the inputs x with the teacher's labels, as they stand for the real `rows`."""
    soft_labels = teacher.predict(x)
    if rows.classes:
        outcomes = _calibrated(soft_labels, teacher, rows.mean)
    else:
        limits = target_range(rows)
        outcomes = np.clip(soft_labels + _noise(soft_labels, teacher, rng), *limits)
        soft_labels = np.clip(soft_labels, *limits)
    return SyntheticRows(
        rows.inputs,
        rows.classes,
        x.reshape(-1, *rows.inputs.shape).astype(np.float32),
        len(rows),
        len(rows) * unit_weight,
        outcomes.astype(np.float32),
        soft_labels.astype(np.float32),
    )


def target_range(rows: Rows) -> tuple[float, float]:
    """Return the means of the lowest and of the highest few people's targets, which are no real extremes."""
    ordered = np.sort(rows.people.once_each(rows.y[:, 0], None))
    return float(ordered[:MIN_GROUP_ROWS].mean()), float(ordered[-MIN_GROUP_ROWS:].mean())


def packed(names: Mapping[str, Any]) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(names).encode(), np.uint8)


def _calibrated(probabilities: Floats, teacher: Teacher, class_shares: Floats) -> Floats:
    """Scale the probabilities by the temperature of the held-out rows, and to the domain's class shares."""
    truth = teacher.held_out_targets
    slope = 1.0
    if len(truth) >= MIN_CALIBRATION_ROWS:
        slope = calibration(np.log(teacher.held_out_predictions + 1e-6), truth, np.ones(len(truth)))[0]
    tempered = softmax(slope * np.log(probabilities + 1e-6))
    return _scaled_to(tempered, class_shares)


def _noise(predictions: Floats, teacher: Teacher, rng: np.random.Generator) -> Floats:
    """Draw for each prediction an error that the teacher made on a held-out row of about the same rank."""
    order = np.argsort(teacher.held_out_predictions[:, 0], kind="stable")
    errors = (teacher.held_out_targets - teacher.held_out_predictions)[order, 0]
    ranks = (predictions[:, 0].argsort(kind="stable").argsort() + 0.5) / len(predictions)
    near = np.abs(ranks + rng.uniform(-0.05, 0.05, len(ranks)))
    noise = errors[(np.minimum(near, 2 - near - 1e-9) * len(errors)).astype(np.intp)]
    noise = blurred(noise, errors, rng) if len(errors) >= MIN_ROWS else noise * rng.normal(size=len(noise))
    return np.asarray(np.nan_to_num(noise)[:, None] - errors.mean())


def _scaled_to(probabilities: Floats, class_shares: Floats) -> Floats:
    """Scale the probabilities to about these means, by iterative proportional fitting."""
    scaled = probabilities + 1e-6
    for _ in range(8):
        scaled = scaled * class_shares / scaled.mean(axis=0)
        scaled /= scaled.sum(axis=1, keepdims=True)
    return scaled


def _has_known_codes(x: Floats, inputs: Inputs) -> bool:
    return not np.isinf(x).any() and all(
        np.isin(codes[~np.isnan(codes)], np.arange(len(column.categories))).all()
        for column, codes in zip(inputs.columns or (), x.T, strict=False)
        if column.categories is not None
    )
