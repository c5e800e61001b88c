"""What has happened to a run, as history.json holds it."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field

from cltool.data.manifest import Manifest, Stored
from cltool.evaluation.metrics import mean_of_known
from cltool.runs.checkpoint import Record
from cltool.text import figure, verdict


class Event(Stored):
    event: Literal["learned", "rejected", "rolled_back", "forgot"]
    domain: str
    """Of a rollback, the newest one that it undid."""
    time: str | None
    """ISO 8601, in UTC. Releases before 0.3.0 noted none."""
    gates: list[dict[str, Any]] = Field(default_factory=list)
    version: int
    """The number of domains that the run had learned afterwards."""
    acc: float | None = None
    """Of a model that was learned or rejected, as it was scored then."""
    mae: float | None = None
    """The same for a numeric target."""

    def cells(self) -> list[str]:
        """For a table that people read, under `headings`."""
        time, score = (self.time or "")[:19].replace("T", " "), self.acc if self.mae is None else self.mae
        gates, shown = "; ".join(map(verdict, self.gates)), "" if score is None else figure(score)
        return [time, self.event.replace("_", " "), self.domain, str(self.version), shown, gates]


def headings(events: Sequence[Event]) -> list[str]:
    score = "MAE" if any(each.mae is not None for each in events) else "ACC"
    return ["time (UTC)", "event", "domain", "version", score, "gates"]


class Log(Stored):
    events: list[Event] = Field(default_factory=list)
    void_after: int | None = None
    """A rollback is done once this is written. Later checkpoints then only wait to be deleted."""

    def including(self, records: Sequence[Record], manifest: Manifest) -> list[Event]:
        """A checkpoint records its own event, which enters the log before the next event of another kind."""
        return [*self.events, *(each for each in _learned(records, manifest) if each not in self.events)]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _learned(records: Sequence[Record], manifest: Manifest) -> Iterator[Event]:
    for record in records:
        score = mean_of_known(record.accuracy[: record.learned])
        for name in manifest.names[record.learned_before : record.learned]:
            yield Event(
                event="learned",
                domain=name,
                time=record.time,
                gates=record.gates,
                version=record.learned,
                acc=None if manifest.target else score,
                mae=score if manifest.target else None,
            )
