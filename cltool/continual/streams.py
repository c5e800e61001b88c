"""A stream as a learner takes it: through any featurizer, and under the run's own columns and categories."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from cltool.continual.columns import with_sites
from cltool.continual.kept_rows import NamedRows
from cltool.data.alignment import aligned, positions
from cltool.data.manifest import Manifest, Part
from cltool.data.reader import Selection, Stream
from cltool.data.sites import site_of
from cltool.data.texts import hashable
from cltool.files import atomic_write, cache_home, locked
from cltool.learners.base import Batch, Featurizer, evenly_spaced
from cltool.learners.rows import site_index
from cltool.progress import progress_bar

log = logging.getLogger(__name__)

Slab = tuple[int, Part, int]
"""A domain's position, its part, and the slab's number."""


@dataclass
class Features:
    """A featurizer's outputs for a stream, a slab at a time.

    A slab is cached under a hash of its samples, so it serves a resumed command and any order of domains.
    """

    stream: Stream
    featurizer: Featurizer
    is_cached: bool
    """Otherwise the outputs are only kept in memory."""
    files: dict[Slab, Path] = field(default_factory=dict)
    _in_memory: dict[Slab, NDArray[Any]] = field(default_factory=dict)
    _has_computed = False

    def read(self, position: int, part: Part, rows: Selection) -> NDArray[Any]:
        wanted = np.arange(getattr(self.stream.manifest.domains[position], part))[rows]
        numbers, offsets = np.divmod(wanted, self.featurizer.slab_rows)
        outputs = []
        with progress_bar("Computing features", len(wanted)) as advance:
            for number in np.unique(numbers).tolist() or [0]:
                outputs.append(self._slab((position, part, number))[offsets[numbers == number]])
                advance(len(outputs[-1]))
        return np.concatenate(outputs)

    def delete_files(self) -> None:
        for file in self.files.values():
            file.unlink(missing_ok=True)

    def _slab(self, slab: Slab) -> NDArray[Any]:
        if not self.is_cached:
            if slab not in self._in_memory:
                self._in_memory[slab] = self.featurizer.encode(self._raw(slab))
            return self._in_memory[slab]
        if slab not in self.files:
            key = sha256(self._digest.encode() + hashable(self._raw(slab)).tobytes()).hexdigest()
            self.files[slab] = self._folder / f"{key[:32]}.npz"
        with locked(
            self._folder / f"{self._digest[:16]}.lock", wait=True
        ):  # a sweep's other trials wait for the first
            with (
                suppress(OSError, EOFError, KeyError, ValueError, BadZipFile),
                np.load(self.files[slab]) as file,
            ):
                return file["x"]
            if not self._has_computed:
                log.info("Computing the features of %s", self.featurizer.name)
            outputs, self._has_computed = self.featurizer.encode(self._raw(slab)), True
            with atomic_write(self.files[slab]) as draft:
                np.savez(draft, x=outputs)
                draft.chmod(0o600)
        return outputs

    def _raw(self, slab: Slab) -> NDArray[Any]:
        (position, part, number), size = slab, self.featurizer.slab_rows
        return self.stream.read(position, part, slice(number * size, (number + 1) * size))[0]

    @cached_property
    def _digest(self) -> str:
        return sha256(f"{self.featurizer.digest()} {self.stream.manifest.inputs.shape}".encode()).hexdigest()

    @cached_property
    def _folder(self) -> Path:
        (folder := cache_home() / "features").mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        return folder


class LearnableStream:
    """A stream whose rows come through any featurizer, in the form of `inputs`."""

    def __init__(self, raw: Stream, featurizer: Featurizer | None, is_cached: bool = True) -> None:
        self.raw, self.features = raw, Features(raw, featurizer, is_cached) if featurizer else None
        self._encoded = featurizer.outputs_for(raw.manifest.inputs) if featurizer else raw.manifest.inputs
        self.inputs = self._encoded
        """The form in which rows are read. The run sets it whenever it has learned a column or a category."""

    @property
    def manifest(self) -> Manifest:
        return self.raw.manifest.model_copy(update={"inputs": self.inputs})

    def read(
        self, position: int, part: Part, rows: Selection = slice(None)
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        x, y = self._read_encoded(position, part, rows)
        return self._with_site(aligned(x, self._encoded, self.inputs), position), y

    def with_all_names(self, position: int, part: Part) -> NamedRows:
        """Read a part with its site and every category, also those whose names the run does not keep."""
        x, y = self._read_encoded(position, part, slice(None))
        inputs = with_sites(self._encoded, self.raw.manifest, [self.raw.manifest.domains[position]])
        x = aligned(x, self._encoded, inputs)
        if (site := site_index(inputs)) is not None:
            x[:, site] = 0
        return NamedRows(
            Batch(x, y, weights=self.raw.weights(position, part)), inputs, self.raw.manifest.classes
        )

    def batch(self, position: int, part: Part, rows: Selection = slice(None)) -> Batch:
        x, y = self.read(position, part, rows)
        task = position if self.raw.manifest.tasks else None
        weights = self.raw.weights(position, part)
        people = self.raw.people(position, part)
        return Batch(
            x, y, task, None if weights is None else weights[rows], None if people is None else people[rows]
        )

    def evenly(self, position: int, part: Part, most: int, among: int | None = None) -> Batch:
        """Read up to `most` evenly spaced rows of a part, or of its first `among` rows."""
        count = among or getattr(self.raw.manifest.domains[position], part)
        return self.batch(position, part, evenly_spaced(count, most))

    def _read_encoded(self, position: int, part: Part, rows: Selection) -> tuple[NDArray[Any], NDArray[Any]]:
        if not self.features:
            return self.raw.read(position, part, rows)
        return self.features.read(position, part, rows), self.raw.labels(position, part)[rows]

    def _with_site(self, x: NDArray[Any], position: int) -> NDArray[Any]:
        """Fill in the --domain column, which a run may have as an input and a stream does not."""
        for index, column in enumerate(self.inputs.columns or ()):
            if column.is_domain:
                site = site_of(self.raw.manifest, self.raw.manifest.domains[position])
                (code,) = positions([site or ""], column.categories or [])
                x[:, index] = code if code >= 0 else np.nan
        return x
