"""What has happened to a run, as history.json holds it."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

from pydantic import Field

from cltool.evaluation.metrics import mean_of_known
from cltool.runs.checkpoint import Record
from cltool.streams.manifest import Stored
from cltool.text import verdict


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

    HEADINGS: ClassVar = ("time (UTC)", "event", "domain", "version", "ACC", "gates")

    def cells(self) -> list[str]:
        """For a table that people read."""
        time, acc = (self.time or "")[:19].replace("T", " "), "" if self.acc is None else f"{self.acc:.2f}"
        gates = "; ".join(map(verdict, self.gates))
        return [time, self.event.replace("_", " "), self.domain, str(self.version), acc, gates]


class Log(Stored):
    events: list[Event] = Field(default_factory=list)
    void_after: int | None = None
    """A rollback is done once this is written. Later checkpoints then only wait to be deleted."""

    def including(self, records: Sequence[Record], names: Sequence[str]) -> list[Event]:
        """A checkpoint records its own event, which enters the log before the next event of another kind."""
        return [*self.events, *(each for each in _learned(records, names) if each not in self.events)]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _learned(records: Sequence[Record], names: Sequence[str]) -> Iterator[Event]:
    for record in records:
        acc = mean_of_known(record.accuracy[: record.learned])
        for name in names[record.learned_before : record.learned]:
            yield Event(
                event="learned",
                domain=name,
                time=record.time,
                gates=record.gates,
                version=record.learned,
                acc=acc,
            )
