"""What a stream file says about itself. docs/formats.md describes the layout."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

FORMAT = "cltool-stream"
FORMAT_VERSION = 1

Part = Literal["train", "test"]
PARTS: tuple[Part, ...] = ("train", "test")


class Stored(BaseModel):
    """A JSON value that is kept in a file."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Column(Stored):
    name: str
    categories: list[str] | None = None
    """For a categorical column, the names of the codes 0, 1, ..."""


class Inputs(Stored):
    """The form of one sample."""

    kind: Literal["image", "numbers", "table"]
    """In an image neighbours are related, in numbers they are not; a table has columns, and NaN for gaps."""
    shape: tuple[PositiveInt, ...] = Field(min_length=1)
    """Pixels are (height, width, channels)."""
    dtype: Literal["uint8", "float32"]
    columns: list[Column] | None = None


class DomainInfo(Stored):
    name: str
    train: PositiveInt
    test: PositiveInt
    classes: list[NonNegativeInt]
    """The labels that occur in this domain."""


class Manifest(Stored):
    classes: list[str] = Field(min_length=1)
    inputs: Inputs
    domains: list[DomainInfo] = Field(min_length=1)

    @property
    def names(self) -> list[str]:
        return [domain.name for domain in self.domains]


def array_path(domain: int, part: Part, field: Literal["x", "y"]) -> str:
    return f"domains/{domain}/{part}/{field}"
