"""The real rows that a run keeps of a domain: all of them under --keep-rows, or else some test rows."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.arrays import Arrays
from cltool.data.alignment import aligned, extended, positions, united, without_rare
from cltool.data.manifest import Inputs
from cltool.data.own.erased_values import SearchedRows
from cltool.data.own.fingerprints import Fingerprint, HashedRows
from cltool.data.own.hashing import Hashes, as_people, label_hashes
from cltool.data.own.kept_hashes import KeptHashes
from cltool.data.provenance import KeyColumns
from cltool.learners.base import Batch
from cltool.learners.rows import by_name
from cltool.learners.synthetic_rows import packed


@dataclass(frozen=True)
class NamedRows:
    """Real rows, with the columns and the classes that their codes stand for."""

    batch: Batch
    inputs: Inputs
    classes: list[str]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        inputs = reduce(united, (part.inputs for part in parts))
        classes = reduce(extended, (part.classes for part in parts))
        return cls(Batch.joined([part.under(inputs, classes) for part in parts]), inputs, classes)

    def under(self, inputs: Inputs, classes: list[str]) -> Batch:
        """Return the rows as a model with other columns and classes takes them."""
        x = aligned(self.batch.x, self.inputs, inputs)
        y = np.take(positions(self.classes, classes), self.batch.y) if classes else self.batch.y
        return self.batch._replace(x=x, y=y)

    def take(self, which: NDArray[Any]) -> Self:
        return replace(self, batch=self.batch.take(which))

    def with_own_names(self) -> Self:
        """Drop the categories and the classes that none of the rows has."""
        inputs = by_name(without_rare(self.inputs, self.batch.x, 1))
        classes = [self.classes[label] for label in np.unique(self.batch.y)] if self.classes else []
        return type(self)(self.under(inputs, classes), inputs, classes)


@dataclass(frozen=True)
class KeptRows:
    """All rows of a domain, with every name that they have."""

    rows: NamedRows
    is_learned: NDArray[np.bool_]
    """Whether the deployed model learns a row. It does not learn the test rows that a user has named."""
    is_test: NDArray[np.bool_]
    batches: NDArray[np.int32]
    """The position of each row's batch among the domain's fingerprints."""
    hashes: Hashes
    """They are those of that fingerprint."""
    keys: Mapping[str, Hashes]
    key_columns: KeyColumns

    def __len__(self) -> int:
        return len(self.hashes)

    def batch(self, which: NDArray[np.bool_], inputs: Inputs, classes: list[str]) -> Batch:
        """Return some rows as a model takes them."""
        name = self.key_columns.people
        people = as_people(self.keys[name])[which] if name else None
        return self.rows.take(which).under(inputs, classes)._replace(people=people)

    @property
    def hashed(self) -> HashedRows:
        time = self.key_columns.time
        dates = self.keys[time].view("datetime64[s]") if time else None
        return HashedRows(self.hashes, label_hashes(self.rows.batch.y, self.rows.classes), dates)

    @property
    def kept_hashes(self) -> KeptHashes:
        return KeptHashes(self.hashed, {name: self.keys[name] for name in self.key_columns.ids})

    @property
    def searched(self) -> SearchedRows:
        return SearchedRows(self.rows.batch.x, self.rows.inputs, self.keys)

    def take(self, which: NDArray[np.bool_]) -> Self:
        return replace(
            self,
            rows=self.rows.take(which).with_own_names(),
            is_learned=self.is_learned[which],
            is_test=self.is_test[which],
            batches=self.batches[which],
            hashes=self.hashes[which],
            keys={name: values[which] for name, values in self.keys.items()},
        )

    def followed_by(self, later: Self) -> Self:
        """Add the rows of another batch. A column of keys that one of the two lacks is blank there."""
        first, second = self.key_columns, later.key_columns
        key_columns = KeyColumns(
            names=extended(first.names, second.names),
            people=first.people or second.people,
            ids=extended(first.ids, second.ids),
            time=first.time or second.time,
        )
        no_date = np.array("NaT", "datetime64[s]").view(np.uint64)

        def column(part: Self, name: str) -> Hashes:
            blank = np.full(len(part), no_date if name == key_columns.time else 0, np.uint64)
            return part.keys.get(name, blank)

        return type(self)(
            NamedRows.joined([self.rows, later.rows]),
            np.append(self.is_learned, later.is_learned),
            np.append(self.is_test, later.is_test),
            np.append(self.batches, later.batches),
            np.append(self.hashes, later.hashes),
            {name: np.append(column(self, name), column(later, name)) for name in key_columns.names},
            key_columns,
        )

    def corrected(self, places: NDArray[np.intp], corrections: NamedRows) -> Self:
        """Give the rows at `places` the labels of the `corrections`."""
        classes = extended(self.rows.classes, corrections.classes)
        y = self.rows.batch.y.copy()
        y[places] = corrections.under(corrections.inputs, classes).y
        rows = NamedRows(self.rows.batch._replace(y=y), self.rows.inputs, classes)
        return replace(self, rows=rows.with_own_names())

    def fingerprints(self, earlier: Sequence[Fingerprint]) -> list[Fingerprint]:
        """Return the `earlier` fingerprints of its batches, made anew from the rows that it has now."""
        hashed = self.hashed
        fingerprints = []
        for number, old in enumerate(earlier):
            rows = hashed.take(self.batches == number)
            rows = rows if old.has_date else replace(rows, dates=None)
            is_gone = not len(rows.hashes)
            empty = old.model_copy(update={"blocks": [], "sketch": None})
            fingerprints.append(empty if is_gone else Fingerprint.of(rows, old.cells, old.chance_of_repeat))
        return fingerprints

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        batch = self.rows.batch
        names = {
            "inputs": self.rows.inputs.model_dump(mode="json"),
            "classes": self.rows.classes,
            "keys": self.key_columns.model_dump(mode="json"),
        }
        keys = np.array([self.keys[name] for name in self.key_columns.names], np.uint64)
        return {
            "names": packed(names),
            "x": batch.x,
            "y": batch.y,
            **({} if batch.weights is None else {"weights": batch.weights}),
            "is_learned": self.is_learned,
            "is_test": self.is_test,
            "batches": self.batches,
            "hashes": self.hashes.view(np.int64),
            "keys": keys.reshape(len(keys), len(self)).view(np.int64),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Raise KeyError or ValueError unless they are whole and consistent."""
        names = json.loads(arrays["names"].tobytes())
        inputs = Inputs.model_validate(names["inputs"])
        key_columns = KeyColumns.model_validate(names["keys"])
        keys = dict(zip(key_columns.names, arrays["keys"].view(np.uint64), strict=True))
        columns = [array for name, array in arrays.items() if name not in ("names", "keys")]
        if len(set(map(len, [*columns, *keys.values()]))) > 1 or arrays["x"].shape[1:] != inputs.shape:
            raise ValueError("the kept rows' arrays do not fit together")
        batch = Batch(arrays["x"], arrays["y"], weights=arrays.get("weights"))
        return cls(
            NamedRows(batch, inputs, names["classes"]),
            arrays["is_learned"],
            arrays["is_test"],
            arrays["batches"],
            arrays["hashes"].view(np.uint64),
            keys,
            key_columns,
        )
