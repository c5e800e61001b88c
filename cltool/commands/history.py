"""The `history` command: what a run has learned, rejected, undone and erased."""

from dataclasses import dataclass
from pathlib import Path

from cltool.runs.events import Event
from cltool.runs.folder import Run


@dataclass(frozen=True)
class History:
    run: str
    events: list[Event]
    """The oldest first."""
    domains: list[str]
    """Those that the current model has learned."""
    rollback_to: list[str]
    """The domains that a rollback can return to."""


def history(run: str | Path) -> History:
    """List every version of a run, and every update that a gate kept out."""
    folder = Run(Path(run))
    info, checkpoints = folder.info(), folder.trained_checkpoints()
    records = [checkpoint.record for checkpoint in checkpoints]
    names = info.manifest_after(records).names[: records[-1].learned]
    targets = [names[each.record.learned - 1] for each in checkpoints[1:-1] if each.is_whole]
    return History(str(run), folder.events(records), names, targets)
