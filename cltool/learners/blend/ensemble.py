"""A weighted mean of trees and ridges. An expert is one, and so is the pooled model."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.arrays import Arrays
from cltool.data.alignment import aligned, positions
from cltool.data.manifest import Inputs
from cltool.learners.blend.levels import Levels
from cltool.learners.blend.trees import MAX_LEAVES, Trees
from cltool.learners.ridge import Ridge
from cltool.learners.rows import Floats, Rows, in_class_order, softmax
from cltool.learners.synthetic_rows import packed

UNBOUNDED = (-np.inf, np.inf)
PATH_POINTS = 8
"""Of the integral that turns effects on logits into effects on a probability. The rest is spread evenly."""


@dataclass(frozen=True)
class Constant:
    average: Floats

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Return the function that predicts the mean target."""
        return cls(np.log(rows.mean + 1e-9) if rows.classes else rows.mean)

    def __call__(self, x: Floats) -> Floats:
        return np.tile(self.average, (len(x), 1))

    def effects(self, x: Floats, mixture: Floats) -> Floats:
        return np.zeros(x.shape)


Function = Trees | Ridge | Levels | Constant
KINDS = {kind.__name__: kind for kind in (Trees, Ridge, Levels, Constant)}


@dataclass(frozen=True)
class Member:
    """The sum of its functions is a number, or a logit for each of its own classes."""

    weight: float
    inputs: Inputs
    classes: list[str]
    functions: Sequence[Function]

    def outputs(self, x: Floats) -> Floats:
        return np.asarray(sum(function(x) for function in self.functions))

    @property
    def average(self) -> Floats:
        return np.asarray(sum(function.average for function in self.functions))

    def linked(self, outputs: Floats, classes: Sequence[str]) -> Floats:
        """Turn its outputs into probabilities of `classes`. Numbers stay as they are."""
        return in_class_order(softmax(outputs), self.classes, classes) if classes else outputs


@dataclass(frozen=True)
class Ensemble:
    members: Sequence[Member]
    """Their weights sum to 1."""
    bounds: tuple[float, float] = UNBOUNDED
    """The range of the numeric targets that it learned. The caller clips the final prediction to it."""

    @classmethod
    def mean_of(cls, ensembles: Sequence[Self], weights: Sequence[float]) -> Self:
        members = [
            replace(member, weight=member.weight * weight / sum(weights))
            for ensemble, weight in zip(ensembles, weights, strict=True)
            for member in ensemble.members
            if weight
        ]
        return cls(members, widest([ensemble.bounds for ensemble in ensembles]))

    def predict(self, x: Floats, inputs: Inputs, classes: Sequence[str]) -> NDArray[np.float64]:
        """Return the probabilities of `classes`, or a column of numbers. `inputs` describes x."""
        total = np.zeros((len(x), len(classes) or 1))
        for member, own in self._aligned(x, inputs):
            total += member.weight * member.linked(member.outputs(own), classes)
        return total

    def average(self, classes: Sequence[str]) -> Floats:
        """Return the prediction from which effects are measured."""
        averages = [member.weight * member.linked(member.average[None], classes) for member in self.members]
        return np.asarray(np.sum(averages, axis=0)[0])

    def effects(self, x: Floats, inputs: Inputs, classes: Sequence[str], labels: NDArray[np.intp]) -> Floats:
        """Return what each value adds to the average number, or to the probability of the row's label."""
        effects = np.zeros(x.shape)
        for member, own in self._aligned(x, inputs):
            slopes: Floats = np.ones((len(x), 1))
            if classes:
                own_labels = positions(classes, member.classes)[labels]
                slopes = _slopes(member.average, member.outputs(own), own_labels)
            indices = value_indices(member.inputs, inputs)
            for function in member.functions:
                own_effects = function.effects(own, member.weight * slopes)
                effects[:, indices[indices >= 0]] += own_effects[:, indices >= 0]
        return effects

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        forms = [member.inputs.model_dump(mode="json") for member in self.members]
        distinct = [form for index, form in enumerate(forms) if forms.index(form) == index]
        members = [
            {
                "inputs": distinct.index(form),
                "classes": member.classes,
                "kinds": [type(function).__name__ for function in member.functions],
            }
            for member, form in zip(self.members, forms, strict=True)
        ]
        arrays: dict[str, NDArray[Any]] = {
            "members": packed({"inputs": distinct, "members": members}),
            "weights": np.array([member.weight for member in self.members]),
            "bounds": np.array(self.bounds),
        }
        for number, member in enumerate(self.members):
            for index, function in enumerate(member.functions):
                arrays |= _flattened(function, f"{number}.{index}")
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Raise ValueError unless they make a model whose predictions are finite."""
        try:
            names = json.loads(arrays["members"].tobytes())
            forms = [Inputs.model_validate(form) for form in names["inputs"]]
            members = [
                Member(
                    float(arrays["weights"][number]),
                    forms[member["inputs"]],
                    member["classes"],
                    [
                        built(KINDS[kind], arrays, f"{number}.{index}")
                        for index, kind in enumerate(member["kinds"])
                    ],
                )
                for number, member in enumerate(names["members"])
            ]
            low, high = arrays["bounds"].tolist()
            return cls(members, (low, high)).checked()
        except (KeyError, TypeError, IndexError, AttributeError) as error:
            raise ValueError(f"the model's arrays do not fit together ({error})") from error

    def checked(self) -> Self:
        """Only NumPy reads the arrays, so a bad index or shape raises an error. This provokes it early."""
        is_valid = abs(sum(member.weight for member in self.members) - 1) < 1e-6
        is_valid &= self.bounds[0] <= self.bounds[1]
        for member in self.members:
            last_codes = np.zeros((1, np.prod(member.inputs.shape)), np.float32)
            for index, column in enumerate(member.inputs.columns or ()):
                last_codes[0, index] = len(column.categories or ()) - 1
            output = member.outputs(last_codes)
            is_valid &= output.shape == (1, len(member.classes) or 1) and bool(np.isfinite(output).all())
            for trees in member.functions:
                if isinstance(trees, Trees):
                    is_valid &= trees.leaves.shape == trees.sizes.shape == (len(trees.features), MAX_LEAVES)
                    is_valid &= bool(np.isfinite(trees.leaves).all())
        if not is_valid:
            raise ValueError("the model's arrays do not fit together")
        return self

    def _aligned(self, x: Floats, inputs: Inputs) -> Iterator[tuple[Member, Floats]]:
        """Yield each member with x under its own columns and categories, which neighbours mostly share."""
        form = inputs
        own = x
        for member in self.members:
            if member.inputs is not form:
                form = member.inputs
                own = aligned(x, inputs, form)
            yield member, own


def widest(bounds: Sequence[tuple[float, float]]) -> tuple[float, float]:
    return min(low for low, _ in bounds), max(high for _, high in bounds)


def value_indices(own: Inputs, given: Inputs) -> NDArray[np.intp]:
    """Return where each value of a row of `own` stands in a row of `given`, or -1."""
    if own.columns is None or given.columns is None:
        return np.arange(np.prod(own.shape))
    indices = positions((column.name for column in own.columns), [column.name for column in given.columns])
    return np.append(indices, len(given.columns) + np.arange(own.features))


def built(kind: Any, arrays: Arrays, name: str) -> Any:
    """Rebuild a dataclass of arrays from those whose keys start with `name`."""
    if not (isinstance(kind, type) and is_dataclass(kind)):
        return arrays[name]
    return kind(*(built(field.type, arrays, f"{name}.{field.name}") for field in fields(kind)))


def _flattened(value: Any, name: str) -> dict[str, NDArray[Any]]:
    if not is_dataclass(value):
        return {name: np.ascontiguousarray(value)}
    inner = (_flattened(getattr(value, field.name), f"{name}.{field.name}") for field in fields(value))
    return {key: array for arrays in inner for key, array in arrays.items()}


def _slopes(start: Floats, logits: Floats, labels: NDArray[np.intp]) -> Floats:
    """Integrate how a label's probability moves with each logit on the way from `start`."""
    chosen = labels[:, None] == np.arange(len(start))
    way = logits - start
    slopes = np.zeros_like(logits)
    for point in (np.arange(PATH_POINTS) + 0.5) / PATH_POINTS:
        p = softmax(start + point * way)
        slopes += (p * chosen).sum(axis=1, keepdims=True) * (chosen - p) / PATH_POINTS
    missing = ((softmax(logits) - softmax(start[None])) * chosen - slopes * way).sum(axis=1, keepdims=True)
    return np.asarray(slopes + missing * way / np.maximum((way**2).sum(axis=1, keepdims=True), 1e-12))
