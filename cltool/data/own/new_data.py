"""Data that comes after a stream was prepared, read in that stream's terms."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import Inputs, Manifest
from cltool.data.names import Vocabulary
from cltool.data.own.frame import DataSource, Frame
from cltool.data.own.updates import Arrival
from cltool.data.settings import STREAMS, Dialect
from cltool.data.source import S, Source
from cltool.data.stream_data import StreamData
from cltool.errors import InputError
from cltool.seeds import derive_seed


@dataclass(frozen=True)
class Batch:
    keys: Sequence[int | str]
    """Row numbers or file names."""
    x: NDArray[Any]
    inputs: Inputs
    """The manifest's, with the categories that are new so far after the known ones."""


@dataclass(frozen=True)
class LabelledBatch:
    x: NDArray[Any]
    y: NDArray[Any]
    inputs: Inputs
    dates: NDArray[np.datetime64] | None = None
    """When each row arose, if the stream has a column of dates that orders its rows."""
    weights: NDArray[np.float32] | None = None
    """Positive. None unless the stream has a column of weights, and the data has it too."""


READERS = {"image": "images", "table": "table"}
"""The kind of stream that reads files for each kind of input."""


class UserData(Source[S]):
    """A source that can also read the files that come after its stream."""

    revision = 2

    @property
    def default_origin(self) -> str:
        raise InputError(
            f"Say where your {self.settings.kind} data is with --source, or pass a prepared --stream."
        )

    @staticmethod
    @abstractmethod
    def read_inputs(path: Any, manifest: Manifest, dialect: Dialect) -> Iterator[Batch]:
        """All samples, in their order."""

    @staticmethod
    @abstractmethod
    def read_labelled(
        path: Any, manifest: Manifest, dialect: Dialect, classes: Vocabulary
    ) -> Iterator[LabelledBatch]:
        """As `read_inputs`, with each label's code among `classes`, which gains any new ones, or targets."""

    @staticmethod
    def own_names(path: Any, manifest: Manifest, dialect: Dialect) -> list[str]:
        """Return the periods or sites that the samples themselves name, if they name any."""
        return []

    @staticmethod
    @abstractmethod
    def read_domains(
        arrival: Arrival, dialect: Dialect, changes_columns: bool
    ) -> AbstractContextManager[StreamData]:
        """Return the rows that the run does not know, cut as its stream was.

        New classes, categories and, with `changes_columns`, columns follow the old ones.
        """


def reader_for(manifest: Manifest, data: DataSource) -> type[UserData[Any]]:
    if isinstance(data, Frame) and manifest.inputs.kind == "image":
        raise InputError("This run takes images, which come from files and not from a DataFrame.")
    if manifest.inputs.kind not in READERS:
        raise InputError(
            "This run's inputs are neither images nor named columns, so no file can supply them."
        )
    return STREAMS.find(READERS[manifest.inputs.kind]).load()


def sample_inputs(
    path: DataSource, manifest: Manifest, dialect: Dialect, most: int, seed: int
) -> tuple[NDArray[Any], Inputs]:
    """Up to `most` inputs, drawn evenly from a file of any length, and their form."""
    inputs = manifest.inputs
    random, keys, x = np.random.default_rng(derive_seed(seed, "later")), np.empty(0), np.empty(0)
    for batch in reader_for(manifest, path).read_inputs(path, manifest, dialect):
        keys, inputs = np.append(keys, random.random(len(batch.x))), batch.inputs
        x = np.concatenate([x, batch.x]) if len(x) else batch.x
        if len(keys) > most:
            lowest = keys.argsort()[:most]
            keys, x = keys[lowest], x[lowest]
    return x, inputs
