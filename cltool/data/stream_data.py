"""A stream that is not written yet."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from cltool.data.manifest import Inputs, Origin, TableSchema
from cltool.data.own.fingerprints import Fingerprint
from cltool.data.provenance import KeyColumns

SLAB_BYTES = 2**25


@dataclass(frozen=True)
class Rows:
    """Labels or targets, and the inputs that go with them in slabs of any size."""

    y: NDArray[Any]
    slabs: Iterable[NDArray[Any]]
    weights: NDArray[Any] | None = None
    """They are stored only if the stream's origin names a column of weights. None gives each row 1."""
    keys: NDArray[Any] | None = None
    """It has a column for each of the stream's `KeyColumns`."""


@dataclass(frozen=True)
class Placement:
    """Where the rows of an update go. By default they make a new domain."""

    joins: str | None = None
    """The name of the learned domain that they belong to."""
    corrects: NDArray[Any] | None = None
    """If they only bring other labels, the place of each among that domain's kept rows."""
    is_minor: bool = False
    """Whether they are too few, beside the rest of the update, to be judged or to set a threshold."""


@dataclass(frozen=True)
class DomainRows:
    """`train` comes in an order that makes its end a fair validation set: shuffled, or by time."""

    name: str
    train: Rows
    test: Rows
    validation: int = 0
    """How many of the last training rows are the user's own validation part."""
    left_out: tuple[NDArray[Any], NDArray[Any]] | None = None
    """Inputs and labels that count only for the hash of the domain's content."""
    is_split_given: bool = False
    days: tuple[str, str] = ("", "")
    site: str = ""
    """As `DomainInfo.site`."""
    fingerprint: Fingerprint | None = None
    placement: Placement = Placement()

    @property
    def is_test_only(self) -> bool:
        return not len(self.train.y)


@dataclass(frozen=True)
class StreamData:
    """A stream that a source is ready to produce."""

    classes: list[str]
    inputs: Inputs
    domains: list[DomainRows]
    origin: Origin | None = None
    tasks: bool = False
    table: TableSchema | None = None
    target: str | None = None
    target_offset: float = 0
    keys: KeyColumns = field(default_factory=KeyColumns)
