"""A run's history as people and scripts read it: its versions, and what else has happened to it."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from cltool.evaluation.metrics import average
from cltool.evaluation.targets import Target, target_of
from cltool.evaluation.verdicts import verdict
from cltool.runs.stored_summary import read_scores
from cltool.storage.contents import RunContents
from cltool.storage.records import Event, Record
from cltool.text import figure


def mean_score(record: Record, forgotten: Container[int] = ()) -> float | None:
    """Return a version's mean test score on the domains that it has learned, if all of them were measured."""
    row = [*record.matrix_row, *[None] * (record.learned - len(record.matrix_row))]
    return average(row[number] for number in range(record.learned) if number not in forgotten)


def event_of(record: Record, domain: str, target: Target, forgotten: Container[int] = ()) -> Event:
    """Return the event of a version that learned this domain."""
    event = Event(
        event="learned", domain=domain, time=record.time, version=record.version, gates=record.gates
    )
    is_single = record.learned == record.learned_before + 1
    if is_single and len(record.matrix_row) >= record.learned:
        event = event.changed(new=record.matrix_row[record.learned - 1])
    if after := read_scores(record.after):
        event = event.changed(new=after.score)
    if before := read_scores(record.before):
        baseline = getattr(target.baseline([before]), target.metric)
        event = event.changed(next=before.score, next_auc=getattr(before, "auc", None), baseline=baseline)
    return event.changed(**{target.metric: mean_score(record, forgotten)})


def events_of(run: RunContents) -> list[Event]:
    """Return all of a run's events, the oldest first."""
    names = run.manifest.names
    target = target_of(run.manifest)
    forgotten = run.versions[-1].snapshot.forgotten
    # An erasure numbers the versions anew, and leaves their times. Up to format 2 they had none.
    records = {record.time or record.version: record for record in run.records}
    events = []
    noted = set()
    for event in run.history.events:
        key = event.time or event.version
        if event.event == "learned":
            noted.add(key)
            record = records.get(key)
            if record and record.version == event.version and event.new is None:
                event = event_of(record, event.domain, target, forgotten)  # It may have scores again.
        events.append(event)
    for record in run.records:
        if (record.time or record.version) not in noted:
            learned = (
                names[record.learned_before : record.learned]
                if record.joined is None
                else [names[record.joined]]
            )
            events += [event_of(record, name, target, forgotten) for name in learned]
    return events


@dataclass(frozen=True)
class EventTable:
    """Events for people to read. It has only the columns of scores that some event fills."""

    headings: list[str]
    rows: list[list[str]]
    numbers: range
    """The columns to set flush right."""

    @classmethod
    def of(cls, events: Sequence[Event], metric: str, is_cut_by_time: bool) -> "EventTable":
        name = metric.upper()
        before = {"next": f"next {name}", "baseline": "baseline", "next_auc": "next AUC"}
        after = {"new": f"{name} on it", metric: f"{name} on all"}
        scores = before | after if is_cut_by_time else after | {"baseline": "baseline"}
        scores = {
            key: title for key, title in scores.items() if any(getattr(e, key) is not None for e in events)
        }
        headings = ["time (UTC)", "event", "domain", "version", *scores.values(), "gates"]
        rows = [_cells(event, [getattr(event, key) for key in scores]) for event in events]
        return cls(headings, rows, range(3, len(headings) - 1))


def _cells(event: Event, scores: Sequence[float | None]) -> list[str]:
    """The default gates that passed are left out."""
    gates = (gate for gate in event.gates if not (gate["passed"] and gate["name"].startswith("default")))
    return [
        (event.time or "")[:19].replace("T", " "),
        event.event.replace("_", " "),
        event.domain,
        str(event.version),
        *("" if score is None else figure(score) for score in scores),
        "; ".join(map(verdict, gates)),
    ]
