"""What a stream of a user's data knows of its rows beside their inputs and labels."""

from pydantic import Field

from cltool.data import limits
from cltool.data.manifest import Stored
from cltool.data.own.fingerprints import Fingerprint


class KeyColumns(Stored):
    """The columns of a table that say whose a row is, or which, or from when. They are no inputs."""

    names: list[str] = Field(default_factory=list, max_length=limits.COLUMNS)
    """A stream holds a hash of each row's value in each, or for `time` its seconds since 1970."""
    people: str | None = None
    ids: list[str] = Field(default_factory=list)
    time: str | None = None


class Provenance(Stored):
    """A stream's digest does not cover it, so that a column of row numbers changes no digest."""

    keys: KeyColumns = KeyColumns()
    fingerprints: list[Fingerprint] = Field(default_factory=list)
    """For each domain, that of its rows before they were split."""
