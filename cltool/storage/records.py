"""What a run's JSON files hold. docs/formats.md describes the layout."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from cltool.config.architecture import Architecture
from cltool.config.registry import find_method
from cltool.config.settings import RunSettings, without_defaults
from cltool.data.manifest import Manifest, Stored
from cltool.data.own.erased import Erasure
from cltool.data.own.erased_values import ErasedValue
from cltool.storage.sealed_json import checksum

Json = dict[str, Any]
"""A value whose form another package defines and checks."""


class Given(Stored):
    """What the user's own files and flags said, as against a shipped preset or a default."""

    extends: str | None
    """The shipped preset beneath them."""
    keys: list[str]


class Changeable(Stored):
    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


class RunInfo(Changeable):
    """What a run is of: run.json."""

    method: str
    preset: str
    seed: int
    settings: dict[str, Any]
    given: Given | None = None
    stream_path: Path
    stream_digest: str
    """Empty once the run has been rebuilt, and so no longer follows from a stream."""
    manifest: Manifest
    """The stream's, with the columns and categories that the run starts from."""
    environment: dict[str, str | int]
    """Where the run was started. Each version records its own."""
    architecture: Architecture | None = None
    """Of a model from the hub, or an adopted one."""
    label_type: str | None = None
    """NumPy's name for the type of the labels that an estimator was given."""
    data_family: str | None = None
    """If each seed draws its own data: a checksum of all that those draws have in common."""
    plugins: list[str] = Field(default_factory=list)
    """The SHA-256 of each plugin file that its method or encoder came from."""
    generated_data: bool = False

    @property
    def data(self) -> str:
        return self.data_family or self.stream_digest

    @property
    def fingerprint(self) -> str:
        """Equal for runs that differ in nothing but their seed. The digest stands for stream.*."""
        settings = without_defaults(self.method, self.settings)
        own = {key: value for key, value in settings.items() if not key.startswith("stream.")}
        return checksum(
            {"method": self.method, "settings": own, "stream": self.data, "plugins": self.plugins}
        )

    def read_settings(self, with_stream: bool = False) -> RunSettings:
        """Only the stream's section needs the plugin that made the stream."""
        with_stream &= "stream.kind" in self.settings
        return RunSettings.read(self.settings, find_method(self.method), with_stream)


class Record(Changeable):
    """What stays true of a version, whatever comes later: record.json."""

    learned: int
    """Domains learned so far: 0 for the untrained model."""
    learned_before: int = 0
    joined: int | None = None
    """The domain, counted from 0, that this version added rows to, if it learned no new one."""
    joins: int = Field(default=0, ge=0)
    """How many versions up to this one did that."""
    after: Json | None = None
    """Then the scores on those rows' own test rows."""
    is_update: bool = False
    is_minor: bool = False
    """Whether its rows were too few, beside the rest of their update, to be judged."""
    is_refittable: bool = False
    """Whether its model can be fitted again from the domains' summaries, and so need not be stored."""
    time: str | None = None

    matrix_row: list[float | None] = Field(default_factory=list)
    """The accuracy or the MAE on each domain. A cell is None, or past the end, if it was not measured."""
    kept_row: list[float | None] = Field(default_factory=list)
    """The same on the test rows that the run keeps, if those are fewer. Updates are compared with it."""
    rescored: list[list[float | None]] = Field(default_factory=list)
    """Up to format 4, the first update held the `kept_row` of every earlier version here."""
    matrix_column: tuple[float | None, float | None] = (None, None)
    """For an update, the scores of the untrained model and of the previous one on its domain."""
    validation: list[float | None] = Field(default_factory=list)
    gates: list[Json] = Field(default_factory=list)
    """The gates that an update passed."""

    # These are the `DomainFacts` of the domain that this version learned.
    learned_held_out: bool = False
    before: Json | None = None
    gain_errors: dict[str, float] = Field(default_factory=dict)
    forecast: Json | None = None
    signs: list[int] = Field(default_factory=lambda: [-1, 1])
    level: float | None = None
    expert_size: int = 0
    unsummarised_rows: int = 0

    steps: int = 0
    train_seconds: float = 0
    losses: list[float] = Field(default_factory=list)
    details: Json = Field(default_factory=dict)
    parameters: int = 0
    trainable_parameters: int | None = None
    flops: float | None = None
    state_bytes: int = 0
    environment: dict[str, str | int] = Field(default_factory=dict)

    parts: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], str] = Field(default_factory=dict)
    """The SHA-256 of each file of arrays. An empty part has no file, and an empty string here."""
    expiring: list[str] = Field(default_factory=list)
    """The parts whose files are deleted once this version lies past train.rollback_depth."""
    snapshot_sha256: str = ""

    @property
    def version(self) -> int:
        return self.learned + self.joins

    @property
    def domain(self) -> int:
        """The domain whose rows it learned, counted from 0. Of several it is the last."""
        return self.learned - 1 if self.joined is None else self.joined


class Snapshot(Changeable):
    """What the run is like while a version is its current one: snapshot.json."""

    manifest: Manifest | None = None
    """All domains, classes, columns and categories so far, if they differ from those in run.json."""
    settings: Json = Field(default_factory=dict)
    """The settings that updates have changed."""
    signs: list[int] = Field(default_factory=lambda: [-1, 1])
    forgotten: list[int] = Field(default_factory=list)
    """The domains that were erased, counted from 0."""
    scores: list[Json | None] = Field(default_factory=list)
    """Each learned domain's last scores. Of a benchmark, only the last version has them."""
    measured_at: list[int | None] = Field(default_factory=list)
    """The version that each of the `scores` was measured at."""
    stored_at: list[int] = Field(default_factory=list)
    """The version that has each domain's files, once rows have joined any domain."""
    validation_scores: list[Json | None] = Field(default_factory=list)

    # These are the `OperatingPoint`.
    thresholds: dict[str, float] = Field(default_factory=dict)
    recall_margin: float = 0
    aim: Json | None = None
    curves: dict[str, list[tuple[float, float]]] = Field(default_factory=dict)


class Event(Changeable):
    """One line of a run's history. Its scores are those of the model that was learned or rejected."""

    event: Literal["learned", "rejected", "rolled_back", "forgot", "merged"]
    domain: str
    """For a rollback, the newest domain that it undid."""
    time: str | None
    """ISO 8601, in UTC. Releases before 0.3.0 noted none."""
    gates: list[Json] = Field(default_factory=list)
    version: int
    """The run's version afterwards. Each new domain adds one, and so does each batch that joins a domain."""
    acc: float | None = None
    mae: float | None = None
    """The mean over all learned domains, if all of them were measured."""
    new: float | None = None
    """The accuracy or the MAE on this domain's test rows, after its training rows were learned."""
    next: float | None = None
    """The same before they were learned. In a run that is cut by time, this is the next-period score."""
    next_auc: float | None = None
    baseline: float | None = None
    """The accuracy or the MAE of the best constant prediction on those test rows."""


class History(Changeable):
    """history.json. A version counts from the moment that this names it."""

    current: int | None = None
    """The number of the current version. Without it, the last folder is the current one."""
    events: list[Event] = Field(default_factory=list)
    """A version records its own event, which enters this list before the next event of another kind."""
    saved_with_previous: list[int] = Field(default_factory=list)
    """The versions that one update saved together with the version before them."""
    erased: list[Erasure] = Field(default_factory=list)
    erased_values: list[ErasedValue] = Field(default_factory=list)
    """An update needs these two to leave out the rows of forgotten domains and people."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
