"""What a stream file says about itself. docs/formats.md describes the layout."""

from math import prod
from operator import not_
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from cltool.data import limits
from cltool.data.settings import Dialect

FORMAT = "cltool-stream"
FORMAT_VERSION = 4
STAND_IN = "stand-in"
"""The source of generated look-alike data, in a stream's recipe."""

Part = Literal["train", "test"]
PARTS: tuple[Part, ...] = ("train", "test")


class Stored(BaseModel):
    """A JSON value that is kept in a file.

    A field that the first release lacked is left out while it is empty, which keeps digests as they were.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


CalendarPart = Literal["hour", "weekday", "month", "day", "week", "elapsed", "distance"]
BASIC_CALENDAR_PARTS: tuple[CalendarPart, ...] = ("hour", "weekday", "month")
CALENDAR_PARTS: tuple[CalendarPart, ...] = (*BASIC_CALENDAR_PARTS, "day", "week", "elapsed")
"""The parts that need only one date."""


class Calendar(Stored):
    """A number that is computed from the dates in the column `of`.

    It is the whole hour, the weekday from Monday = 0, the month or the day of the month from 1, the week of
    ISO 8601, the whole days elapsed since 1970, or the distance in days from the dates in another column.
    """

    of: str
    part: CalendarPart
    since: str | None = Field(default=None, exclude_if=not_)
    """For a distance, the column whose dates are subtracted. Both are taken to the whole minute."""

    @model_validator(mode="after")
    def _has_its_dates(self) -> Self:
        if (self.part == "distance") != (self.since is not None):
            raise ValueError("a distance needs two columns of dates, and any other part one")
        return self

    @property
    def sources(self) -> tuple[str, ...]:
        """The columns of dates that it is computed from."""
        return (self.of,) if self.since is None else (self.of, self.since)

    @property
    def marks_the_period(self) -> bool:
        """Whether it can tell one period from the next, so that a change in it is no drift.

        Even the weekday does, in monthly snapshots.
        """
        return self.part not in ("hour", "distance")


class Column(Stored):
    name: str
    categories: list[str] | None = None
    """For a categorical column, the names of the codes 0, 1, ..."""
    gaps: bool = Field(default=False, exclude_if=not_)
    """Whether this numeric column has missing values in the first domain, from which a model can learn."""
    offset: float = Field(default=0, exclude_if=not_)
    """Subtracted from each number before it is stored, where float32 would flatten them otherwise."""
    calendar: Calendar | None = Field(default=None, exclude_if=not_)
    as_number: bool = Field(default=False, exclude_if=not_)
    """Whether a network takes the codes as numbers, since the column was empty when that was built."""
    is_required: bool = Field(default=False, exclude_if=not_)
    """Whether the run's model, an adopted one, fails on a missing value or a new category here."""
    is_domain: bool = Field(default=False, exclude_if=not_)
    """Whether this is the --domain column, whose categories are the sites. Only a run has it as an input,
    and new data may lack it."""

    @property
    def is_date_or_site(self) -> bool:
        """Whether it is computed from dates or names the site, and so is meant to differ between domains."""
        return bool(self.calendar or self.is_domain)


ColumnKind = Literal[
    "number", "category", "text", "date", "label", "target", "domain", "split", "group", "weight", "unused"
]


class ColumnSchema(Stored):
    """How a column of a user's table is read."""

    name: str
    kind: ColumnKind
    note: str = ""
    """Why it is left out, if it is. A group that has a note was not named by the user, and may have gaps."""
    decimal: str | None = Field(default=None, pattern="^[.,]$")
    unit: str = ""
    """A percent or currency sign, or a word, beside each number."""
    is_formatted: bool = Field(default=False, exclude_if=not_)
    """Whether its first data had numbers that are not written as programs write them, such as 1,200."""
    date_format: str | None = None
    missing: tuple[str, ...] = ()
    """The user's marks for a missing value."""
    missing_share: float | None = None
    is_empty: bool = Field(default=False, exclude_if=not_)
    """Whether it has had no value yet. It counts as a column of numbers until an update fills it."""
    is_retired: bool = Field(default=False, exclude_if=not_)
    """Whether an update lacked it, so that other data may too."""
    is_added: bool = Field(default=False, exclude_if=not_)
    """Whether an update brought its first values. Earlier data had none, so other data may lack it too."""
    holds_periods: bool | None = Field(default=None, exclude_if=lambda value: value is None)
    """For the --domain column, whether its values are periods. Otherwise they are sites."""
    is_forced: bool = Field(default=False, exclude_if=not_)
    """Whether it is a category even if it names people, as --categorical makes it."""
    is_panel_key: bool = Field(default=False, exclude_if=not_)
    """Whether its names recur at each date, as stores do, in the data that was read last."""

    @property
    def is_feature(self) -> bool:
        return self.kind in ("number", "category")

    @property
    def is_input(self) -> bool:
        return self.is_feature or self.kind == "text"

    @property
    def is_predicted(self) -> bool:
        return self.kind in ("label", "target")

    @property
    def is_key(self) -> bool:
        """Whether it is predicted, or cuts, splits or weighs the rows."""
        return self.kind in ("label", "target", "domain", "split", "group", "weight") and not self.note

    @property
    def is_date(self) -> bool:
        return self.kind == "date" and not self.note


class TableSchema(Stored):
    columns: list[ColumnSchema] = Field(max_length=limits.COLUMNS)
    used: int
    skipped: dict[str, int]
    """The rows that were left out, by reason."""


class Inputs(Stored):
    """The form of one sample."""

    kind: Literal["image", "numbers", "table", "features", "tokens"]
    """In an image neighbours are related, in numbers they are not. A table has columns, and NaN where a value
    is missing. Features are those of a frozen encoder, and tokens a tokenizer's, padded with -1."""
    shape: tuple[NonNegativeInt, ...] = Field(min_length=1)
    """Pixels are (height, width, channels)."""
    dtype: Literal["uint8", "float32", "int32"]
    columns: list[Column] | None = Field(default=None, max_length=limits.COLUMNS)
    texts: list[str] = Field(default_factory=list, exclude_if=not_, max_length=limits.COLUMNS)
    """A table's columns of free text, which are no part of `shape`."""
    features: NonNegativeInt = Field(default=0, exclude_if=not_)
    """How many of a frozen encoder's features follow a table's columns, in place of its texts."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (prod(self.shape) or self.texts) or prod(self.shape) > limits.SAMPLE_VALUES:
            raise ValueError(f"a sample has no values, or more than {limits.SAMPLE_VALUES:,}")
        if self.kind == "image" and len(self.shape) != 3:
            raise ValueError("an image lacks a height, a width or channels")
        if self.kind == "table" and self.shape != (len(self.columns or ()) + self.features,):
            raise ValueError("the columns do not match the shape")
        if self.texts and self.kind != "table":
            raise ValueError("only a table has texts")
        return self

    @property
    def is_category(self) -> list[bool]:
        """For each value of a table's row or a text's tokens, whether it is a code. Empty for other kinds."""
        if self.kind == "tokens":
            return [True] * self.shape[0]
        codes = [column.categories is not None and not column.as_number for column in self.columns or ()]
        return codes + [False] * self.features


class DomainInfo(Stored):
    name: str
    train: NonNegativeInt
    test: NonNegativeInt
    """Only an update of very few rows has none."""
    validation: NonNegativeInt = Field(default=0, exclude_if=not_)
    """How many of the last `train` rows are the user's own validation part."""
    classes: list[NonNegativeInt]
    """The labels that occur in this domain."""
    content: str = Field(default="", exclude_if=not_)
    """For a user's own data, a hash of the samples that ignores their order and their split."""
    is_split_given: bool = Field(default=False, exclude_if=not_)
    """Whether the user named the test rows, which nothing may then learn."""
    is_test_only: bool = Field(default=False, exclude_if=not_)
    """Such a domain has no training rows, and comes after all that have."""
    first_day: str = Field(default="", exclude_if=not_)
    last_day: str = Field(default="", exclude_if=not_)
    """In ISO 8601, where the rows' dates or the domain's name show them."""
    site: str = Field(default="", exclude_if=not_)
    """Its value in the --domain column, where that differs from its name. `sites.site_of` reads it."""

    def renamed(self, name: str) -> Self:
        """Return this domain under another name. It stays with its site."""
        site = self.site or self.name
        return self.model_copy(update={"name": name, "site": "" if site == name else site})

    def joined_by(self, later: "DomainInfo") -> Self:
        """Return this domain with more rows. Both have their classes from the same list."""
        days = list(filter(None, [self.first_day, self.last_day, later.first_day, later.last_day]))
        content = int(self.content or "0", 16) + int(later.content or "0", 16)
        return self.model_copy(
            update={
                "train": self.train + later.train,
                "test": self.test + later.test,
                "classes": sorted({*self.classes, *later.classes}),
                "content": f"{content:x}" if content else "",
                "first_day": min(days, default=""),
                "last_day": max(days, default=""),
            }
        )

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        is_empty = self.is_test_only and not self.test
        if is_empty or (self.train + self.validation if self.is_test_only else self.validation >= self.train):
            raise ValueError("a domain has no rows to train on, or has some and is only to be tested on")
        return self


class Decoding(Stored):
    """How an image file becomes a stream's pixels."""

    crop: float = Field(default=0, ge=0, le=1)
    """The side of the middle square that is kept, as a share of the shorter one. 0 squeezes the image."""
    bit_depth: int | None = Field(default=None, ge=1, le=16)
    """The bits that 16-bit images really use. A value past them is refused."""
    ranges: dict[Literal["integers", "floats"], tuple[float, float]] = Field(default_factory=dict)
    """The values for black and white, in the images of more than 8 bits that the stream was made of."""


class Origin(Stored):
    """How a user's own data was read and split. Data that comes later is treated alike."""

    seed: int
    test_share: float = Field(gt=0, lt=1)
    by_time: bool = False
    """Whether each domain is tested on its end."""
    label: str | None = None
    time: str | None = None
    """The column of dates that orders the rows."""
    cut: str = Field(default="", exclude_if=not_)
    """What makes a domain: column, file, chunks, or a period such as month."""
    group: str | None = Field(default=None, exclude_if=not_)
    weight: str | None = Field(default=None, exclude_if=not_)
    """The column that says how much each row counts."""
    is_unordered: bool = Field(default=False, exclude_if=not_)
    """Whether a merge has joined domains that do not follow each other in time."""
    dialect: Dialect | None = None
    images: dict[str, str | int] = Field(default_factory=dict, exclude_if=not_)
    """The settings that new images are read with too: bit_depth, and the columns of a table of images."""
    decoding: Decoding | None = Field(default=None, exclude_if=not_)

    @property
    def image_decoding(self) -> Decoding:
        return self.decoding or Decoding(bit_depth=int(self.images.get("bit_depth", 0)) or None)


class Manifest(Stored):
    classes: list[str] = Field(max_length=limits.CLASSES)
    target: str | None = Field(default=None, exclude_if=not_)
    """The name of the number to predict. There are no classes then."""
    target_offset: float = Field(default=0, exclude_if=not_)
    """As a column's offset. A prediction is the model's number plus this."""
    inputs: Inputs
    domains: list[DomainInfo] = Field(min_length=1, max_length=limits.DOMAINS)
    origin: Origin | None = Field(default=None, exclude_if=not_)
    tasks: bool = Field(default=False, exclude_if=not_)
    """Whether the domains are tasks: each has classes of its own, and is known at test time."""
    table: TableSchema | None = Field(default=None, exclude_if=not_)
    """A stream's file holds this apart, so that its digest is the same for the same data in any spelling."""

    @model_validator(mode="after")
    def _has_one_aim(self) -> Self:
        if bool(self.classes) == bool(self.target):
            raise ValueError("it needs either classes or a target")
        return self

    @model_validator(mode="after")
    def _tasks_are_apart(self) -> Self:
        labels = [label for task in self.task_classes for label in task]
        if len(set(labels)) < len(labels) or max(labels, default=-1) >= len(self.classes):
            raise ValueError("the tasks do not have classes of their own")
        return self

    @property
    def names(self) -> list[str]:
        return [domain.name for domain in self.domains]

    @property
    def to_learn(self) -> list[DomainInfo]:
        return [domain for domain in self.domains if not domain.is_test_only]

    @property
    def y_dtype(self) -> str:
        return "float32" if self.target else "int64"

    @property
    def has_weights(self) -> bool:
        return bool(self.origin and self.origin.weight)

    @property
    def format_version(self) -> int:
        """The oldest that can hold this stream."""
        parts = {column.calendar.part for column in self.inputs.columns or () if column.calendar}
        if self.has_weights or parts.difference(BASIC_CALENDAR_PARTS):
            return 4
        if (
            self.target_offset
            or (self.origin and self.origin.group)
            or self.domains[-1].is_test_only
            or any(
                column.offset or column.calendar or column.as_number for column in self.inputs.columns or ()
            )
        ):
            return 3
        return 2 if self.target or self.inputs.texts else 1

    def column_schemas(self) -> list[ColumnSchema]:
        """A table's. For a stream of 0.2.0, which stored no schema, what follows from the rest."""
        if self.table:
            return self.table.columns
        origin = self.origin
        dialect = (origin and origin.dialect) or Dialect()
        features = [
            ColumnSchema(
                name=each.name, kind="number", missing=dialect.missing, missing_share=None if each.gaps else 0
            )
            if each.categories is None
            else ColumnSchema(name=each.name, kind="category", missing=dialect.missing)
            for each in self.inputs.columns or ()
        ]
        label = [ColumnSchema(name=origin.label, kind="label")] if origin and origin.label else []
        time = (
            [ColumnSchema(name=origin.time, kind="date", date_format=dialect.date_format)]
            if origin and origin.time
            else []
        )
        return [*features, *label, *time]

    @property
    def predicted_column(self) -> str | None:
        """The name of a table's column of labels or targets."""
        return next((column.name for column in self.column_schemas() if column.is_predicted), None)

    @property
    def task_classes(self) -> list[list[int]]:
        """Empty for a stream of domains."""
        return [domain.classes for domain in self.domains if self.tasks]


def array_path(domain: int, part: Part, field: str) -> str:
    return f"domains/{domain}/{part}/{field}"
