"""Data that comes after a stream was prepared, read in that stream's terms."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import Manifest
from cltool.data.names import Vocabulary
from cltool.data.own.frame import DataSource, Frame
from cltool.data.own.known_rows import KnownRows
from cltool.data.settings import STREAMS, Dialect
from cltool.data.source import S, Source
from cltool.data.texts import values_of
from cltool.data.writer import StreamData
from cltool.errors import InputError
from cltool.seeds import derive_seed

Batches = Iterator[tuple[Sequence[int | str], NDArray[Any]]]
"""Inputs in their order, each batch with its row numbers or file names."""
LabelledBatches = Iterator[tuple[NDArray[Any], NDArray[Any]]]

READERS = {"image": "images", "table": "table"}
"""The kind of stream that reads files for each kind of input."""


class UserData(Source[S]):
    """A source that can also read the files that come after its stream."""

    revision = 1

    @property
    def default_origin(self) -> str:
        raise InputError(
            f"Say where your {self.settings.kind} data is with --source, or pass a prepared --stream."
        )

    @staticmethod
    @abstractmethod
    def read_inputs(path: Any, manifest: Manifest, dialect: Dialect) -> Batches:
        """A category that `manifest` lacks has a code past its list: see `as_learned`."""

    @staticmethod
    @abstractmethod
    def read_labelled(
        path: Any, manifest: Manifest, dialect: Dialect, classes: Vocabulary
    ) -> LabelledBatches:
        """As `read_inputs`, with each label's code among `classes`, which gains any new ones, or targets."""

    @staticmethod
    @abstractmethod
    def read_domain(
        path: Any, manifest: Manifest, name: str, dialect: Dialect, known: KnownRows | None
    ) -> AbstractContextManager[StreamData]:
        """The domain after those of `manifest`, with any new classes and categories after the old."""


def reader_for(manifest: Manifest, data: DataSource) -> type[UserData[Any]]:
    if isinstance(data, Frame) and manifest.inputs.kind == "image":
        raise InputError("This run takes images, which come from files and not from a DataFrame.")
    if manifest.inputs.kind not in READERS:
        raise InputError(
            "This run's inputs are neither images nor named columns, so no file can supply them."
        )
    return STREAMS.find(READERS[manifest.inputs.kind]).load()


def as_learned(x: NDArray[Any], manifest: Manifest) -> NDArray[Any]:
    """With each category that the run has not learned taken as a missing value."""
    if not (columns := manifest.inputs.columns):
        return x
    known = [np.inf if each.categories is None else len(each.categories) for each in columns]
    values = values_of(x := x.copy())
    values[values >= np.array(known, values.dtype)] = np.nan
    return x


def sample_inputs(
    path: DataSource, manifest: Manifest, dialect: Dialect, most: int, seed: int
) -> NDArray[Any]:
    """Up to `most` inputs, drawn evenly from a file of any length."""
    random, keys, x = np.random.default_rng(derive_seed(seed, "later")), np.empty(0), np.empty(0)
    for _, batch in reader_for(manifest, path).read_inputs(path, manifest, dialect):
        keys, x = np.append(keys, random.random(len(batch))), np.concatenate([x, batch]) if len(x) else batch
        if len(keys) > most:
            lowest = keys.argsort()[:most]
            keys, x = keys[lowest], x[lowest]
    return x
