"""The model: a weighted mean of members, each of which is a sum of trees or a ridge."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import aligned, positions
from cltool.data.manifest import Inputs
from cltool.learners.base import Arrays, Predictor
from cltool.learners.blend.trees import MOST_LEAVES, Trees
from cltool.learners.ridge import Ridge
from cltool.learners.rows import Floats, flat, softmax
from cltool.learners.stand_ins import in_class_order, packed

if TYPE_CHECKING:
    from cltool.onnx_graph import Graph

MEMBERS: dict[str, dict[str, float]] = {
    "trees": {"trees": 1},
    "random trees": {"random_trees": 1},
    "ridge": {"ridge": 1},
    "adapted trees": {"trees": 0.5, "random_trees": 0.5, "adaptation": 1},
    "recent trees": {"recent_trees": 1},
    "recent ridge": {"recent_ridge": 1},
    "recent mean": {"recent_mean": 1},
}
"""The parts whose logits or numbers add up to each member's."""
LEAST_PROBABILITY = 1e-30
PATH_POINTS = 8


@dataclass(frozen=True)
class Constant:
    average: Floats

    def __call__(self, x: Floats) -> Floats:
        return np.tile(self.average, (len(x), 1))

    def effects(self, x: Floats, mixture: Floats) -> Floats:
        return np.zeros(x.shape)


Function = Trees | Ridge | Constant


@dataclass(frozen=True)
class Part:
    """A function of rows under its own columns and categories, with a logit for each of its own classes."""

    inputs: Inputs
    classes: list[str]
    function: Function


@dataclass(frozen=True)
class Model(Predictor):
    parts: Mapping[str, Part]
    weights: Floats
    """For each of MEMBERS. They sum to 1."""
    classes: list[str]
    class_bias: NDArray[np.float64] | None = None
    is_calibrated = True

    def __call__(self, x: NDArray[Any], inputs: Inputs, task: int | None = None) -> NDArray[np.float64]:
        answers = self.blended(self.answers(x, inputs))
        return np.log(np.maximum(answers, LEAST_PROBABILITY)) if self.classes else answers[:, 0]

    @property
    def members(self) -> dict[str, float]:
        """The weight of each member whose parts it has."""
        pairs = zip(MEMBERS.items(), self.weights, strict=True)
        return {name: float(weight) for (name, terms), weight in pairs if terms.keys() <= self.parts.keys()}

    def answers(self, x: NDArray[Any], inputs: Inputs) -> dict[str, Floats]:
        """Each member's probabilities of `classes`, or its column of numbers."""
        rows = self._aligned(x, inputs)
        outputs = {name: part.function(rows[name]) for name, part in self.parts.items()}
        return {member: self._linked(member, _total(member, outputs)) for member in self.members}

    def blended(self, answers: Mapping[str, Floats]) -> NDArray[np.float64]:
        return np.asarray(sum(weight * answers[member] for member, weight in self.members.items()))

    def classes_of(self, member: str) -> list[str]:
        return self.parts[next(iter(MEMBERS[member]))].classes

    def effects(self, x: NDArray[Any], inputs: Inputs, labels: NDArray[np.intp]) -> NDArray[np.float64]:
        rows = self._aligned(x, inputs)
        outputs = {name: part.function(rows[name]) for name, part in self.parts.items()}
        averages = {name: part.function.average for name, part in self.parts.items()}
        mixtures = {name: np.zeros_like(output) for name, output in outputs.items()}
        for member, weight in self.members.items():
            slopes: Floats | float = 1.0
            if self.classes:
                own = positions(self.classes, self.classes_of(member))[labels]
                slopes = _slopes(_total(member, averages), _total(member, outputs), own)
            for name, factor in MEMBERS[member].items():
                mixtures[name] += weight * factor * slopes
        effects = np.zeros(flat(x).shape)
        for name, part in self.parts.items():
            places = value_places(part.inputs, inputs)
            own_effects = part.function.effects(rows[name], mixtures[name])
            effects[:, places[places >= 0]] += own_effects[:, places >= 0]
        return effects

    def onnx_nodes(self, graph: "Graph", x: str, inputs: Inputs) -> str:
        from cltool.learners.blend.onnx_nodes import model_nodes

        return model_nodes(self, graph, x, inputs)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        forms = [part.inputs.model_dump(mode="json") for part in self.parts.values()]
        distinct = [form for place, form in enumerate(forms) if forms.index(form) == place]
        parts = {
            name: {
                "kind": type(part.function).__name__,
                "inputs": distinct.index(form),
                "classes": part.classes,
            }
            for (name, part), form in zip(self.parts.items(), forms, strict=True)
        }
        names = packed({"classes": self.classes, "inputs": distinct, "parts": parts})
        arrays: dict[str, NDArray[Any]] = {"names": names, "weights": self.weights}
        if self.class_bias is not None:
            arrays["class_bias"] = self.class_bias
        for name, part in self.parts.items():
            arrays |= _flattened(part.function, name)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Raises ValueError unless they make a model that gives finite answers."""
        kinds = {kind.__name__: kind for kind in (Trees, Ridge, Constant)}
        try:
            names = json.loads(arrays["names"].tobytes())
            forms = [Inputs.model_validate(form) for form in names["inputs"]]
            parts = {
                name: Part(forms[part["inputs"]], part["classes"], _built(kinds[part["kind"]], arrays, name))
                for name, part in names["parts"].items()
            }
            model = cls(parts, arrays["weights"], names["classes"], arrays.get("class_bias"))
            model._check()
        except (KeyError, TypeError, IndexError, AttributeError) as error:
            raise ValueError(f"the model's arrays do not fit together ({error})") from error
        return model

    def pruned(self) -> Self:
        """Without the parts that no member with a weight needs."""
        needed = {name for member, weight in self.members.items() if weight for name in MEMBERS[member]}
        return replace(self, parts={name: part for name, part in self.parts.items() if name in needed})

    def _aligned(self, x: NDArray[Any], inputs: Inputs) -> dict[str, Floats]:
        forms = {id(part.inputs): part.inputs for part in self.parts.values()}
        rows = {key: aligned(flat(x), inputs, form) for key, form in forms.items()}
        return {name: rows[id(part.inputs)] for name, part in self.parts.items()}

    def _linked(self, member: str, total: Floats) -> Floats:
        return (
            in_class_order(softmax(total), self.classes_of(member), self.classes) if self.classes else total
        )

    def _check(self) -> None:
        is_sound = abs(sum(self.members.values()) - 1) < 1e-6
        is_sound &= self.class_bias is None or self.class_bias.shape == (len(self.classes),)
        for part in self.parts.values():
            # Only NumPy reads the arrays, so a bad index or shape raises an error, here with the last codes.
            last = np.zeros((1, *part.inputs.shape), np.float32)
            for place, column in enumerate(part.inputs.columns or ()):
                last[0, place] = len(column.categories or ()) - 1
            output = part.function(flat(last))
            is_sound &= output.shape == (1, len(part.classes) or 1) and bool(np.isfinite(output).all())
            if isinstance(trees := part.function, Trees):
                is_sound &= trees.leaves.shape == trees.sizes.shape == (len(trees.features), MOST_LEAVES)
                is_sound &= bool(np.isfinite(trees.leaves).all())
        if not is_sound:
            raise ValueError("the model's arrays do not fit together")


def value_places(own: Inputs, given: Inputs) -> NDArray[np.intp]:
    """Where each value of a row of `own` stands in a row of `given`, or -1."""
    if own.columns is None or given.columns is None:
        return np.arange(np.prod(own.shape))
    places = positions((column.name for column in own.columns), [column.name for column in given.columns])
    return np.append(places, len(given.columns) + np.arange(own.features))


def _total(member: str, outputs: Mapping[str, Floats]) -> Floats:
    return np.asarray(sum(factor * outputs[name] for name, factor in MEMBERS[member].items()))


def _slopes(start: Floats, logits: Floats, labels: NDArray[np.intp]) -> Floats:
    """How a label's probability moves with each logit on the way from `start`. The moves add up exactly."""
    chosen, way = labels[:, None] == np.arange(len(start)), logits - start
    slopes = np.zeros_like(logits)
    for point in (np.arange(PATH_POINTS) + 0.5) / PATH_POINTS:
        p = softmax(start + point * way)
        slopes += (p * chosen).sum(axis=1, keepdims=True) * (chosen - p) / PATH_POINTS
    missing = ((softmax(logits) - softmax(start[None])) * chosen - slopes * way).sum(axis=1, keepdims=True)
    return np.asarray(slopes + missing * way / np.maximum((way**2).sum(axis=1, keepdims=True), 1e-12))


def _flattened(value: Any, name: str) -> dict[str, NDArray[Any]]:
    if not is_dataclass(value):
        return {name: np.ascontiguousarray(value)}
    inner = (_flattened(getattr(value, field.name), f"{name}.{field.name}") for field in fields(value))
    return {key: array for arrays in inner for key, array in arrays.items()}


def _built(kind: Any, arrays: Arrays, name: str) -> Any:
    if not (isinstance(kind, type) and is_dataclass(kind)):
        return arrays[name]
    return kind(*(_built(field.type, arrays, f"{name}.{field.name}") for field in fields(kind)))
