"""Growing trees with LightGBM. Its own model text is not kept, since that lists the columns' extremes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cltool.learners.blend.trees import MOST_LEAVES, Trees
from cltool.learners.encoding import Encoding
from cltool.learners.rows import Floats, Rows, softmax

PARAMETERS = {
    "num_leaves": MOST_LEAVES,
    "min_data_in_leaf": 10,
    "lambda_l2": 10,
    "feature_fraction_bynode": 0.5,
    "max_bin": 127,
    "bin_construct_sample_cnt": 20_000,
    "feature_pre_filter": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


def fit_trees(rows: Rows, start: Floats | None, rounds: int, rate: float, seed: int, **changes: Any) -> Trees:
    """Trees that add to the logits or numbers at the `start`, if there are any."""
    import lightgbm

    encoding = Encoding.fit(rows)
    columns = rows.x.shape[1] - rows.inputs.features
    encoding = replace(encoding, numbers=encoding.numbers[encoding.numbers < columns])
    values = encoding(rows.x)
    size = rows.y.shape[1]
    prior = np.log(rows.mean + 1e-9) if rows.classes else rows.mean
    bias, start = (prior, np.tile(prior, (len(rows), 1))) if start is None else (np.zeros(size), start)
    unit = 1.0
    parameters = PARAMETERS | {"learning_rate": rate, "seed": seed} | changes
    data = lightgbm.Dataset(values, np.zeros(len(rows)), weight=rows.weights)
    if not rows.classes:
        unit = float((rows.y - start).std()) or 1
        data.set_label((rows.y - start)[:, 0] / unit)
        parameters |= {"objective": "l2", "boost_from_average": False}
    elif size == 2:
        data.set_label(np.clip(rows.y[:, 1], 0, 1)).set_init_score(start[:, 1] - start[:, 0])
        parameters |= {"objective": "cross_entropy", "max_delta_step": 4}
    else:
        data.set_init_score(start)
        parameters |= {"objective": _cross_entropy(rows), "num_class": size, "max_delta_step": 4}
    booster = lightgbm.train(parameters, data, rounds, keep_training_booster=True)
    return _read(booster.model_to_string(), encoding, bias, unit)


def _cross_entropy(rows: Rows) -> Callable[[Floats, Any], tuple[Floats, Floats]]:
    y, weights = np.asfortranarray(rows.y, np.float32), rows.weights[:, None].astype(np.float32)

    def slopes(logits: Floats, _: Any) -> tuple[Floats, Floats]:
        p = softmax(logits.astype(np.float32))
        return (p - y) * weights, (p * (1 - p) + 1e-6) * weights

    return slopes


def _read(text: str, encoding: Encoding, bias: Floats, unit: float) -> Trees:
    blocks = text.partition("end of trees")[0].split("\nTree=")[1:]
    shape = len(blocks), MOST_LEAVES - 1
    features, thresholds = np.zeros(shape, np.int32), np.full(shape, np.inf)
    gap_goes_right = np.zeros(shape, bool)
    firsts = np.tile(np.arange(1, MOST_LEAVES, dtype=np.uint8), (len(blocks), 1))
    lasts = firsts - 1
    leaves, sizes = np.zeros((2, len(blocks), MOST_LEAVES), np.float32)
    for tree, block in enumerate(blocks):
        fields = dict(line.split("=") for line in block.splitlines() if "=" in line)
        if fields["num_leaves"] == "1":
            sizes[tree, 0] = 1
            continue
        node = {name: np.array(fields[name].split(), float) for name in _FIELDS}
        order, splits, first, last = _from_the_left(node["left_child"].tolist(), node["right_child"].tolist())
        count = len(splits)
        leaves[tree, : count + 1] = node["leaf_value"][order] * unit
        sizes[tree, : count + 1] = (node["leaf_count"][order] + 1) / (node["leaf_count"] + 1).sum()
        firsts[tree, :count], lasts[tree, :count] = np.take(first, splits), np.take(last, splits)
        features[tree, :count] = node["split_feature"][splits]
        thresholds[tree, :count] = node["threshold"][splits]
        # A gap in a column that had none goes where most rows went.
        mass, kind = np.append(0, np.cumsum(sizes[tree])), node["decision_type"][splits].astype(int)
        right_is_larger = mass[lasts[tree, :count] + 1] + mass[firsts[tree, :count]] > 2 * mass[1 : count + 1]
        gap_goes_right[tree, :count] = np.where(kind & _SAW_GAPS, kind & _GAPS_LEFT == 0, right_is_larger)
    largest = np.finfo(np.float32).max
    near = np.clip(thresholds, -largest, largest).astype(np.float32)
    below = np.where(near > thresholds, np.nextafter(near, -largest), near)
    outputs = np.ones(len(blocks), np.int64) if len(bias) == 2 else np.arange(len(blocks)) % len(bias)
    arrays: list[Any] = [features, below, gap_goes_right, firsts, lasts, leaves, sizes, outputs]
    arrays = [*(array[sizes[:, 1] > 0] for array in arrays), bias]  # without the trees that found no split
    return Trees(encoding, *arrays)


_FIELDS = (
    "split_feature",
    "threshold",
    "decision_type",
    "left_child",
    "right_child",
    "leaf_value",
    "leaf_count",
)
_GAPS_LEFT, _SAW_GAPS = 2, 8
"""Bits of LightGBM's decision_type."""


def _from_the_left(
    left: list[float], right: list[float]
) -> tuple[list[int], list[int], list[int], list[int]]:
    """LightGBM's leaves and splits in order from the left, and each split's first and last leaf."""
    leaves: list[int] = []
    splits, firsts, lasts = [], [0] * len(left), [0] * len(left)

    def visit(node: int) -> None:
        if node < 0:
            leaves.append(~node)
            return
        firsts[node] = len(leaves)
        visit(int(left[node]))
        splits.append(node)
        visit(int(right[node]))
        lasts[node] = len(leaves) - 1

    visit(0)
    return leaves, splits, firsts, lasts
