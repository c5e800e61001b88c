"""Stand-ins: made-up rows in place of a domain's real ones. docs/blend.md says what they reveal."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import FEWEST_ROWS, positions
from cltool.data.manifest import Inputs
from cltool.learners.ridge import fit_ridge
from cltool.learners.rows import Floats, Rows, softmax
from cltool.learners.synthesis import blurred, draw

COUNT, TEACHER_ROWS, TEACHER_WIDTH, MOST_ROWS = 1000, 8000, 384, 50_000


@dataclass(frozen=True)
class StandIns:
    inputs: Inputs
    """Its own columns, with only the categories that enough of the domain's rows have."""
    classes: list[str]
    """Those of the domain. A numeric target has none."""
    x: NDArray[np.float32]
    """In random order, so that any first few are a fair sample."""
    rows: int
    """How many real rows it stands for."""
    outcomes: NDArray[np.float32]
    """To score on: calibrated probabilities of its classes, or a column of numbers with real noise."""
    lessons: NDArray[np.float32]
    """To learn from: (teachers, *outcomes.shape). These are sharper, and less calibrated."""

    def expected(self, classes: Sequence[str]) -> NDArray[np.float64]:
        """(rows, classes) of probabilities, in the order given, or (rows,) of made-up targets."""
        outcomes = self.outcomes.astype(np.float64)
        return in_class_order(outcomes, self.classes, classes) if self.classes else outcomes[:, 0]

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        names = {"inputs": self.inputs.model_dump(mode="json"), "classes": self.classes, "rows": self.rows}
        return {"names": packed(names), "x": self.x, "outcomes": self.outcomes, "lessons": self.lessons}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Raises ValueError unless they are whole and consistent."""
        try:
            names = json.loads(arrays["names"].tobytes())
            inputs, classes, rows = Inputs.model_validate(names["inputs"]), names["classes"], names["rows"]
            x, outcomes, lessons = (arrays[name].astype(np.float32) for name in ("x", "outcomes", "lessons"))
            is_sound = (
                isinstance(classes, list)
                and all(isinstance(name, str) for name in classes)
                and isinstance(rows, int)
                and 0 < rows < 2**53
                and min(len(x), len(lessons)) > 0
                and x.shape[1:] == inputs.shape
                and outcomes.shape == lessons.shape[1:] == (len(x), len(classes) or 1)
                and np.isfinite(outcomes).all()
                and np.isfinite(lessons).all()
                and _has_known_codes(x, inputs)
            )
        except (KeyError, TypeError) as error:
            raise ValueError(f"the stand-ins are incomplete ({error})") from error
        if not is_sound:
            raise ValueError("the stand-ins' arrays do not fit together")
        return cls(inputs, classes, x, rows, outcomes, lessons)


def make_stand_ins(
    x: NDArray[Any], y: NDArray[Any], inputs: Inputs, classes: Sequence[str], seed: int, count: int = COUNT
) -> StandIns | None:
    """Labelled by a ridge. y holds positions among `classes`, or numbers. A tiny domain gets None."""
    if len(x) < FEWEST_ROWS:
        return None
    rng = np.random.default_rng(seed)
    some = np.sort(rng.permutation(len(x))[:MOST_ROWS])
    rows = Rows.of(x[some], y[some], inputs, classes)
    some = rng.permutation(len(rows))[:TEACHER_ROWS]
    taught = Rows(rows.inputs, rows.classes, rows.x[some], rows.y[some], rows.weights[some])
    teacher, left_out = fit_ridge(taught, TEACHER_WIDTH, rng)
    link = softmax if classes else np.asarray
    drawn = draw(rows, link(teacher(rows.x)), count, rng)
    answers = link(teacher(drawn.x))
    outcomes = answers if classes else with_noise(answers, left_out, taught.y, rows.y, rng)
    lessons = (answers if classes else within_range(answers, rows.y)).astype(np.float32)[None]
    made = drawn.x.reshape(-1, *inputs.shape).astype(np.float32)
    return StandIns(rows.inputs, rows.classes, made, len(x), outcomes.astype(np.float32), lessons)


def with_noise(
    answers: Floats, tried: Floats, truth: Floats, targets: Floats, rng: np.random.Generator
) -> Floats:
    """The `answers`, plus such errors as the teacher made on the `truth` where it `tried` like answers."""
    order = np.argsort(tried[:, 0], kind="stable")
    errors = (truth - tried)[order, 0]
    ranks = (answers[:, 0].argsort(kind="stable").argsort() + 0.5) / len(answers)
    near = np.abs(ranks + rng.uniform(-0.05, 0.05, len(ranks)))
    noise = errors[(np.minimum(near, 2 - near - 1e-9) * len(errors)).astype(np.intp)]
    noise = blurred(noise, errors, rng) if len(errors) >= FEWEST_ROWS else noise * rng.normal(size=len(noise))
    return within_range(answers + np.nan_to_num(noise)[:, None] - errors.mean(), targets)


def within_range(numbers: Floats, targets: Floats) -> Floats:
    """Clipped to the means of the lowest and of the highest few `targets`, which are no real extremes."""
    ordered, few = np.sort(targets[:, 0]), np.clip(len(targets) // 8, 3, FEWEST_ROWS)
    return np.asarray(np.clip(numbers, ordered[:few].mean(), ordered[-few:].mean()))


def in_class_order(values: Floats, own: Sequence[str], classes: Sequence[str]) -> NDArray[np.float64]:
    """Columns for the `own` classes as columns for `classes`. Any other class gets 0."""
    return np.pad(values.astype(np.float64), ((0, 0), (0, 1)))[:, positions(classes, own)]


def packed(names: Mapping[str, Any]) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(names).encode(), np.uint8)


def _has_known_codes(x: Floats, inputs: Inputs) -> bool:
    return not np.isinf(x).any() and all(
        np.isin(codes[~np.isnan(codes)], np.arange(len(column.categories))).all()
        for column, codes in zip(inputs.columns or (), x.T, strict=False)
        if column.categories is not None
    )
