"""The commands of a run's life: `history`, `rollback` and `merge`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cltool.data.sites import is_cut_by_time
from cltool.errors import InputError
from cltool.evaluation.gates import Gate
from cltool.evaluation.results import Results
from cltool.files import Paths, as_paths
from cltool.loading import load_plugins
from cltool.runs import erasing
from cltool.runs.history import events_of
from cltool.runs.merging import merged
from cltool.runs.results import RunScores, save_results
from cltool.runs.rolling_back import roll_back
from cltool.storage.reading import consistent_reader
from cltool.storage.records import Event
from cltool.storage.run import Run


@dataclass(frozen=True)
class History:
    run: str
    events: list[Event]
    """The oldest first."""
    domains: list[str]
    """Those that the current model has learned."""
    rollback_to: list[str]
    """The domains that a rollback can return to."""
    target: str | None
    cut_by_time: bool
    """Whether the domains are periods, so that each event's `next` is the score that matters."""


def history(run: str | Path) -> History:
    """List every version of a run, and every update that a gate kept out."""
    folder = Run.existing(run)
    names = folder.manifest.names[: folder.head.record.learned]
    earlier = (version.record.learned for version in folder.versions[1:-1] if version.is_whole)
    targets = [names[learned - 1] for learned in dict.fromkeys(earlier) if learned < len(names)]
    manifest = folder.manifest
    return History(str(run), events_of(folder), names, targets, manifest.target, is_cut_by_time(manifest))


@dataclass(frozen=True)
class Rollback(Results):
    """The results of the version that the run is at now."""

    undone: list[str]


def rollback(run: str | Path, *, to: str | int | None = None) -> Rollback:
    """Undo the last update, or all after `to`, a domain's name or number. Their versions are set aside.

    Without `to`, a run with a missing or damaged checkpoint is repaired instead.
    """
    folder = Run.existing(run)
    with folder.writing():
        undone = roll_back(folder, to)
        return Rollback(**vars(save_results(folder)), undone=undone)


@dataclass(frozen=True)
class Merge(Results):
    """The results of the merged run, also where a missed gate kept it from being written."""

    saved: bool


def merge(
    runs: Sequence[str | Path],
    *,
    out: str | Path,
    no_default_gates: bool = False,
    force: bool = False,
    plugin: Paths = (),
) -> Merge:
    """Make one run of the domains of several, which all learned with blend. None of them changes.

    The runs are checked against each other as an update is. If that misses a gate, nothing is written.
    """
    paths = [path.resolve() for path in as_paths(runs)]
    if len(set(paths)) < max(2, len(paths)):
        raise InputError("merge takes two or more different runs.")
    if any(
        Path(out).resolve().is_relative_to(path) or path.is_relative_to(Path(out).resolve()) for path in paths
    ):
        raise InputError(
            f"--out {out} is one of the runs to merge, or lies in or around one. Name another folder."
        )
    load_plugins(plugin)
    (folder := Run(out)).require_place()
    joined, gates = _merged_in_memory(as_paths(runs), is_checked=not no_default_gates)
    is_saved = all(gate.passed for gate in gates)
    if is_saved:
        joined.copy_to(folder, force)
    results = save_results(folder) if is_saved else RunScores(joined).results
    return Merge(**vars(replace(results, run=str(out), gates=[*results.gates, *gates])), saved=is_saved)


@consistent_reader
def _merged_in_memory(paths: Sequence[Path], is_checked: bool) -> tuple[Run, list[Gate]]:
    """Return the merged run and its gates. Its updates leave out whatever a given run has erased."""
    runs = list(map(Run.existing, paths))
    joined, gates = merged(runs, is_checked)
    joined.save_history(
        erased=[erasure for run in runs for erasure in erasing.erasures_of(run)],
        erased_values=[value for run in runs for value in run.history.erased_values],
    )
    return joined, gates
