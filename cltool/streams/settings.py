"""The settings of each kind of stream."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from cltool.errors import InputError, unknown
from cltool.schema import Section


class StreamSettings(Section):
    kind: str
    """hdballs, pmnist, rmnist or core50."""
    domains: int = Field(20, ge=1)
    """Number of domains. A shorter stream is the beginning of a longer one."""
    seed: int = Field(0, ge=0)
    """Seeds the data: centres, permutations, angles and splits."""


class BallsSettings(StreamSettings):
    samples: int = Field(2000, ge=5)
    """Points in a domain, of which a fifth are for testing."""


class DatasetSettings(StreamSettings):
    """A stream made from a public data set."""

    stand_in: bool = False
    """Without --source, generate look-alike data in place of the download. For smoke tests."""
    max_train: int | None = Field(None, ge=1)
    """Keep at most this many training samples of a domain, chosen at random."""
    max_test: int | None = Field(None, ge=1)
    """Keep at most this many test samples of a domain, chosen at random."""


class Core50Settings(DatasetSettings):
    domains: int = Field(11, ge=1, le=11)
    """Number of sessions to use, at most."""
    split: Literal["random", "clip-end"] = "random"
    """random tests on a random fifth of the frames, as the paper does; clip-end on each clip's last fifth."""
    size: int = Field(128, ge=8, le=128)
    """Larger frames are shrunk to this many pixels a side. Up to 32, the small archive is downloaded."""


KINDS: dict[str, type[StreamSettings]] = {
    "hdballs": BallsSettings,
    "pmnist": DatasetSettings,
    "rmnist": DatasetSettings,
    "core50": Core50Settings,
}


def read_stream_settings(values: Mapping[str, Any]) -> StreamSettings:
    if "kind" not in values:
        raise InputError("No stream is named. Set stream.kind, extend a preset, or pass --stream FILE.h5.")
    kind = str(values["kind"]).strip().lower().replace("-", "")
    if kind not in KINDS:
        raise unknown("kind of stream", str(values["kind"]), KINDS)
    return KINDS[kind].read("stream", {**values, "kind": kind})
