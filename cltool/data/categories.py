"""Which names of categories a run may keep. A name that few people have could point to one of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import FEWEST_ROWS, positions, united
from cltool.data.manifest import PARTS, Column, Inputs, Manifest
from cltool.data.own.hashing import Hashes
from cltool.data.people import People, RepeatedRecord, count_of, first_rows, record_columns, record_hashes
from cltool.data.personal_columns import personal_note
from cltool.data.reader import Stream
from cltool.data.repeated_records import SAMPLED_ROWS, Codes
from cltool.data.texts import values_of

MIN_KNOWN_SHARE = 0.5
"""A column is known to repeat if it is a panel's key, or if the run has the names of most of its rows."""
MIN_SHARE_OF_USUAL_ROWS = 0.5
"""There, a new name needs this share of a known name's rows, as a store has that opens in mid-month."""
MIN_REPEATS = 2
"""A name on a single row may be a slip of the hand, and is never kept."""
MIN_NAMES_PER_RECORD = 0.9
MIN_EXPLAINED = 0.25
"""A column names the records if it has about one name for each, as a store's does, or if it explains this
share of a numeric target's variance between them, as a car's model does. Neither number was tuned."""


class Slab(NamedTuple):
    """Some rows of a table."""

    x: NDArray[Any]
    y: NDArray[Any]
    people: Hashes | None


Slabs = Callable[[], Iterable[Slab]]
"""Each call reads the same rows again, so that they need not be in memory together."""


def slabs_of(stream: Stream, numbers: Iterable[int]) -> Slabs:
    """Return a reader of some of a stream's domains."""
    parts = [(number, part) for number in numbers for part in PARTS]
    return lambda: (Slab(*stream.read(*part), stream.people(*part)) for part in parts)


def with_common_categories(known: Inputs, manifest: Manifest, slabs: Slabs) -> Inputs:
    """Return a run's inputs, followed by the new columns and the common new names of rows under `manifest`.

    A name is common if FEWEST_ROWS rows have it, and as many people. Fewer rows suffice in a column that is
    known to repeat and whose names have few rows each, as in one month of weekly sales.
    """
    inputs = manifest.inputs
    if not inputs.columns:
        return known
    old = known.columns or []
    places = positions((column.name for column in inputs.columns), [column.name for column in old])
    columns = list(inputs.columns)
    panel_keys = {schema.name for schema in manifest.column_schemas() if schema.is_panel_key}
    for index, counts in _shared_name_counts(manifest, slabs):
        column = columns[index]
        known_names = old[places[index]].categories if places[index] >= 0 else None
        repeating = column.categories if column.name in panel_keys else known_names
        columns[index] = _with_common_names(column, counts, repeating or [])
    return united(known, inputs.model_copy(update={"columns": columns}))


def without_rare_categories(manifest: Manifest, slabs: Slabs) -> Inputs:
    """Return the inputs of `manifest` with only the names that FEWEST_ROWS rows have, and as many people."""
    columns = list(manifest.inputs.columns or ())
    for index, counts in _shared_name_counts(manifest, slabs):
        columns[index] = _with_common_names(columns[index], counts, [])
    return manifest.inputs.model_copy(update={"columns": columns})


def name_counts(inputs: Inputs) -> dict[str, int]:
    """Return how many names each categorical column has, for the columns that have any."""
    return {column.name: len(column.categories) for column in inputs.columns or () if column.categories}


def _shared_name_counts(manifest: Manifest, slabs: Slabs) -> Iterator[tuple[int, Codes]]:
    """Yield each categorical column's index, and the rows of each name. One of too few people has none."""
    columns = manifest.inputs.columns or []
    if not any(column.categories for column in columns):
        return
    table = _Names.read(manifest, slabs)
    identifiers = {identifier_of(record, table.codes, table.targets) for record in table.people.records}
    forced = {schema.name for schema in manifest.column_schemas() if schema.is_forced}
    for index, codes in table.codes.items():
        name = columns[index].name
        names = columns[index].categories or []
        people = People([], table.people.named) if index in identifiers else table.people
        is_shared = (codes >= 0) & ~people.are_too_few(codes, index, FEWEST_ROWS)
        present = [names[code] for code in np.flatnonzero(np.bincount(codes[codes >= 0]))]
        if name not in forced and present and personal_note(name, present):  # in a stream of format 3
            is_shared[:] = False
        yield index, np.bincount(codes[is_shared], minlength=len(names))


@dataclass(frozen=True)
class _Names:
    """The categorical columns of all rows, and the people behind them."""

    codes: dict[int, NDArray[np.int32]]
    """By the index of the column. A missing value is -1."""
    targets: NDArray[Any] | None
    """Only a numeric target is here."""
    people: People

    @classmethod
    def read(cls, manifest: Manifest, slabs: Slabs) -> Self:
        inputs = manifest.inputs
        sizes = {n: len(each.categories) for n, each in enumerate(inputs.columns or ()) if each.categories}
        found = record_columns(_sample(slabs), inputs, manifest.origin.time if manifest.origin else None)
        records = [columns for columns in found if sizes.keys() & columns]
        codes, hashes, targets, names = [], [], [], []
        for slab in slabs():
            x = values_of(slab.x)
            own = x[:, list(sizes)]
            codes.append(np.where(own < list(sizes.values()), own, -1).astype(np.int32))
            hashes.append([record_hashes(x, inputs, columns) for columns in records])
            targets.append(slab.y)
            names += [] if slab.people is None else [slab.people]
        by_record = dict(zip(records, map(np.concatenate, zip(*hashes, strict=True)), strict=True))
        return cls(
            dict(zip(sizes, np.concatenate(codes).T, strict=True)),
            np.concatenate(targets).astype(np.float64) if manifest.target else None,
            People.with_records(inputs, by_record, np.concatenate(names) if names else None),
        )


def identifier_of(
    record: RepeatedRecord, names: Mapping[int, NDArray[Any]], targets: NDArray[Any] | None
) -> int | None:
    """Return the one column of a record whose names a model needs, to tell stores or products apart.

    `names` has the codes of each categorical column, with -1 for a missing value.
    """
    once = first_rows(np.zeros_like(record.owners), record.owners)
    candidates = {n: codes[once].astype(np.intp) + 1 for n, codes in names.items() if n in record.columns}
    for index, codes in candidates.items():
        if count_of(codes) >= MIN_NAMES_PER_RECORD * len(once):
            return index
    if targets is None or not candidates:
        return None
    shares = {index: _explained(codes, targets[once]) for index, codes in candidates.items()}
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] >= MIN_EXPLAINED else None


def _sample(slabs: Slabs) -> NDArray[Any]:
    """Draw up to SAMPLED_ROWS of the rows, in random order."""
    rng = np.random.default_rng(0)
    lots = np.empty(0)
    rows: list[NDArray[Any]] = []
    for slab in slabs():
        lots = np.append(lots, rng.random(len(slab.x)))
        lowest = lots.argsort()[:SAMPLED_ROWS]
        rows = [np.concatenate([*rows, values_of(slab.x)])[lowest]]
        lots = lots[lowest]
    return rows[0]


def _explained(codes: NDArray[Any], y: NDArray[Any]) -> float:
    """Return the adjusted R² of the names' mean targets."""
    means = np.bincount(codes, y) / np.maximum(np.bincount(codes), 1)
    within = ((y - means[codes]) ** 2).sum() / max(len(y) - count_of(codes), 1)
    return float(1 - within / y.var()) if y.var() else 0


def _with_common_names(column: Column, counts: Codes, repeating: list[str]) -> Column:
    names = column.categories or []
    needed = _rows_needed(counts, is_known=positions(names, repeating) >= 0)
    common = [name for name, count in zip(names, counts, strict=True) if count >= needed]
    return column.model_copy(update={"categories": common})


def _rows_needed(counts: Codes, is_known: NDArray[np.bool_]) -> float:
    """Return how many rows a new name needs in one column."""
    known = counts[is_known]
    if known.sum() <= MIN_KNOWN_SHARE * counts.sum():
        return FEWEST_ROWS
    # The median is over rows, so a long tail of rare names, as diagnoses have, does not lower it.
    usual = np.median(known.repeat(known))
    return float(np.clip(MIN_SHARE_OF_USUAL_ROWS * usual, MIN_REPEATS, FEWEST_ROWS))
