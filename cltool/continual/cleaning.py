"""Remove personal names and copied records from synthetic rows, as runs of release 0.4.0 may hold them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from cltool.data.alignment import MIN_ROWS_PER_VALUE, aligned, united
from cltool.data.categories import identifier_of
from cltool.data.manifest import Inputs
from cltool.data.people import People, RepeatedRecord, count_of
from cltool.data.personal_columns import personal_note
from cltool.data.repeated_records import SAMPLED_ROWS, RecordSearch, codes_of
from cltool.learners.blend.fitting import fit_ensemble
from cltool.learners.blend.pool import FOR_CLASSES, FOR_NUMBERS
from cltool.learners.rows import Floats, Rows, flat, with_columns
from cltool.learners.synthesis import draw
from cltool.learners.synthetic_rows import SyntheticRows

CategoryNames = set[tuple[str, str]]
"""This type is a set of categories, each given as the pair of its column's name and its own name."""
MIXED_AGREEMENT = 0.1
"""In synthetic rows, a column belongs to a person's record if it agrees with the record by this Cohen's
kappa. In a trial with 40 people, their records' columns had over twice this value."""


def names_of_few_people(domains: Sequence[SyntheticRows]) -> CategoryNames:
    """Return the categories that name people or that too few people have, judged by the synthetic rows."""
    if not domains or not (inputs := reduce(united, (domain.inputs for domain in domains))).columns:
        return set()
    x = np.concatenate([aligned(domain.x, domain.inputs, inputs) for domain in domains])
    people = _people_in(x, inputs)
    columns = {
        n: column for n, column in enumerate(inputs.columns) if column.categories and not column.is_domain
    }
    codes = {index: np.nan_to_num(x[:, index], nan=-1).astype(np.intp) for index in columns}
    targets = None if domains[0].classes else np.concatenate([own.expected([]) for own in domains])
    of_things = (record for record in people.records if not record.has_attribute_of_people(inputs))
    identifiers = {identifier_of(record, codes, targets) for record in of_things}
    names: CategoryNames = set()
    for index, column in columns.items():
        own = column.categories or []
        if personal_note(column.name, own):
            names |= {(column.name, name) for name in own}
        elif index not in identifiers:
            is_rare = people.are_too_few(codes[index], index, MIN_ROWS_PER_VALUE) & (codes[index] >= 0)
            names |= {(column.name, own[code]) for code in np.unique(codes[index][is_rare])}
    return names


def without_copies(old: SyntheticRows, names: CategoryNames, seed: int) -> SyntheticRows:
    """Return synthetic rows without the categories in `names`, and without copies of people's records.

    If the `old` rows have such records, new rows are generated from them and labelled by a model of them.
    """
    inputs = _without_names(old.inputs, names)
    x = aligned(flat(old.x), old.inputs, inputs)
    people = _people_in(flat(old.x), old.inputs)
    if not people.records:
        return old if inputs == old.inputs else replace(old, inputs=inputs, x=x)
    rng = np.random.default_rng(seed)
    labels = (old.outcomes if old.classes else old.soft_labels).astype(np.float64)
    rows = Rows(inputs, old.classes, x, labels, np.ones(len(x)), people)
    drawn = draw(rows, labels, len(x), rng)
    teacher = fit_ensemble(rows, FOR_CLASSES if old.classes else FOR_NUMBERS, rng).ensemble
    soft_labels = teacher.predict(drawn, inputs, old.classes).astype(np.float32)
    noise = 0 if old.classes else rng.choice(old.outcomes - old.soft_labels, len(drawn))
    return replace(old, inputs=inputs, x=drawn, soft_labels=soft_labels, outcomes=soft_labels + noise)


def _people_in(x: Floats, inputs: Inputs) -> People:
    """Find the groups of columns in synthetic rows that repeat together, as one person's details do.

    Synthetic rows mix the values of a few people, so the search needs less agreement than in real rows. The
    column with the most values identifies the person, and each value of a numeric column counts as one
    person's.
    """
    if inputs.kind != "table":
        return People()
    sample = x[np.random.default_rng(0).permutation(len(x))[:SAMPLED_ROWS]]
    records = []
    for columns in dict.fromkeys(RecordSearch.of(sample, inputs).records(completing=MIXED_AGREEMENT)):
        codes = {column: codes_of(x[:, column]) for column in columns}
        records.append(RepeatedRecord(np.array(columns), max(codes.values(), key=count_of)))
        numbers = (
            n for n in columns if not inputs.is_category[n] and count_of(codes[n]) >= MIN_ROWS_PER_VALUE
        )
        records += [RepeatedRecord(np.array([column]), codes[column]) for column in numbers]
    return People(records)


def _without_names(inputs: Inputs, names: CategoryNames) -> Inputs:
    columns = []
    for column in inputs.columns or ():
        kept = [name for name in column.categories or () if (column.name, name) not in names]
        columns.append(column.model_copy(update={"categories": kept}) if column.categories else column)
    return with_columns(inputs, columns) if inputs.columns else inputs
