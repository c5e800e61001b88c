"""Reading a stream. Everything in the file is checked before it is used."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from cltool.data.manifest import (
    FORMAT,
    FORMAT_VERSION,
    PARTS,
    STAND_IN,
    Inputs,
    Manifest,
    Part,
    TableSchema,
    array_path,
)
from cltool.data.own.hashing import Hashes, as_people
from cltool.data.provenance import Provenance
from cltool.data.stream_data import SLAB_BYTES as SLAB_BYTES
from cltool.data.texts import unpacked, with_texts
from cltool.errors import InputError
from cltool.seeds import derive_seed

IN_MEMORY = Path("(in memory)")
"""The path of a stream that is in no file."""

Selection = slice | NDArray[np.integer]


@dataclass(frozen=True)
class Stream:
    """An open stream whose content matches its digest."""

    path: Path
    digest: str
    manifest: Manifest
    recipe: dict[str, Any]
    _file: h5py.File
    is_temporary: bool = False
    """Whether it is a copy of the user's own data, which was written to the cache just now."""
    provenance: Provenance = field(default_factory=Provenance)

    @property
    def is_stand_in(self) -> bool:
        """Whether its data was generated to look like a public data set."""
        return self.recipe.get("source") == STAND_IN

    def read(
        self, domain: int, part: Part, rows: Selection = slice(None)
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Inputs and labels of one domain. An array of `rows` must be increasing."""
        x, y = (self._file[array_path(domain, part, name)] for name in ("x", "y"))
        x, y = (x if x.size else x[:])[rows], y[rows]  # HDF5 cannot select from rows without values
        if self.manifest.inputs.texts:
            text, ends = (self._file[array_path(domain, part, name)] for name in ("text", "text_ends"))
            x = with_texts(x, unpacked(text, ends[:], rows))
        return x, y

    def labels(self, domain: int, part: Part) -> NDArray[Any]:
        return self._file[array_path(domain, part, "y")][:]

    def weights(self, domain: int, part: Part) -> NDArray[np.float32] | None:
        """Return the rows' positive weights in the order of `labels`, or None if all rows count alike."""
        return self._file[array_path(domain, part, "weights")][:] if self.manifest.has_weights else None

    def keys(self, domain: int, part: Part) -> dict[str, Hashes]:
        """Return the rows' values in each of the `KeyColumns`."""
        if not (names := self.provenance.keys.names):
            return {}
        return dict(zip(names, self._file[array_path(domain, part, "keys")][:].T, strict=True))

    def people(self, domain: int, part: Part) -> Hashes | None:
        """Return a hash of each row's person, if a column names them."""
        name = self.provenance.keys.people
        return as_people(self.keys(domain, part)[name]) if name else None

    def sample(self, domain: int, part: Part, limit: int, seed: int) -> NDArray[Any]:
        """Up to `limit` inputs in random order, drawn independently of any other domain's."""
        random = np.random.default_rng(derive_seed(seed, "sample", domain, part))
        rows = random.permutation(getattr(self.manifest.domains[domain], part))[:limit]
        return random.permutation(self.read(domain, part, np.sort(rows))[0])


@contextmanager
def open_stream(path: Path) -> Iterator[Stream]:
    """Open and verify a stream, in bounded memory."""
    with _opened(path) as file:
        with _reporting_damage(path):
            stream = verified(path, file)
        yield stream


def inputs_of(path: Path) -> Inputs:
    """What a stream says that its samples are. They are neither read nor verified."""
    with _opened(path) as file, _reporting_damage(path):
        return _manifest(path, file).inputs


def _opened(path: Path) -> h5py.File:
    if not path.is_file():
        raise InputError(f"There is no stream file at {path}. `cltool prepare` makes one.")
    with _reporting_damage(path):
        # A published stream never changes, and network file systems refuse locks.
        return h5py.File(path, "r", locking=False)


def content_digest(file: h5py.File, manifest: Manifest) -> str:
    """SHA-256 of the manifest and all arrays, each of which must be what the manifest says."""
    digest = sha256(_text(file, "manifest"))
    inputs = manifest.inputs
    for number, domain in enumerate(manifest.domains):
        for part, count in zip(PARTS, (domain.train, domain.test), strict=True):
            name = array_path(number, part, "x")
            for x in _slabs(file, name, (count, *inputs.shape), inputs.dtype):
                if x.dtype.kind == "f" and (np.isinf(x) if inputs.kind == "table" else ~np.isfinite(x)).any():
                    raise ValueError(f"{name} holds a value that is not finite")
                digest.update(x.data)
            name = array_path(number, part, "y")
            for y in _slabs(file, name, (count,), manifest.y_dtype):
                if not np.isfinite(y).all():
                    raise ValueError(f"{name} holds a value that is not finite")
                if manifest.classes and (y.min() < 0 or y.max() >= len(manifest.classes)):
                    raise ValueError(f"{name} holds a label outside the {len(manifest.classes)} classes")
                if manifest.tasks and not np.isin(y, domain.classes).all():
                    raise ValueError(f"{name} holds a label of another task")
                digest.update(y.data)
            for slab in _text_slabs(file, number, part, (count, len(inputs.texts))) if inputs.texts else ():
                digest.update(slab.data)
            name = array_path(number, part, "weights")
            for weights in _slabs(file, name, (count,), "float32") if manifest.has_weights else ():
                if not (np.isfinite(weights) & (weights > 0)).all():
                    raise ValueError(f"{name} holds a weight that is not a positive number")
                digest.update(weights.data)
    return digest.hexdigest()


def provenance_digest(file: h5py.File, manifest: Manifest) -> str:
    """SHA-256 of the provenance, and of the keys of all rows."""
    digest = sha256(text := _text(file, "provenance"))
    provenance = Provenance.model_validate_json(text)
    keys = provenance.keys
    is_whole = {keys.people, keys.time, *keys.ids} <= {None, *keys.names}
    if not is_whole or len(provenance.fingerprints) != len(manifest.domains):
        raise ValueError("its provenance does not fit its domains")
    for number, domain in enumerate(manifest.domains if keys.names else ()):
        for part, count in zip(PARTS, (domain.train, domain.test), strict=True):
            for slab in _slabs(file, array_path(number, part, "keys"), (count, len(keys.names)), "uint64"):
                digest.update(slab.data)
    return digest.hexdigest()


def _text_slabs(file: h5py.File, number: int, part: Part, shape: tuple[int, int]) -> Iterator[NDArray[Any]]:
    name, end = array_path(number, part, "text_ends"), 0
    for ends in _slabs(file, name, shape, "int64"):
        if (np.diff(ends.ravel(), prepend=end) < 0).any():
            raise ValueError(f"{name} is out of order")
        end = int(ends.flat[-1])
        yield ends
    yield from _slabs(file, array_path(number, part, "text"), (end,), "uint8")


def _manifest(path: Path, file: h5py.File) -> Manifest:
    if _attribute(file, "format") != FORMAT:
        raise ValueError("it is an HDF5 file of another program")
    if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
        raise InputError(f"{path} has stream format {version}, which needs a newer cltool.")
    return Manifest.model_validate_json(_text(file, "manifest"))


def verified(path: Path, file: h5py.File) -> Stream:
    manifest = _manifest(path, file)
    rows, inputs = sum(domain.train + domain.test for domain in manifest.domains), manifest.inputs
    # One array may stand under many names, so each one's size alone proves nothing.
    row_bytes = prod(inputs.shape) * np.dtype(inputs.dtype).itemsize + 8 * len(inputs.texts)
    if rows * row_bytes > file.id.get_filesize():
        raise ValueError("it declares more data than the file holds")
    digest = content_digest(file, manifest)
    if digest != _attribute(file, "digest"):
        raise ValueError("its content does not match its digest")
    if "schema_digest" in file.attrs:
        if sha256(schema := _text(file, "schema")).hexdigest() != _attribute(file, "schema_digest"):
            raise ValueError("its schema does not match its digest")
        manifest = manifest.model_copy(update={"table": TableSchema.model_validate_json(schema)})
    provenance = Provenance()
    if "provenance_digest" in file.attrs:
        if provenance_digest(file, manifest) != _attribute(file, "provenance_digest"):
            raise ValueError("its provenance does not match its digest")
        provenance = Provenance.model_validate_json(_text(file, "provenance"))
    recipe = dict(json.loads(_text(file, "recipe"))) if "recipe" in file else {}
    return Stream(path, digest, manifest, recipe, file, provenance=provenance)


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        cause = "its manifest is malformed" if isinstance(error, ValidationError) else error
        raise InputError(
            f"{path} is damaged or not a cltool stream: {cause}.\n"
            "To replace it, prepare the stream again with --force."
        ) from error


def _dataset(file: h5py.File, name: str) -> h5py.Dataset:
    """A dataset that lies whole in this file: links and external storage would read other files."""
    node = file
    for step in name.split("/"):
        if not isinstance(node, h5py.Group) or not isinstance(node.get(step, getlink=True), h5py.HardLink):
            raise ValueError(f"{name} is missing or is a link")
        node = node[step]
    if not isinstance(node, h5py.Dataset) or node.is_virtual or node.external or node.chunks:
        raise ValueError(f"{name} is not a plain contiguous array")
    # A string of variable length lies elsewhere in the file, behind a reference.
    is_stored = node.nbytes == node.id.get_storage_size() or (node.dtype.kind, node.shape) == ("O", ())
    if not is_stored or node.nbytes > file.id.get_filesize():
        raise ValueError(f"{name} declares more data than the file holds")
    return node


def _attribute(file: h5py.File, name: str) -> str:
    value = file.attrs.get(name)
    return value.decode() if isinstance(value, bytes) else str(value)


def _text(file: h5py.File, name: str) -> bytes:
    dataset = _dataset(file, name)
    if not h5py.check_string_dtype(dataset.dtype) or dataset.shape != ():
        raise ValueError(f"{name} is not a string")
    return bytes(dataset[()])


def _slabs(file: h5py.File, name: str, shape: tuple[int, ...], dtype: str) -> Iterator[NDArray[Any]]:
    dataset = _dataset(file, name)
    if (dataset.shape, dataset.dtype) != (shape, dtype):
        raise ValueError(f"{name} is {dataset.dtype}{list(dataset.shape)}, not {dtype}{list(shape)}")
    rows = max(1, SLAB_BYTES * len(dataset) // max(1, dataset.nbytes))
    for start in range(0, len(dataset) if dataset.size else 0, rows):
        yield dataset[start : start + rows]
