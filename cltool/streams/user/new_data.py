"""Data that comes after a stream was prepared, read in that stream's terms."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.errors import InputError
from cltool.seeds import derive_seed
from cltool.streams.manifest import Manifest
from cltool.streams.names import Vocabulary
from cltool.streams.settings import STREAMS, Dialect
from cltool.streams.source import S, Source
from cltool.streams.user.known_rows import KnownRows
from cltool.streams.writer import StreamData

Batches = Iterator[tuple[Sequence[int | str], NDArray[Any]]]
"""Inputs in their order, each batch with its row numbers or file names."""
LabelledBatches = Iterator[tuple[NDArray[Any], NDArray[np.int64]]]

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
    def read_inputs(path: Path, manifest: Manifest, dialect: Dialect) -> Batches:
        """A category that `manifest` lacks has a code past its list: see `as_learned`."""

    @staticmethod
    @abstractmethod
    def read_labelled(
        path: Path, manifest: Manifest, dialect: Dialect, classes: Vocabulary
    ) -> LabelledBatches:
        """As `read_inputs`, with each label's code among `classes`, which gains any new ones."""

    @staticmethod
    @abstractmethod
    def read_domain(
        path: Path, manifest: Manifest, name: str, dialect: Dialect, known: KnownRows | None
    ) -> AbstractContextManager[StreamData]:
        """The domain after those of `manifest`, with any new classes and categories after the old."""


def reader_for(manifest: Manifest) -> type[UserData[Any]]:
    if manifest.inputs.kind not in READERS:
        raise InputError(
            "This run's inputs are neither images nor named columns, so no file can supply them."
        )
    return STREAMS.find(READERS[manifest.inputs.kind]).load()


def as_learned(x: NDArray[Any], manifest: Manifest) -> NDArray[Any]:
    """With each category that the run has not learned taken as a missing value."""
    if not (columns := manifest.inputs.columns):
        return x
    known = np.array(
        [np.inf if each.categories is None else len(each.categories) for each in columns], x.dtype
    )
    return np.where(x >= known, np.nan, x)


def sample_inputs(path: Path, manifest: Manifest, dialect: Dialect, most: int, seed: int) -> NDArray[Any]:
    """Up to `most` inputs, drawn evenly from a file of any length."""
    random, inputs = np.random.default_rng(derive_seed(seed, "later")), manifest.inputs
    keys, x = np.empty(0), np.empty((0, *inputs.shape), inputs.dtype)
    for _, batch in reader_for(manifest).read_inputs(path, manifest, dialect):
        keys, x = np.concatenate([keys, random.random(len(batch))]), np.concatenate([x, batch])
        if len(keys) > most:
            lowest = keys.argsort()[:most]
            keys, x = keys[lowest], x[lowest]
    return x
