"""The models of release 0.4.0, whose members shared their parts, as an Ensemble that predicts the same."""

from dataclasses import replace
from typing import Any

import numpy as np

from cltool.arrays import Arrays
from cltool.data.manifest import Inputs
from cltool.learners.blend.ensemble import KINDS, Ensemble, Function, Member, built
from cltool.learners.blend.trees import Trees

MEMBERS: list[dict[str, float]] = [
    {"trees": 1},
    {"random_trees": 1},
    {"ridge": 1},
    {"trees": 0.5, "random_trees": 0.5, "adaptation": 1},
    {"recent_trees": 1},
    {"recent_ridge": 1},
    {"recent_mean": 1},
]
"""In the order of the stored weights: the parts whose logits or numbers add up to each member's."""


def ensemble_of(arrays: Arrays, names: dict[str, Any]) -> Ensemble:
    """Convert the `arrays`, whose array "names" has been parsed already."""
    forms = [Inputs.model_validate(form) for form in names["inputs"]]
    parts = names["parts"]
    members = []
    for factors, weight in zip(MEMBERS, arrays["weights"].tolist(), strict=True):
        if weight:
            first = parts[next(iter(factors))]
            functions = [_function(arrays, name, parts[name]["kind"], factors[name]) for name in factors]
            members.append(Member(weight, forms[first["inputs"]], first["classes"], functions))
    return Ensemble(members).checked()


def _function(arrays: Arrays, name: str, kind: str, factor: float) -> Function:
    if kind == "Ridge":
        # Its terms were not clipped, and a constant column had a scale so large that it vanished.
        unbounded = np.full(len(arrays[f"{name}.terms.scale"]), np.inf, np.float32)
        arrays = {**arrays, f"{name}.terms.low": -unbounded, f"{name}.terms.high": unbounded}
    function: Function = built(KINDS[kind], arrays, name)
    if isinstance(function, Trees):
        return replace(function, leaves=function.leaves * factor, bias=function.bias * factor)
    return function
