"""Read a prepared stream's domains in another order, without copying its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.arrangement import full_order
from cltool.data.manifest import Part
from cltool.data.own.hashing import Hashes
from cltool.data.reader import Selection, Stream


@dataclass(frozen=True)
class ReorderedStream(Stream):
    """Present the domains of the stream `original` in another order, under a digest of its own."""

    original: Stream = field(kw_only=True)
    indices: tuple[int, ...] = field(kw_only=True)
    """This gives each domain's index in the original stream."""

    def read(
        self, domain: int, part: Part, rows: Selection = slice(None)
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        return self.original.read(self.indices[domain], part, rows)

    def labels(self, domain: int, part: Part) -> NDArray[Any]:
        return self.original.labels(self.indices[domain], part)

    def weights(self, domain: int, part: Part) -> NDArray[np.float32] | None:
        return self.original.weights(self.indices[domain], part)

    def keys(self, domain: int, part: Part) -> dict[str, Hashes]:
        return self.original.keys(self.indices[domain], part)


def in_order(stream: Stream, order: Sequence[str]) -> Stream:
    """Return the stream of this file with the domains in `order` first, given by name or by number from 1.

    A stream that was prepared with this very `order` is not reordered a second time.
    """
    original = _original(stream)
    if not order or _settings_in(original.recipe).get("order") == list(order):
        return original
    return _reordered(original, full_order(order, original.manifest.names), order)


def in_stored_order(stream: Stream, names: Sequence[str], digest: str) -> Stream:
    """Return the stream as a run saw it, given the run's domain `names` and its stream's `digest`.

    If no order of the domains gives that digest, the stream is returned as it is.
    """
    if stream.digest == digest or sorted(names) != sorted(stream.manifest.names):
        return stream
    reordered = in_order_of_names(stream, names)
    return reordered if reordered.digest == digest else stream


def in_order_of_names(stream: Stream, names: Sequence[str]) -> Stream:
    """Return the stream of this file with its domains in the order of `names`, which lists each exactly."""
    original = _original(stream)
    return _reordered(original, list(map(original.manifest.names.index, names)), names)


def _original(stream: Stream) -> Stream:
    return stream.original if isinstance(stream, ReorderedStream) else stream


def _settings_in(recipe: Mapping[str, Any]) -> dict[str, Any]:
    settings = recipe.get("settings")
    return settings if isinstance(settings, dict) else {}


def _reordered(stream: Stream, indices: Sequence[int], order: Sequence[str]) -> Stream:
    """Put the domains in the order of `indices`, except that those that are only tested on stay last."""
    domains = stream.manifest.domains
    indices = sorted(indices, key=lambda index: domains[index].is_test_only)
    if indices == sorted(indices):
        return stream
    provenance = stream.provenance
    fingerprints = [provenance.fingerprints[index] for index in indices if provenance.fingerprints]
    return ReorderedStream(
        path=stream.path,
        digest=sha256(f"{stream.digest} in the order {indices}".encode()).hexdigest(),
        manifest=stream.manifest.model_copy(update={"domains": [domains[index] for index in indices]}),
        recipe=stream.recipe | {"settings": _settings_in(stream.recipe) | {"order": list(order)}},
        _file=stream._file,
        is_temporary=stream.is_temporary,
        provenance=provenance.model_copy(update={"fingerprints": fingerprints}),
        original=stream,
        indices=tuple(indices),
    )
