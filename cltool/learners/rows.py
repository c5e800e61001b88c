"""Prepare training rows in a canonical form that does not depend on the order of columns or classes."""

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
"""An exact number is stored only if this many rows and people of a domain have it, and a domain with fewer
rows gets no synthetic rows. This privacy rule was chosen by judgement, and not tuned."""
MIN_GROUP_ROWS = 3
"""A stored mean target, or a model of a class, must rest on at least this many rows or people. This privacy
rule was chosen by judgement: in a group of two, each can work out the other's value."""
MIN_PEOPLE_TO_HIDE_A_CLASS = 20
"""A class that only one or two people have is hidden only if the --group column has at least this many
values. Fewer groups are more likely machines than people, and a fault must be learned even if only one
machine has it. The value was chosen by judgement."""
OUTLIER_FACTOR = 10
"""A few regression targets are dropped as outliers if they lie this many times as far from the median as all
the others. The value was chosen by judgement."""
ROWS_PER_OUTLIER = 20
"""Beyond the first outlier, at most one in this many targets is dropped. This was chosen by judgement."""


@dataclass(frozen=True)
class Rows:
    """Hold the rows that a table model is fitted to, with their schema, targets and sample weights."""

    inputs: Inputs
    classes: list[str]
    x: Floats
    y: Floats
    """The targets are class probabilities of shape (rows, classes), or numbers of shape (rows, 1)."""
    weights: Floats
    """Each row's sample weight is the number of real rows that it represents."""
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
        earlier_targets: Floats | None = None,
    ) -> Self:
        """Prepare real rows for fitting: drop outlying targets, and the categories and classes of no row.

        The weights are scaled to a mean of 1, so that their unit does not change the regularisation. `names`
        holds a hash of each row's person, and `time` names the date column. Both help to find the rows that
        belong to one person. If the rows join a learned domain, its `earlier_targets` help to find outliers.
        """
        x = flat(x)
        schema = by_name(without_rare(inputs, x, 1))
        x = aligned(x, inputs, schema)
        weights = np.ones(len(x)) if weights is None else weights.astype(np.float64)
        people = People.find(x, schema, names, time)
        if not classes:
            all_targets = y if earlier_targets is None else np.append(y, earlier_targets)
            valid = is_inlier(all_targets)[: len(y)]
            valid |= _in_outlying_category(x, schema, ~valid)
            targets = y[valid, None].astype(np.float64)
            unit = weights[valid].mean() if valid.any() else 1
            return cls(schema, [], x[valid], targets, weights[valid] / unit, people.take(valid))
        present = sorted(np.unique(y), key=lambda label: name_order(classes[label]))
        one_hot = (y[:, None] == present).astype(np.float64)
        one_hot = _hide_rare_classes(one_hot, _have_few_people(y, people))
        class_names = [classes[label] for label in present]
        return cls(schema, class_names, x, one_hot, weights / weights.mean(), people)

    def __len__(self) -> int:
        return len(self.x)

    @property
    def mean(self) -> Floats:
        """Return the weighted mean of the targets, which in classification is each class's share."""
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
    """Flatten each row of x to a vector of float32."""
    return x.reshape(len(x), np.prod(x.shape[1:], dtype=int)).astype(np.float32, copy=False)


def name_order(name: str) -> tuple[str, str]:
    """Return a sort key that compares names in their normalised spelling first, and then as written."""
    return loose(name), name


def by_name(inputs: Inputs) -> Inputs:
    """Return the schema with columns and categories sorted by name, and no statistics of other domains."""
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
    """Rearrange the columns of `values` from the order of the classes `own` to that of `classes`.

    A class that is not in `own` gets 0. In regression both lists are empty, and the values stay as they are.
    """
    values = values.astype(np.float64, copy=False)
    if list(own) == list(classes):
        return values
    return np.pad(values, ((0, 0), (0, 1)))[:, positions(classes, own)]


def is_inlier(y: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask that is false for the few targets that lie far beyond all the others.

    A long tail has no such jump in the distances from the median, so it is kept and the mean stays unbiased.
    """
    distances = np.abs(y.astype(np.float64) - np.median(y))
    ascending = np.sort(distances[distances > 0])
    if len(ascending) < MIN_ROWS:
        return np.ones(len(y), bool)
    farthest = ascending[-min(MIN_ROWS, 2 + len(ascending) // ROWS_PER_OUTLIER) :]
    before_jumps = farthest[:-1][farthest[1:] > OUTLIER_FACTOR * farthest[:-1]]
    return np.asarray(distances <= before_jumps.min(initial=np.inf))


def _in_outlying_category(x: Floats, inputs: Inputs, is_outlier: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Tell for each row whether its category has several rows, and all of them have outlying targets.

    Such targets are the category's own level, as at a store that sells far more than all others.
    """
    result = np.zeros(len(x), bool)
    for index, column in enumerate(inputs.columns or ()):
        if column.categories and not column.is_domain:
            codes = x[:, index]
            is_candidate = ~np.isnan(codes) & ~np.isin(codes, codes[~is_outlier])
            found, counts = np.unique(codes[is_candidate], return_counts=True)
            result |= np.isin(codes, found[counts >= MIN_GROUP_ROWS])
    return result


def _have_few_people(labels: Integers, people: People) -> NDArray[np.bool_]:
    """Tell for each row whether its class occurs in too few people to be learned without revealing them."""
    if people.named is None or count_of(people.named) < MIN_PEOPLE_TO_HIDE_A_CLASS:
        return np.zeros(len(labels), bool)
    return people_with(labels.astype(np.intp), people.named) < MIN_GROUP_ROWS


def _hide_rare_classes(targets: Floats, has_few_people: NDArray[np.bool_]) -> Floats:
    """Change one-hot targets in place, so that a model learns only the overall share of a very rare class.

    This protects the privacy of the few rows or people that have the class.
    """
    is_rare = targets[~has_few_people].sum(axis=0) < MIN_GROUP_ROWS
    shares = targets.mean(axis=0)
    hidden = targets[:, is_rare].any(axis=1)
    targets *= 1 - shares[is_rare].sum()
    targets[:, is_rare] = shares[is_rare]
    targets[hidden] = shares
    return targets


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def group_sums(values: Floats, groups: Integers, count: int) -> Floats:
    """Sum the rows of `values` in each of `count` groups."""
    return np.stack([np.bincount(groups, column, count) for column in values.T], axis=1)


def site_index(inputs: Inputs) -> int | None:
    """Return the index of the --domain column, which names each row's site, or None if it is no input."""
    return next((index for index, column in enumerate(inputs.columns or ()) if column.is_domain), None)


def calendar_columns(inputs: Inputs, *parts: CalendarPart) -> list[int]:
    """Return the indices of the columns that hold the given features of a date, such as its weekday."""
    columns = enumerate(inputs.columns or ())
    return [index for index, column in columns if column.calendar and column.calendar.part in parts]


def with_columns(inputs: Inputs, columns: list[Column]) -> Inputs:
    """Return the schema with these columns in place of its own, and with its shape adjusted to them."""
    return inputs.model_copy(update={"columns": columns, "shape": (len(columns) + inputs.features,)})


def without_site(inputs: Inputs) -> Inputs:
    """Return the schema without the --domain column, which names each row's site."""
    if inputs.columns is None or site_index(inputs) is None:
        return inputs
    return with_columns(inputs, [column for column in inputs.columns if not column.is_domain])
