"""What a run's JSON files hold. docs/formats.md describes the layout."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from cltool.config.architecture import Architecture
from cltool.config.registry import find_method
from cltool.config.settings import RunSettings, without_defaults
from cltool.data.manifest import Manifest, Stored
from cltool.evaluation.metrics import average
from cltool.evaluation.targets import AnyScores
from cltool.runs.sealed_json import checksum
from cltool.text import figure, verdict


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
    """The stream's. Its categories enter the run's versions as they are learned."""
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


class Forecast(Stored):
    """How the model before a domain did on its rows, none of which it had met."""

    rows: int
    skill: float | None
    """From 50 for chance to 100."""
    overconfidence: float | None = None
    """Its mean confidence less its accuracy, in points."""
    coverage: float | None = None
    """The share of the rows, in percent, that its 90% intervals held."""


class Record(Changeable):
    """What stays true of a version: record.json."""

    learned: int
    """Domains learned so far: 0 for the untrained model."""
    learned_before: int = 0
    is_update: bool = False
    learned_held_out: bool = False
    """Whether it learned its domain's test rows too, once it had been scored on them."""
    matrix_row: list[float | None]
    """The accuracy or the MAE on each domain."""
    matrix_column: tuple[float | None, float | None] = (None, None)
    """Of an update: how the untrained model and the previous one did on its domain."""
    rescored: list[list[float | None]] = Field(default_factory=list)
    """Where an update scores on fewer samples than `train` did: the earlier versions' rows, on those."""
    validation: list[float | None] = Field(default_factory=list)
    forecast: Forecast | None = None
    signs: list[int] = Field(default_factory=lambda: [-1, 1])
    level: float | None = None
    """Of a numeric target in this version's domain: the signs that its values have, and their usual size."""
    steps: int = 0
    train_seconds: float = 0
    losses: list[float] = Field(default_factory=list)
    details: dict[str, Any] = Field(default_factory=dict)
    parameters: int = 0
    trainable_parameters: int | None = None
    flops: float | None = None
    state_bytes: int = 0
    environment: dict[str, str | int] = Field(default_factory=dict)
    time: str | None = None
    gates: list[dict[str, Any]] = Field(default_factory=list)
    """Those that an update passed."""
    forgotten: list[int] = Field(default_factory=list)
    """Of the domains that this version learned, those that were erased. From 0."""
    parts: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], str] = Field(default_factory=dict)
    """The SHA-256 of each file of arrays. An empty part has no file, and an empty string here."""
    expiring: list[str] = Field(default_factory=list)
    """The parts whose files are deleted once a rollback can no longer reach this version."""
    snapshot_sha256: str = ""

    @property
    def score(self) -> float | None:
        """The mean test score on the domains learned so far."""
        return average(self.matrix_row[: self.learned])


class Snapshot(Changeable):
    """What the run is like while a version is its current one: snapshot.json."""

    manifest: Manifest | None = None
    """Of a user's own data: all domains, classes, columns and categories so far."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """Those that updates have changed."""
    signs: list[int] = Field(default_factory=lambda: [-1, 1])
    thresholds: dict[str, float] = Field(default_factory=dict)
    recall_margin: float = 0
    """How much more recall than train.aim the threshold was chosen for."""
    aim: dict[str, Any] | None = None
    """The gate that says whether train.aim was reached."""
    curves: dict[str, list[tuple[float, float]]] = Field(default_factory=dict)
    """For one class, pairs of recall and precision on the newest domain's held-out rows."""
    scores: list[AnyScores | None] = Field(default_factory=list)
    """On each domain learned. Of a benchmark, only the last version has them."""
    validation_scores: list[AnyScores | None] = Field(default_factory=list)
    estimated: list[int] = Field(default_factory=list)
    before: AnyScores | None = None
    """Of the previous version, on this one's domain."""


class Event(Changeable):
    event: Literal["learned", "rejected", "rolled_back", "forgot", "merged"]
    domain: str
    """Of a rollback, the newest one that it undid."""
    time: str | None
    """ISO 8601, in UTC. Releases before 0.3.0 noted none."""
    gates: list[dict[str, Any]] = Field(default_factory=list)
    version: int
    """The number of domains that the run had learned afterwards."""
    acc: float | None = None
    mae: float | None = None
    """Of a model that was learned or rejected, as it was scored then."""

    def cells(self) -> list[str]:
        """For a table that people read, under `headings`. It leaves out the default gates that passed."""
        time, score = (self.time or "")[:19].replace("T", " "), self.acc if self.mae is None else self.mae
        gates = (gate for gate in self.gates if not (gate["passed"] and gate["name"].startswith("default")))
        shown = "" if score is None else figure(score)
        return [
            time,
            self.event.replace("_", " "),
            self.domain,
            str(self.version),
            shown,
            "; ".join(map(verdict, gates)),
        ]


class History(Stored):
    """history.json. A version counts from the moment that this names it."""

    current: int | None = None
    """How many domains the current version has learned. Without it, the last folder is the current one."""
    events: list[Event] = Field(default_factory=list)
    """A version records its own event, which enters this list before the next event of another kind."""


def headings(events: Sequence[Event]) -> list[str]:
    score = "MAE" if any(event.mae is not None for event in events) else "ACC"
    return ["time (UTC)", "event", "domain", "version", score, "gates"]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
