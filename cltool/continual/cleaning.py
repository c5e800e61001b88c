"""Ridding a stored run of the records that its synthetic rows copy, as those of format 4 can."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from cltool.data.alignment import aligned, united
from cltool.data.categories import Slab, shared_name_counts
from cltool.data.manifest import Inputs, Manifest
from cltool.data.people import People, count_of
from cltool.data.personal_columns import personal_note
from cltool.learners.blend.fitting import fit_ensemble
from cltool.learners.blend.pool import FOR_CLASSES, FOR_NUMBERS
from cltool.learners.rows import Rows, flat, with_columns
from cltool.learners.synthesis import draw
from cltool.learners.synthetic_rows import SyntheticRows

Names = set[tuple[str, str]]
"""Categories, each as its column's name and its own."""

MAX_RECORDS_PER_ROW = 0.9
"""With more distinct records than this, synthetic rows only repeat a few by chance."""


def names_of_few_people(domains: Sequence[SyntheticRows], manifest: Manifest) -> Names:
    """Return the names that a run would not keep today, as far as its synthetic rows show that."""
    if not domains or not (inputs := reduce(united, (domain.inputs for domain in domains))).columns:
        return set()

    def slabs() -> Iterator[Slab]:
        for domain in domains:
            yield Slab(aligned(domain.x, domain.inputs, inputs), domain.outcomes[:, 0], None)

    counts = dict(shared_name_counts(manifest.model_copy(update={"inputs": inputs}), slabs))
    everything = np.concatenate([slab.x for slab in slabs()])
    return {
        (column.name, name)
        for index, column in enumerate(inputs.columns)
        for code, name in enumerate(column.categories or ())
        if not column.is_domain
        and not counts[index][code]
        and (personal_note(column.name, column.categories or []) or code in everything[:, index])
    }


def without_copies(old: SyntheticRows, names: Names, seed: int) -> SyntheticRows:
    """Return synthetic rows that have neither these names nor a repeated record. It may be the `old` ones."""
    x = flat(old.x)
    people = People.find(x, old.inputs)
    has_records = any(count_of(record.owners) < MAX_RECORDS_PER_ROW * len(x) for record in people.records)
    inputs = _without_names(old.inputs, names)
    if not has_records:
        return old if inputs == old.inputs else replace(old, inputs=inputs, x=aligned(x, old.inputs, inputs))
    rng = np.random.default_rng(seed)
    labels = (old.outcomes if old.classes else old.soft_labels).astype(np.float64)
    own = Rows(
        old.inputs,
        old.classes,
        aligned(aligned(x, old.inputs, inputs), inputs, old.inputs),
        labels,
        np.ones(len(x)),
        people,
    )
    drawn = aligned(draw(own, labels, len(x), rng), old.inputs, inputs)
    learned = Rows(inputs, old.classes, aligned(x, old.inputs, inputs), labels, own.weights)
    teacher = fit_ensemble(learned, FOR_CLASSES if old.classes else FOR_NUMBERS, rng).ensemble
    soft_labels = teacher.predict(drawn, inputs, old.classes).astype(np.float32)
    noise = 0 if old.classes else rng.choice(old.outcomes - old.soft_labels, len(drawn))
    return replace(old, inputs=inputs, x=drawn, soft_labels=soft_labels, outcomes=soft_labels + noise)


def _without_names(inputs: Inputs, names: Names) -> Inputs:
    """A column that names people goes altogether."""
    columns = []
    for column in inputs.columns or ():
        kept = [name for name in column.categories or () if (column.name, name) not in names]
        if not column.categories or len(kept) == len(column.categories):
            columns.append(column)
        elif kept or not personal_note(column.name, column.categories):
            columns.append(column.model_copy(update={"categories": kept}))
    return with_columns(inputs, columns) if inputs.columns else inputs
