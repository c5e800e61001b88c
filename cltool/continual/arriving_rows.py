"""What a run takes from a stream to know a domain's rows again, or to keep them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.continual.kept_rows import KeptRows, NamedRows
from cltool.continual.streams import LearnableStream
from cltool.data.manifest import PARTS
from cltool.data.own.fingerprints import Fingerprint, HashedRows, with_dates
from cltool.data.own.hashing import RowHasher, label_hashes
from cltool.data.own.splits import fingerprint_of
from cltool.data.reader import Stream
from cltool.learners.base import Domain

SLAB_IMAGES = 256


def fingerprint_in(stream: Stream, position: int) -> Fingerprint:
    """Return a domain's fingerprint. A stream of an earlier format has none, and it is made of the rows."""
    if stream.provenance.fingerprints:
        return stream.provenance.fingerprints[position]
    hasher = RowHasher(stream.manifest.inputs)
    y = np.concatenate([stream.labels(position, part) for part in PARTS])
    rows = HashedRows(
        np.concatenate(list(map(hasher, _slabs(stream, position)))), label_hashes(y, stream.manifest.classes)
    )
    if not hasher.is_table:
        return fingerprint_of(rows, [], 0)
    x = np.concatenate(list(_slabs(stream, position)))
    return fingerprint_of(rows, hasher.filled(x), hasher.chance_of_repeat(x, rows.hashes))


def kept_rows_in(
    stream: LearnableStream, position: int, domain: Domain, fingerprint: Fingerprint
) -> KeptRows:
    """Return all rows of the stream's domain at `position`, which the run learns as `domain`."""
    raw = stream.raw
    info = raw.manifest.domains[position]
    key_columns = raw.provenance.keys
    of_parts = [raw.keys(position, part) for part in PARTS]
    keys = {name: np.concatenate([own[name] for own in of_parts]) for name in key_columns.names}
    cells = fingerprint.cells
    hashes = np.concatenate([cells.of(x, raw.manifest.inputs, None) for x in _slabs(raw, position)])
    if cells.has_date and key_columns.time:
        hashes = with_dates(hashes, keys[key_columns.time].view("datetime64[s]"))
    numbers = np.arange(len(hashes))
    is_test = numbers >= info.train
    return KeptRows(
        NamedRows.joined([stream.with_all_names(position, part) for part in PARTS]).with_own_names(),
        is_learned=(numbers < domain.counts[position]) | (is_test & domain.may_learn_held_out),
        is_test=is_test,
        batches=np.zeros(len(hashes), np.int32),
        hashes=hashes,
        keys=keys,
        key_columns=key_columns,
    )


def _slabs(stream: Stream, position: int) -> Iterator[NDArray[Any]]:
    """Yield a domain's inputs. Its images may not fit in memory together."""
    for part in PARTS:
        count = getattr(stream.manifest.domains[position], part)
        size = SLAB_IMAGES if stream.manifest.inputs.kind == "image" else max(count, 1)
        for start in range(0, count, size):
            yield stream.read(position, part, slice(start, start + size))[0]
