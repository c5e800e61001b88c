"""Finding a column that gives the answer away, as one does that is filled in after the event."""

import logging
from collections.abc import Iterator

import numpy as np

from cltool.arrays import average_ranks
from cltool.continual.checks.evidence import Evidence, Sample, judged
from cltool.continual.checks.limits import MIN_ROWS
from cltool.data.alignment import aligned
from cltool.data.manifest import Column, Inputs
from cltool.data.names import some
from cltool.data.reader import Stream
from cltool.data.texts import values_of
from cltool.evaluation.answers import Floats
from cltool.evaluation.gates import Gate
from cltool.evaluation.uncertainty import Estimate
from cltool.learners.base import evenly_spaced

log = logging.getLogger(__name__)

MAX_ROWS = 2000
MAX_DOMAINS = 20
"""These two bound the cost."""
MAX_LEAKS = 3
"""A leak is found if it fills at most so many columns. This was not tuned."""
MAX_EXPLAINED = 97
"""`train` names a column that explains more percent of the target. A store explains 92% of its sales."""


def explained_by_column(sample: Sample, columns: list[Column], has_classes: bool) -> Floats:
    """Return the percentage of the target's variance that each column explains on its own.

    As in Chatterjee's correlation (2021), rows that are neighbours in a column are compared, so there is no
    model and no choice of bins. A numeric target counts by its ranks.
    """
    order = np.random.default_rng(0).permutation(len(sample.y))[:MAX_ROWS]
    x = values_of(
        aligned(sample.x[order], sample.inputs, sample.inputs.model_copy(update={"columns": columns}))
    )
    x = x[:, : len(columns)]
    y = sample.y[order] if has_classes else average_ranks(sample.y[order, None])[:, 0]
    steps = np.diff(y[np.argsort(x, axis=0, kind="stable")], axis=0)
    if has_classes:
        usual_step = 1 - ((np.bincount(y) / len(y)) ** 2).sum()
        steps = steps != 0
    else:
        usual_step = 2 * y.var()
    return 100 * (1 - (steps**2).mean(axis=0) / usual_step) if usual_step else np.zeros(len(columns))


def leak(evidence: Evidence) -> Iterator[Gate]:
    """Check that no column says far more about the target than it did before."""
    columns = _candidates(evidence.new.inputs)
    if evidence.is_tiny or not (columns and evidence.old):
        return
    has_classes = bool(evidence.classes)
    now = explained_by_column(evidence.new, columns, has_classes)
    before = np.max([explained_by_column(old, columns, has_classes) for old in evidence.old], axis=0).clip(
        min=0
    )
    gains = now - before
    index = np.argmax(gains)
    # Where many columns say more at once, the new rows are easier and nothing leaks.
    shared_gain = np.sort(gains)[:-MAX_LEAKS].max(initial=0)
    earlier = f", against at most {before[index]:.0f}% before" if before[index] else ""
    fault = (
        f"'{columns[index].name}' alone explains {now[index]:.0f}% of the target{earlier}. "
        "If it is filled in only after the event, leave it out of the data."
    )
    rows = min(len(evidence.new.y), evidence.new.rows, MAX_ROWS)
    yield judged(
        "leak",
        "at-most",
        evidence.tolerance.max_leak,
        Estimate.normal(gains[index] - shared_gain, 100 / np.sqrt(rows)),
        fault,
    )


def warn_of_leaks(stream: Stream) -> None:
    """Name each column of a user's table from which the target all but follows."""
    manifest = stream.manifest
    if not (manifest.origin and (columns := _candidates(manifest.inputs))):
        return
    numbers = np.arange(len(manifest.to_learn))[evenly_spaced(len(manifest.to_learn), MAX_DOMAINS)].tolist()
    most = MAX_ROWS // len(numbers)
    parts = [stream.read(n, "train", evenly_spaced(manifest.domains[n].train, most)) for n in numbers]
    x, y = map(np.concatenate, zip(*parts, strict=True))
    if len(y) < MIN_ROWS:
        return
    explained = explained_by_column(Sample(x, manifest.inputs, y, len(y)), columns, bool(manifest.classes))
    if names := [column.name for column, own in zip(columns, explained, strict=True) if own > MAX_EXPLAINED]:
        log.warning(
            "The target all but follows from one column: %s. If that is filled in only after the event, the "
            "scores are too good, and the model will fail in use. Then leave it out with `prepare --drop`.",
            some(names),
        )


def _candidates(inputs: Inputs) -> list[Column]:
    return [column for column in inputs.columns or () if not column.is_date_or_site]
