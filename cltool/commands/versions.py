"""The commands of a run's life: `history`, `rollback`, `forget` and `merge`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cltool.data.names import domain_number, tidy
from cltool.errors import InputError
from cltool.evaluation.results import Results
from cltool.files import Paths, as_paths
from cltool.loading import load_plugins
from cltool.runs import erasing
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.merging import merged
from cltool.runs.records import Event, now
from cltool.runs.results import save_results
from cltool.runs.run import UNDONE, Run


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
    folder = Run.existing(run)
    names = folder.manifest.names[: folder.head.record.learned]
    targets = [names[version.record.learned - 1] for version in folder.versions[1:-1] if version.is_whole]
    return History(str(run), folder.events(), names, targets)


@dataclass(frozen=True)
class Rollback(Results):
    """The results of the version that the run is at now."""

    undone: list[str]


def rollback(run: str | Path, *, to: str | int | None = None) -> Rollback:
    """Undo the last update, or all after `to`, a domain's name or number. Their versions are set aside."""
    folder = Run.existing(run)
    with folder.writing():
        names = folder.manifest.names[: folder.head.record.learned]
        if to is None and not folder.head.record.is_update:
            raise InputError(
                f"{run} has no update to undo. To go back into its stream, name a domain with --to."
            )
        learned = len(names) - 1 if to is None else domain_number(to, names) + 1
        staying = next((version for version in folder.versions if version.record.learned == learned), None)
        if staying is None:
            raise InputError(
                f"{folder.info.method} learned its domains at once, so it has no version after '{to}'."
            )
        if undone := names[learned:]:
            staying.require_whole()
            staying.verify()
            folder.roll_back(Event(event="rolled_back", domain=undone[-1], time=now(), version=learned))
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
        loaded, events = LoadedRun.open(folder, to_learn=True), folder.events()
        if domain is None:
            return Forgotten(str(run), None, False, [*erasing.erase_all_samples(loaded), WEIGHTS])
        names, is_exact = loaded.manifest.names[: loaded.learned], loaded.abilities.rebuilds
        if (name := tidy(str(domain))) not in names and name in erasing.set_aside_names(folder):
            notes = erasing.erase_from_replaced(folder, name, is_exact)
            folder.store.delete(UNDONE)
            return Forgotten(str(run), name, is_exact, notes)
        number = domain_number(domain, names)
        remains = _remains(loaded, number)
        erasing.erase(loaded, number)
        return Forgotten(
            str(run), names[number], is_exact, [*remains, *erasing.save_erased(loaded, events, names[number])]
        )


WEIGHTS = "The weights still hold what they learned, and so do the method's statistics and exported models."


def _remains(loaded: LoadedRun, number: int) -> list[str]:
    info = loaded.info
    remains = [
        "The run keeps its name, and the time when it came. Models that were exported before still know it."
    ]
    if not loaded.abilities.rebuilds:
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
    if not loaded.version_with(number).record.is_update and info.stream_digest:
        where = f", at {info.stream_path}" if info.stream_path.exists() else ", if it is kept anywhere"
        features = (
            " So do its features in the cache."
            if loaded.learner.featurizer and not loaded.abilities.rebuilds
            else ""
        )
        remains.append(f"The stream is no part of the run and still holds its samples{where}.{features}")
    return remains


def merge(runs: Sequence[str | Path], *, out: str | Path, force: bool = False, plugin: Paths = ()) -> Results:
    """Make one run of the domains of several, which all learned with blend. None of them changes."""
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
    joined = merged(list(map(Run.existing, as_paths(runs))))
    joined.copy_to(folder, force)
    return save_results(folder)
