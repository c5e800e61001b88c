"""Rows ready to be fitted, in a form that does not depend on the order of a run's columns or classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import aligned, positions, without_rare
from cltool.data.manifest import CalendarPart, Column, Inputs
from cltool.data.names import loose
from cltool.data.own.hashing import Hashes
from cltool.data.people import People, count_of, people_with

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]

MIN_ROWS = 10
"""A number that fewer rows or people of a domain have is not stored, and a smaller domain has no synthetic
rows. This is a rule of privacy, and was not tuned."""
MIN_GROUP_ROWS = 3
"""Fewer rows or people would be given away by a mean of their targets, or by a model of their class."""
MIN_PEOPLE_TO_HIDE_A_CLASS = 20
"""Fewer groups are more likely machines, whose faults must be learned even if only one has them."""
OUTLIER_GAP = 10
"""A few targets are taken for mistakes if they lie this many times as far from the median as any other."""


@dataclass(frozen=True)
class Rows:
    inputs: Inputs
    classes: list[str]
    x: Floats
    y: Floats
    """(rows, classes) of probabilities, or (rows, 1) of numbers."""
    weights: Floats
    """How many real rows each one stands for."""
    people: People = field(default_factory=People)

    @classmethod
    def of(
        cls,
        x: NDArray[Any],
        y: NDArray[Any],
        inputs: Inputs,
        classes: Sequence[str],
        weights: NDArray[Any] | None = None,
        names: Hashes | None = None,
        time: str | None = None,
    ) -> Self:
        """Prepare real rows. They keep only their own categories and classes, and lose outlying targets.

        The weights are scaled to a mean of 1, so that their unit does not change the regularisation.
        `names` and `time` are as `People.find` takes them.
        """
        x = flat(x)
        own = by_name(without_rare(inputs, x, 1))
        x = aligned(x, inputs, own)
        weights = np.ones(len(x)) if weights is None else weights.astype(np.float64)
        people = People.find(x, own, names, time)
        if not classes:
            valid = is_valid(y)
            targets = y[valid, None].astype(np.float64)
            return cls(own, [], x[valid], targets, weights[valid] / weights[valid].mean(), people.take(valid))
        present = sorted(np.unique(y), key=lambda label: name_order(classes[label]))
        one_hot = (y[:, None] == present).astype(np.float64)
        one_hot = _without_lone_classes(one_hot, _have_few_people(y, people))
        return cls(own, [classes[label] for label in present], x, one_hot, weights / weights.mean(), people)

    def __len__(self) -> int:
        return len(self.x)

    @property
    def mean(self) -> Floats:
        return np.asarray(np.average(self.y, axis=0, weights=self.weights))

    def take(self, which: NDArray[Any] | slice) -> Self:
        people = self.people.take(which)
        return replace(self, x=self.x[which], y=self.y[which], weights=self.weights[which], people=people)

    def without_site(self) -> Self:
        """Return the rows without the --domain column, which is constant within a domain."""
        if (site := site_index(self.inputs)) is None:
            return self
        people = self.people.under(np.insert(np.arange(self.x.shape[1] - 1), site, -1))
        return replace(self, inputs=without_site(self.inputs), x=np.delete(self.x, site, 1), people=people)


def flat(x: NDArray[Any]) -> Floats:
    return x.reshape(len(x), np.prod(x.shape[1:], dtype=int)).astype(np.float32, copy=False)


def name_order(name: str) -> tuple[str, str]:
    return loose(name), name


def by_name(inputs: Inputs) -> Inputs:
    """Sort the columns and their categories, and drop what a column's record says of other domains."""
    if inputs.columns is None:
        return inputs
    columns = [
        Column(
            name=column.name,
            categories=column.categories and sorted(column.categories, key=name_order),
            offset=column.offset,
            calendar=column.calendar,
            is_domain=column.is_domain,
        )
        for column in sorted(inputs.columns, key=lambda column: name_order(column.name))
    ]
    return inputs.model_copy(update={"columns": columns})


def in_class_order(values: Floats, own: Sequence[str], classes: Sequence[str]) -> NDArray[np.float64]:
    """Turn columns for the `own` classes into columns for `classes`. Any other class gets 0.

    A numeric target has no classes, and its column is returned as it is.
    """
    values = values.astype(np.float64, copy=False)
    if list(own) == list(classes):
        return values
    return np.pad(values, ((0, 0), (0, 1)))[:, positions(classes, own)]


def is_valid(y: NDArray[Any]) -> NDArray[np.bool_]:
    """Tell which numbers are no outliers. A long tail has no such gap, so it keeps its weight in the mean."""
    distances = np.abs(y.astype(np.float64) - np.median(y))
    ordinary = np.sort(distances[distances > 0])
    if len(ordinary) < MIN_ROWS:
        return np.ones(len(y), bool)
    farthest = ordinary[-min(MIN_ROWS, 2 + len(ordinary) // 20) :]
    before_gaps = farthest[:-1][farthest[1:] > OUTLIER_GAP * farthest[:-1]]
    return np.asarray(distances <= before_gaps.min(initial=np.inf))


def _have_few_people(labels: Integers, people: People) -> NDArray[np.bool_]:
    """Tell for each row whether its class has too few of the people whom a column names."""
    if people.named is None or count_of(people.named) < MIN_PEOPLE_TO_HIDE_A_CLASS:
        return np.zeros(len(labels), bool)
    return people_with(labels.astype(np.intp), people.named) < MIN_GROUP_ROWS


def _without_lone_classes(targets: Floats, has_few_people: NDArray[np.bool_]) -> Floats:
    """Keep only the share of a class that has too few rows or people."""
    lone = targets[~has_few_people].sum(axis=0) < MIN_GROUP_ROWS
    shares = targets.mean(axis=0)
    hidden = targets[:, lone].any(axis=1)
    targets *= 1 - shares[lone].sum()
    targets[:, lone] = shares[lone]
    targets[hidden] = shares
    return targets


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def group_sums(values: Floats, groups: Integers, count: int) -> Floats:
    """Sum the rows of `values` in each of `count` groups."""
    return np.stack([np.bincount(groups, column, count) for column in values.T], axis=1)


def site_index(inputs: Inputs) -> int | None:
    """Return the position of the --domain column, if the run has it as an input."""
    return next((index for index, column in enumerate(inputs.columns or ()) if column.is_domain), None)


def calendar_columns(inputs: Inputs, *parts: CalendarPart) -> list[int]:
    """Return the positions of the columns that are one of these parts of a date."""
    columns = enumerate(inputs.columns or ())
    return [index for index, column in columns if column.calendar and column.calendar.part in parts]


def with_columns(inputs: Inputs, columns: list[Column]) -> Inputs:
    return inputs.model_copy(update={"columns": columns, "shape": (len(columns) + inputs.features,)})


def without_site(inputs: Inputs) -> Inputs:
    if inputs.columns is None or site_index(inputs) is None:
        return inputs
    return with_columns(inputs, [column for column in inputs.columns if not column.is_domain])
