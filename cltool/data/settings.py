"""The settings of each kind of stream."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from cltool.data import limits
from cltool.errors import InputError
from cltool.registry import Code, Entry, Registry
from cltool.schema import VERBATIM, Numbers, Section, Text, Texts


def _added(default: Any, **limits: Any) -> Any:
    """A setting that is left out of a stream's recipe at its default, so that older recipes still match."""
    return Field(default, exclude_if=lambda value: value == default, **limits)


def _as_names(value: Any) -> list[str]:
    """A domain's name may be a number."""
    return [str(name) for name in (value if isinstance(value, list | tuple) else [value])]


DomainNames = Annotated[tuple[str, ...], VERBATIM, BeforeValidator(_as_names)]


class StreamSettings(Section):
    kind: str
    """table or images for your own data; hdballs, pmnist, rmnist, core50, cifar100-sc, cifar100-rs, cub,
    tiny-imagenet; or a plugin's."""
    seed: int = Field(0, ge=0)
    """Seeds the data: centres, permutations, angles, the order of tasks and splits."""
    order: DomainNames = _added(())
    """The domains' order, by name: a,b,c. Any others follow."""
    test_only: DomainNames = _added(())
    """Domains that are only tested on, by name."""


class BenchmarkSettings(StreamSettings):
    domains: int = Field(20, ge=1, le=limits.DOMAINS)
    """Number of domains. A shorter stream is the beginning of a longer one."""


class BallsSettings(BenchmarkSettings):
    samples: int = Field(2000, ge=5)
    """Points in a domain, of which a fifth are for testing."""
    dimensions: int = _added(100, ge=2, le=100_000)
    """Of a point."""


class DatasetSettings(BenchmarkSettings):
    """A stream made from a public data set."""

    stand_in: bool = False
    """Without --source, generate look-alike data in place of the download. For smoke tests."""
    max_train: int | None = Field(None, ge=1)
    """Keep at most this many training samples of a domain, chosen at random."""
    max_test: int | None = Field(None, ge=1)
    """Keep at most this many test samples of a domain, chosen at random."""


class RotatedSettings(DatasetSettings):
    angles: Numbers = _added(())
    """Degrees by which the first domains are turned. Any further domain t draws from [9t - 9, 9t)."""


class Core50Settings(DatasetSettings):
    domains: int = Field(11, ge=1, le=11)
    """Number of sessions to use, at most."""
    split: Literal["random", "clip-end", "official"] = "random"
    """random tests on a random fifth of the frames, as the paper does; clip-end on each clip's last fifth;
    official on the sessions 3, 7 and 10."""
    size: int = Field(128, ge=8, le=128)
    """Larger frames are shrunk to this many pixels a side. Up to 32, the small archive is downloaded."""


class CifarSettings(DatasetSettings):
    domains: int = Field(20, ge=1, le=20)
    """Number of tasks, of five classes each."""


class CifarRowSettings(CifarSettings):
    domains: int = Field(20, ge=1, le=50)
    """Number of tasks."""
    task_classes: int = _added(5, ge=2, le=100)
    """Classes in each task."""

    @model_validator(mode="after")
    def _classes_suffice(self) -> Self:
        if self.domains * self.task_classes > 100:
            raise ValueError(
                f"100 classes make at most {100 // self.task_classes} tasks of {self.task_classes}"
            )
        return self


class TinyImagenetSettings(DatasetSettings):
    domains: int = Field(10, ge=1, le=10)
    """Number of tasks, of 20 classes each."""
    size: int = Field(64, ge=8, le=512)
    """Pixels a side."""


class CubSettings(TinyImagenetSettings):
    size: int = Field(224, ge=8, le=512)
    """Pixels a side."""


class OwnDataSettings(StreamSettings):
    domains: int | None = Field(None, ge=1)
    """Keep only this many domains, from the first."""
    test_share: float = Field(0.2, gt=0, lt=1)
    """Share of each domain that is kept for testing."""


class ImagesSettings(OwnDataSettings):
    size: int = Field(128, ge=4, le=limits.IMAGE_SIDE)
    """Images are resized to this many pixels a side."""
    bit_depth: int | None = _added(None, ge=1, le=16)
    """The bits that 16-bit images really use, such as 10 or 12."""
    path: Text = _added(None)
    """In a table of images, the column of paths, where several could be."""
    label: Text = _added(None)
    """The column to predict."""
    domain: Text = _added(None)
    """The column that names each row's domain."""
    split: Text = _added(None)
    """The column with your own split: train, test, and perhaps val."""
    encoding: Text = _added(None)
    """Of a text file that is not UTF-8, such as cp1252 or utf-16."""


class Dialect(Section):
    """What a table's file cannot say about itself."""

    encoding: Text = None
    """Of a text file that is not UTF-8, such as cp1252 or utf-16."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the numbers do not show it. The other mark then groups thousands."""
    missing: Texts = ()
    """Values that mean missing, besides an empty cell and, among numbers, the likes of NA and ?.
    COLUMN=VALUE holds for one column."""
    date_format: Text = None
    """Of dates that are ambiguous, in strptime's codes: %d/%m/%Y."""
    sheet: Text = None
    """The sheet of a workbook, where several hold the columns."""
    merge_spellings: bool = True
    """Take the spellings of one value as one, such as Yes and yes, or True, 1 and 1.0."""
    no_header: bool = _added(False)
    """The first row is data. The columns are named 1, 2, 3, ..."""
    skip_unlabelled: bool = _added(False)
    """Leave out and count the rows without a label, which are otherwise an error."""
    absent: Texts = _added(())
    """Columns that a file may lack. All their values are then missing."""


class TableSettings(Dialect, OwnDataSettings):
    label: Text = None
    """The column to predict."""
    target: Text = _added(None)
    """A column of numbers to predict, in place of a label."""
    text: Texts = _added(())
    """Columns of free text."""
    drop: Texts = ()
    """Columns to leave out."""
    categorical: Texts = ()
    """Columns whose values are names, though they look like numbers."""
    numeric: Texts = _added(())
    """Columns whose values are numbers, though they look like names."""
    split: Text = _added(None)
    """The column with your own split: train, test, and perhaps val."""
    domain: Text = None
    """The column that names each row's domain."""
    time: Text = None
    """The column of dates that orders the rows and, without `domain` or `chunks`, cuts them into periods."""
    every: Literal["day", "week", "month", "quarter", "year"] | None = None
    """The period that makes one domain. By default it follows from the span of the dates."""
    group: Text = _added(None)
    """The column that names a patient, a machine or the like, whose rows stay on one side of the split."""
    weight: Text = _added(None)
    """The column that says how much each row counts, in learning and in scores."""
    chunks: int | None = Field(None, ge=1, le=limits.DOMAINS)
    """Cut the rows, in their order, into this many domains."""

    @property
    def roles(self) -> list[tuple[str, Any]]:
        """The columns that are named for a purpose, with their kinds. The one to predict comes first."""
        named = {"label": self.label, "target": self.target, "domain": self.domain}
        named |= {"date": self.time, "split": self.split, "group": self.group, "weight": self.weight}
        return [(name, kind) for kind, name in named.items() if name is not None]

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if self.label is not None and self.target is not None:
            raise ValueError("give --label for classes or --target for a number, not both")
        if sum(cut is not None for cut in (self.domain, self.every, self.chunks)) > 1:
            raise ValueError("give only one of --domain, --every and --chunks")
        if self.every and self.time is None:
            raise ValueError("--every needs --time COLUMN")
        return self


STREAMS = Registry[StreamSettings](
    "kind of stream",
    [
        Entry("table", "data.tables.source:Tables", TableSettings),
        Entry("images", "data.images.source:Images", ImagesSettings),
        Entry("hdballs", "data.benchmarks.hdballs:HdBalls", BallsSettings),
        Entry("pmnist", "data.benchmarks.mnist:Mnist", DatasetSettings),
        Entry("rmnist", "data.benchmarks.mnist:Mnist", RotatedSettings),
        Entry("core50", "data.benchmarks.core50:Core50", Core50Settings),
        Entry("cifar100-sc", "data.benchmarks.cifar:Cifar100", CifarSettings),
        Entry("cifar100-rs", "data.benchmarks.cifar:Cifar100", CifarRowSettings),
        Entry("cub", "data.benchmarks.photos:Cub", CubSettings),
        Entry("tiny-imagenet", "data.benchmarks.photos:TinyImagenet", TinyImagenetSettings),
    ],
)


def register_stream(name: str, settings: type[StreamSettings] = StreamSettings) -> Callable[[Code], Code]:
    """Offer the decorated `Source` as `prepare NAME` and `stream.kind = NAME`."""
    STREAMS.require_file_name(name)
    return lambda source: STREAMS.add(name, source, settings, StreamSettings)


def read_stream_settings(values: Mapping[str, Any]) -> StreamSettings:
    if "kind" not in values:
        raise InputError("No stream is named. Set stream.kind, extend a preset, or pass --stream FILE.h5.")
    entry = STREAMS.find(str(values["kind"]))
    return entry.settings.read("stream", {**values, "kind": entry.name})
