"""Writing a stream, a slab of samples at a time."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from cltool.files import published
from cltool.progress import progress_bar
from cltool.streams.manifest import FORMAT, FORMAT_VERSION, PARTS, DomainInfo, Inputs, Manifest, array_path
from cltool.streams.reader import content_digest


@dataclass(frozen=True)
class Rows:
    """Labels, and the inputs that go with them in slabs of any size."""

    y: NDArray[np.integer]
    slabs: Iterable[NDArray[Any]]


@dataclass(frozen=True)
class DomainDraft:
    """`train` comes in an order that makes its end a fair validation set: shuffled, or by time."""

    name: str
    train: Rows
    test: Rows


@dataclass(frozen=True)
class Draft:
    """A stream that a source is ready to produce."""

    classes: list[str]
    inputs: Inputs
    domains: list[DomainDraft]


def write_stream(path: Path, draft: Draft, recipe: Mapping[str, Any]) -> None:
    """Write `draft` to `path`, which keeps what it held unless the whole write succeeds."""
    manifest = Manifest(classes=draft.classes, inputs=draft.inputs, domains=list(map(_info, draft.domains)))
    total = sum(domain.train + domain.test for domain in manifest.domains)
    with (
        published(path) as place,
        # From HDF5 1.10 on, the file's own structure is checksummed.
        h5py.File(place, "x", libver=("v110", "v110"), locking=False) as file,
        progress_bar(f"Writing {path.name}", total) as advance,
    ):
        file["manifest"] = np.bytes_(manifest.model_dump_json().encode())
        file["recipe"] = np.bytes_(json.dumps(recipe))
        for number, domain in enumerate(draft.domains):
            for part, rows in zip(PARTS, (domain.train, domain.test), strict=True):
                file[array_path(number, part, "y")] = rows.y.astype(np.int64)
                shape = (len(rows.y), *draft.inputs.shape)
                x = file.create_dataset(array_path(number, part, "x"), shape, draft.inputs.dtype)
                filled = 0
                for slab in rows.slabs:
                    x[filled : filled + len(slab)] = slab
                    filled += len(slab)
                    advance(len(slab))
                if filled != len(rows.y):
                    raise ValueError(f"domain {domain.name} has {filled} inputs for {len(rows.y)} labels")
        file.attrs["format"] = np.bytes_(FORMAT)
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["digest"] = np.bytes_(content_digest(file, manifest))


def _info(domain: DomainDraft) -> DomainInfo:
    classes = np.union1d(domain.train.y, domain.test.y).tolist()
    return DomainInfo(name=domain.name, train=len(domain.train.y), test=len(domain.test.y), classes=classes)
