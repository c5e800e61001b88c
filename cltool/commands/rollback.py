"""The `rollback` command: return to an earlier version of a run."""

from dataclasses import dataclass
from pathlib import Path

from cltool.data.names import domain_number
from cltool.errors import InputError
from cltool.evaluation.results import Results
from cltool.runs.events import Event, now
from cltool.runs.folder import Run
from cltool.runs.results import save_results


@dataclass(frozen=True)
class Rollback(Results):
    """The results of the version that the run is at now."""

    undone: list[str]


def rollback(run: str | Path, *, to: str | int | None = None) -> Rollback:
    """Undo the last update, or all after `to`, a domain's name or number. Their versions are deleted."""
    folder = Run(Path(run))
    info = folder.info()
    with folder.writing():
        checkpoints = folder.trained_checkpoints()
        records = [checkpoint.record for checkpoint in checkpoints]
        names = info.manifest_after(records).names[: records[-1].learned]
        if to is None and not records[-1].manifest:
            raise InputError(
                f"{run} has no update to undo. To go back into its stream, name a domain with --to."
            )
        version = len(names) - 1 if to is None else domain_number(to, names) + 1
        staying = [each for each in checkpoints if each.record.learned <= version]
        if staying[-1].record.learned < version:
            raise InputError(f"{info.method} learned its domains at once, so it has no version after '{to}'.")
        if undone := names[version:]:
            staying[-1].require_whole()
            folder.note(Event(event="rolled_back", domain=undone[-1], time=now(), version=version), records)
        return Rollback(**vars(save_results(folder, records[: len(staying)])), undone=undone)
