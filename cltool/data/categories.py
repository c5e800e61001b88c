"""Decide which categories of a table's columns a run may store and learn from.

A category that few people have could identify one of them, so it is treated as a missing value.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import MIN_ROWS_PER_VALUE, positions, united
from cltool.data.manifest import PARTS, Column, Inputs, Manifest
from cltool.data.names import some
from cltool.data.own.hashing import Hashes
from cltool.data.people import People, RepeatedRecord, count_of, first_rows, record_columns, record_hashes
from cltool.data.personal_columns import personal_note
from cltool.data.reader import Stream
from cltool.data.repeated_records import SAMPLED_ROWS, Codes
from cltool.data.texts import values_of

log = logging.getLogger(__name__)

MAX_LOST_SHARE = 0.5
"""A warning names each column in which over this share of the values become missing. It was not tuned."""
RARE_VALUES = (
    "To learn from such a column, give more rows for each value, or merge its values into broader groups. "
    f"A value usually needs {MIN_ROWS_PER_VALUE} rows, from {MIN_ROWS_PER_VALUE} people "
    "where rows belong to people, since a rarer one could identify someone. "
    "IDs that come with a person's attribute, such as an age, are learned only with --categorical."
)
MIN_KNOWN_SHARE = 0.5
"""A column's categories are expected to recur if it is a panel's key, such as the store in weekly sales, or
if the run already knows the categories of over this share of its rows. The share was not tuned."""
MIN_SHARE_OF_USUAL_ROWS = 0.5
"""In a column whose categories recur, a new category needs only this share of the rows of a typical known
one. That admits a store which opens in mid-month. The share was not tuned."""
MIN_REPEATS = 2
"""A category needs at least this many rows in any column, because one on a single row may be a typo."""
MIN_NAMES_PER_RECORD = 0.9
"""A column identifies a repeated record, as a store's name does, if it has at least this many distinct
categories per distinct record. The value was not tuned."""
MIN_EXPLAINED = 0.25
"""A column also identifies a repeated record, as a car's model does, if it explains this share of a numeric
target's variance between the records. The value was not tuned."""


class RowChunk(NamedTuple):
    """Hold the inputs and targets of some rows of a table, and a hash of each row's person if known."""

    x: NDArray[Any]
    y: NDArray[Any]
    people: Hashes | None


ChunkReader = Callable[[], Iterable[RowChunk]]
"""Each call of such a function yields the same rows again in chunks, so they need not all fit in memory."""


class _CategoryCounts(NamedTuple):
    """Hold the number of rows in each category of one column."""

    column: int
    rows: Codes
    shared_rows: Codes
    """These are the same counts, but with 0 for each category that too few people share."""


def chunks_of(stream: Stream, numbers: Iterable[int]) -> ChunkReader:
    """Return a function that reads the training and test rows of the stream's domains at these indices."""
    parts = [(number, part) for number in numbers for part in PARTS]
    return lambda: (RowChunk(*stream.read(*part), stream.people(*part)) for part in parts)


def with_common_categories(known: Inputs, manifest: Manifest, chunks: ChunkReader) -> Inputs:
    """Return a run's `known` inputs, extended by the new columns and common categories of some new rows.

    `manifest` describes those rows. A category is common if at least 10 rows and 10 people have it. Fewer
    rows suffice in a column whose categories recur and have few rows each, as stores do in one month of
    weekly sales. A warning names each column that loses most of its values.
    """
    inputs = manifest.inputs
    if not inputs.columns:
        return known
    old = known.columns or []
    indices = positions((column.name for column in inputs.columns), [column.name for column in old])
    columns = list(inputs.columns)
    panel_keys = {schema.name for schema in manifest.column_schemas() if schema.is_panel_key}
    counted = list(_category_counts(manifest, chunks))
    for counts in counted:
        index = counts.column
        column = columns[index]
        known_names = (old[indices[index]].categories or []) if indices[index] >= 0 else []
        repeating = column.categories if column.name in panel_keys else known_names
        columns[index] = _with_common_names(column, counts.shared_rows, repeating or [])
    extended = united(known, inputs.model_copy(update={"columns": columns}))
    _warn_of_lost_values(extended, manifest, counted)
    return extended


def warn_of_rare_values(learned: Inputs, manifest: Manifest, chunks: ChunkReader) -> None:
    """Warn of each column in which most rows have a category that the `learned` inputs do not list."""
    _warn_of_lost_values(learned, manifest, _category_counts(manifest, chunks))


def _warn_of_lost_values(learned: Inputs, manifest: Manifest, counted: Iterable[_CategoryCounts]) -> None:
    """Warn of the columns that lose all of their values for being rare, and of those that lose most."""
    usable_names = {column.name: column.categories or [] for column in learned.columns or ()}
    ignored: list[str] = []
    mostly_lost: list[str] = []
    for counts in counted:
        column = (manifest.inputs.columns or [])[counts.column]
        usable = usable_names.get(column.name, [])
        is_lost = positions(column.categories or (), usable) < 0
        lost_share = counts.rows[is_lost].sum() / max(counts.rows.sum(), 1)
        if lost_share > MAX_LOST_SHARE:
            (mostly_lost if usable else ignored).append(column.name)
    if ignored:
        log.warning(
            "The model will ignore the column(s) %s, in which every value is too rare to be learned.\n%s",
            some(ignored),
            RARE_VALUES,
        )
    if mostly_lost:
        log.warning(
            "The model will treat the column(s) %s as missing in most of these rows, "
            "whose values are too rare to be learned.\n%s",
            some(mostly_lost),
            RARE_VALUES,
        )


def without_rare_categories(manifest: Manifest, chunks: ChunkReader) -> Inputs:
    """Return the inputs of `manifest` with only the categories that at least 10 rows and 10 people have."""
    columns = list(manifest.inputs.columns or ())
    for counts in _category_counts(manifest, chunks):
        columns[counts.column] = _with_common_names(columns[counts.column], counts.shared_rows, [])
    return manifest.inputs.model_copy(update={"columns": columns})


def name_counts(inputs: Inputs) -> dict[str, int]:
    """Return the number of categories in each column that has any, by the column's name."""
    return {column.name: len(column.categories) for column in inputs.columns or () if column.categories}


def _category_counts(manifest: Manifest, chunks: ChunkReader) -> Iterator[_CategoryCounts]:
    """Yield the number of rows in each category, for each categorical column."""
    columns = manifest.inputs.columns or []
    if not any(column.categories for column in columns):
        return
    table = _CategoricalColumns.read(manifest, chunks)
    identifiers = _usable_identifiers(table, manifest)
    forced = {schema.name for schema in manifest.column_schemas() if schema.is_forced}
    for index, codes in table.codes.items():
        name = columns[index].name
        names = columns[index].categories or []
        people = People([], table.people.named) if index in identifiers else table.people
        is_shared = (codes >= 0) & ~people.are_too_few(codes, index, MIN_ROWS_PER_VALUE)
        rows = np.bincount(codes[codes >= 0], minlength=len(names))
        present = [names[code] for code in np.flatnonzero(rows)]
        # Streams of format 3 and earlier may have a column of people's names as an input.
        if name not in forced and present and personal_note(name, present):
            is_shared[:] = False
        yield _CategoryCounts(index, rows, np.bincount(codes[is_shared], minlength=len(names)))


@dataclass(frozen=True)
class _CategoricalColumns:
    """Hold the categorical columns of all rows of a table, and which rows belong to one person."""

    codes: dict[int, NDArray[np.int32]]
    """This maps a column's index to each row's category code, which is -1 for a missing value."""
    targets: NDArray[Any] | None
    """The rows' targets are held for regression, and are None for classification."""
    people: People

    @classmethod
    def read(cls, manifest: Manifest, chunks: ChunkReader) -> Self:
        inputs = manifest.inputs
        sizes = {n: len(each.categories) for n, each in enumerate(inputs.columns or ()) if each.categories}
        found = record_columns(_sample(chunks), inputs, manifest.origin.time if manifest.origin else None)
        records = [columns for columns in found if sizes.keys() & columns]
        codes = []
        hashes = []
        targets = []
        names = []
        for chunk in chunks():
            x = values_of(chunk.x)
            categorical = x[:, list(sizes)]
            codes.append(np.where(categorical < list(sizes.values()), categorical, -1).astype(np.int32))
            hashes.append([record_hashes(x, inputs, columns) for columns in records])
            targets.append(chunk.y)
            names += [] if chunk.people is None else [chunk.people]
        by_record = dict(zip(records, map(np.concatenate, zip(*hashes, strict=True)), strict=True))
        return cls(
            dict(zip(sizes, np.concatenate(codes).T, strict=True)),
            np.concatenate(targets).astype(np.float64) if manifest.target else None,
            People.with_records(inputs, by_record, np.concatenate(names) if names else None),
        )


def _usable_identifiers(table: _CategoricalColumns, manifest: Manifest) -> set[int]:
    """Return the columns that identify a record and are stored all the same, as the names of stores are.

    The IDs of people are among them only if the user asked for the column, or if it is a panel's key.
    """
    columns = manifest.inputs.columns or []
    wanted = {schema.name for schema in manifest.column_schemas() if schema.is_forced or schema.is_panel_key}
    usable = set()
    for record in table.people.records:
        index = identifier_of(record, table.codes, table.targets)
        if index is None:
            continue
        if columns[index].name in wanted or not record.has_attribute_of_people(manifest.inputs):
            usable.add(index)
    return usable


def identifier_of(
    record: RepeatedRecord, names: Mapping[int, NDArray[Any]], targets: NDArray[Any] | None
) -> int | None:
    """Return the index of the categorical column that identifies a repeated record, or None if none does.

    A record is a set of columns whose values repeat together, such as a store's name, size and town. The
    model needs the identifying column to tell stores or products apart. `names` maps the index of each
    categorical column to its codes, with -1 for a missing value.
    """
    one_row_each = first_rows(np.zeros_like(record.owners), record.owners)
    candidates = {
        n: codes[one_row_each].astype(np.intp) + 1 for n, codes in names.items() if n in record.columns
    }
    for index, codes in candidates.items():
        if count_of(codes) >= MIN_NAMES_PER_RECORD * len(one_row_each):
            return index
    if targets is None or not candidates:
        return None
    shares = {index: _explained_share(codes, targets[one_row_each]) for index, codes in candidates.items()}
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] >= MIN_EXPLAINED else None


def _sample(chunks: ChunkReader) -> NDArray[Any]:
    """Return the inputs of up to SAMPLED_ROWS rows, drawn uniformly from all chunks, in random order."""
    rng = np.random.default_rng(0)
    priorities = np.empty(0)
    rows: list[NDArray[Any]] = []
    for chunk in chunks():
        priorities = np.append(priorities, rng.random(len(chunk.x)))
        lowest = priorities.argsort()[:SAMPLED_ROWS]
        rows = [np.concatenate([*rows, values_of(chunk.x)])[lowest]]
        priorities = priorities[lowest]
    return rows[0]


def _explained_share(codes: NDArray[Any], y: NDArray[Any]) -> float:
    """Return the share of the variance of `y` that the categories' mean targets explain (adjusted R²)."""
    means = np.bincount(codes, y) / np.maximum(np.bincount(codes), 1)
    within = ((y - means[codes]) ** 2).sum() / max(len(y) - count_of(codes), 1)
    return float(1 - within / y.var()) if y.var() else 0


def _with_common_names(column: Column, counts: Codes, repeating: list[str]) -> Column:
    """Return the column with only those categories that have enough rows, going by their `counts`."""
    names = column.categories or []
    needed = _rows_needed(counts, is_known=positions(names, repeating) >= 0)
    common = [name for name, count in zip(names, counts, strict=True) if count >= needed]
    return column.model_copy(update={"categories": common})


def _rows_needed(counts: Codes, is_known: NDArray[np.bool_]) -> float:
    """Return how many rows a category needs to be kept, given the row counts of a column's categories."""
    known = counts[is_known]
    if known.sum() <= MIN_KNOWN_SHARE * counts.sum():
        return MIN_ROWS_PER_VALUE
    # The median is taken over rows, so a long tail of rare categories does not lower it.
    usual = np.median(known.repeat(known))
    return float(np.clip(MIN_SHARE_OF_USUAL_ROWS * usual, MIN_REPEATS, MIN_ROWS_PER_VALUE))
