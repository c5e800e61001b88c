"""The commands of a run's life: `history`, `rollback`, `forget` and `merge`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cltool.data.names import domain_number, tidy
from cltool.data.sites import is_cut_by_time
from cltool.errors import InputError
from cltool.evaluation.gates import Gate
from cltool.evaluation.results import Results
from cltool.files import Paths, as_paths
from cltool.loading import load_plugins
from cltool.runs import erasing
from cltool.runs.history import events_of
from cltool.runs.loaded_run import LoadedRun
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
    targets = [names[version.record.learned - 1] for version in folder.versions[1:-1] if version.is_whole]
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
class Forgotten:
    run: str
    domain: str | None
    exact: bool
    """Whether the model is now one that never had the domain."""
    remains: list[str]
    """What still holds something of it, in words."""


def forget(
    run: str | Path, domain: str | int | None = None, *, samples: bool = False, plugin: Paths = ()
) -> Forgotten:
    """Erase a domain from every file of a run. Under blend no trace stays in the model.

    With `samples`, erase the real samples of all domains instead, and keep the model.
    """
    if samples == (domain is not None):
        raise InputError("Name the domain to forget, or pass --samples to erase the real samples of all.")
    load_plugins(plugin)
    folder = Run.existing(run)
    with folder.writing():
        loaded = LoadedRun.open(folder, to_learn=True)
        if domain is None:
            return Forgotten(str(run), None, False, [*erasing.erase_all_samples(loaded), WEIGHTS])
        names = loaded.manifest.names[: loaded.learned]
        is_exact = loaded.state.forgets_exactly
        if (name := tidy(str(domain))) not in names and name in erasing.set_aside_names(folder):
            return Forgotten(str(run), name, is_exact, erasing.erase_set_aside(loaded, name))
        number = domain_number(domain, names)
        remains = _remains(loaded, number)
        remains += erasing.forget_domain(loaded, number)
        return Forgotten(str(run), names[number], is_exact, remains)


WEIGHTS = "The weights still hold what they learned, and so do the method's statistics and exported models."


def _remains(loaded: LoadedRun, number: int) -> list[str]:
    info = loaded.info
    remains = [
        "The run keeps its name, and the time when it came. Models that were exported before still know it."
    ]
    if loaded.state.operating_point.thresholds:
        remains.append(
            "The threshold flags the same share of rows as before, until the next update renews it."
        )
    if not loaded.state.forgets_exactly:
        remains = [
            f"{WEIGHTS} To be rid of that, roll back to before it, or train again without it.",
            "The run keeps its name, row counts, past scores and class names, and one checksum of its rows.",
            *(
                ["The scaling of the inputs, such as each column's median, was fitted to it."]
                if number == 0
                else []
            ),
            *(
                ["Samples that a plugin stores outside the memory stay, unless it defines `forget`."]
                if info.plugins
                else []
            ),
        ]
    if description := erasing.erasure_of(loaded, number).description():
        remains.append(f"The run keeps {description}, so that an update can leave its rows out.")
    if not loaded.state.summaries[number].facts.is_update and info.stream_digest:
        where = f", at {info.stream_path}" if info.stream_path.exists() else ", if it is kept anywhere"
        features = (
            " So do its features in the cache."
            if loaded.learner.featurizer and not loaded.state.forgets_exactly
            else ""
        )
        remains.append(f"The stream is no part of the run and still holds its samples{where}.{features}")
    return remains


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
    joined.save_history(erased=[erasure for run in runs for erasure in erasing.erasures_of(run)])
    return joined, gates
