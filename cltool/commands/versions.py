"""The commands `history`, `rollback` and `merge` list, undo and combine the versions of runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cltool.data.sites import is_cut_by_time
from cltool.errors import InputError
from cltool.evaluation.gates import Gate
from cltool.evaluation.results import Results
from cltool.files import Paths, as_paths
from cltool.loading import load_plugins
from cltool.runs.history import events_of
from cltool.runs.merging import merged
from cltool.runs.results import RunScores, save_results
from cltool.runs.rolling_back import roll_back
from cltool.storage.reading import consistent_reader
from cltool.storage.records import Event
from cltool.storage.run import Run


@dataclass(frozen=True)
class History:
    """`history` returns this log of a run.

    Attributes
    ----------
    run : str
        The run's folder.
    events : list of Event
        The log's entries, the oldest first. Each has `event` ("learned", "rejected", "rolled_back", "forgot"
        or "merged"), `domain`, `time` (ISO 8601, UTC), `gates`, the run's `version` afterwards, and scores.
        `acc` or `mae` is the mean over all domains. `new` and `next` are the score on the event's domain
        after and before it was learned, `next_auc` is the AUC before, and `baseline` is the score of the best
        constant prediction.
    domains : list of str
        The names of the domains that the run has learned, in order.
    rollback_to : list of str
        The domains that `rollback` can return to.
    target : str or None
        The name of the numeric column that is predicted, or None for a classifier.
    cut_by_time : bool
        True if the domains are periods of time. Each event's `next` then shows how the previous model did on
        the period that followed it.
    """

    run: str
    events: list[Event]
    domains: list[str]
    rollback_to: list[str]
    target: str | None
    cut_by_time: bool


def history(run: str | Path) -> History:
    """List everything that has happened to a run: learned domains, rejected updates, rollbacks and erasures.

    Parameters
    ----------
    run : str or Path
        The folder of a run, as `train` writes it.

    Returns
    -------
    History
        The events with the scores that were measured at the time, and the domains that a rollback can return
        to.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import cltool
    >>> table = pd.DataFrame(np.random.default_rng(0).random((400, 2)), columns=["kg", "km"])
    >>> table["late"] = np.where(table.kg + table.km > 1, "yes", "no")
    >>> table["site"] = ["north", "south"] * 200
    >>> settings = {"stream.label": "late", "stream.domain": "site"}
    >>> results = cltool.train(source=table, settings=settings, out="model")
    >>> [(event.event, event.domain) for event in cltool.history("model").events]
    [('learned', 'north'), ('learned', 'south')]
    """
    folder = Run.existing(run)
    names = folder.manifest.names[: folder.head.record.learned]
    earlier = (version.record.learned for version in folder.versions[1:-1] if version.is_resumable)
    targets = [names[learned - 1] for learned in dict.fromkeys(earlier) if learned < len(names)]
    manifest = folder.manifest
    return History(str(run), events_of(folder), names, targets, manifest.target, is_cut_by_time(manifest))


@dataclass(frozen=True)
class Rollback(Results):
    """`rollback` returns this. It has all fields of `Results` for the restored version, and the one below.

    Attributes
    ----------
    undone : list of str
        The names of the domains whose versions were undone.
    """

    undone: list[str]


def rollback(run: str | Path, *, to: str | int | None = None) -> Rollback:
    """Return a run to an earlier version. By default, undo its last update.

    The undone versions stay in the subfolder ``undone`` until the next update. If the run has a missing or
    damaged checkpoint and `to` is not given, the run is repaired instead.

    Parameters
    ----------
    run : str or Path
        The folder of a run, as `train` writes it.
    to : str or int, optional
        The last domain to keep, by name or by position from 1. Everything learned after it is undone.

    Returns
    -------
    Rollback
        The results of the restored version, and the names of the undone domains.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import cltool
    >>> table = pd.DataFrame(np.random.default_rng(0).random((400, 2)), columns=["kg", "km"])
    >>> table["late"] = np.where(table.kg + table.km > 1, "yes", "no")
    >>> results = cltool.train(source=table[:200], settings={"stream.label": "late"}, out="model")
    >>> cltool.update("model", table[200:], name="april").version
    2
    >>> restored = cltool.rollback("model")
    >>> restored.version, restored.undone
    (1, ['april'])
    """
    folder = Run.existing(run)
    with folder.writing():
        undone = roll_back(folder, to)
        return Rollback(**vars(save_results(folder)), undone=undone)


@dataclass(frozen=True)
class Merge(Results):
    """`merge` returns this. It has all fields of `Results` for the merged run, and the one below.

    Attributes
    ----------
    saved : bool
        True if the merged run was written. It is False if one of the `gates` failed.
    """

    saved: bool


def merge(
    runs: Sequence[str | Path],
    *,
    out: str | Path,
    no_default_gates: bool = False,
    force: bool = False,
    plugin: Paths = (),
) -> Merge:
    """Combine several runs of the method blend into a new run that has all their domains.

    The runs need the same columns, and none of them changes. They are checked against each other for broken
    data, as an update is. If a check fails, nothing is written and no error is raised, so check `saved` in
    the result.

    Parameters
    ----------
    runs : list of str or Path
        The folders of two or more runs. Their order makes no difference to the model.
    out : str or Path
        The folder of the merged run.
    no_default_gates : bool, default False
        Skip the checks for broken data, such as a column whose unit differs between the runs.
    force : bool, default False
        Replace a run that is already in `out`.
    plugin : str, Path or a list of them, optional
        Python files to import first. A run whose method or encoder came from a plugin needs that file again.

    Returns
    -------
    Merge
        The results of the merged run, the outcome of each check, and whether the run was written.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import cltool
    >>> table = pd.DataFrame(np.random.default_rng(0).random((400, 2)), columns=["kg", "km"])
    >>> table["late"] = np.where(table.kg + table.km > 1, "yes", "no")
    >>> table["site"] = ["north", "south"] * 200
    >>> settings = {"stream.label": "late", "stream.domain": "site"}
    >>> for site, rows in table.groupby("site"):
    ...     results = cltool.train(source=rows, settings=settings, out=site)
    >>> merged = cltool.merge(["north", "south"], out="both")
    >>> merged.saved, merged.domains
    (True, ['north', 'south'])
    """
    paths = [path.resolve() for path in as_paths(runs)]
    if len(set(paths)) < max(2, len(paths)):
        raise InputError("merge takes two or more different runs.")
    destination = Path(out).resolve()
    if any(destination.is_relative_to(path) or path.is_relative_to(destination) for path in paths):
        raise InputError(
            f"--out {out} is one of the runs to merge, lies inside one, or contains one. Name another folder."
        )
    load_plugins(plugin)
    folder = Run(out)
    folder.require_usable_path()
    joined, gates = _merged_in_memory(as_paths(runs), is_checked=not no_default_gates)
    is_saved = all(gate.passed for gate in gates)
    if is_saved:
        joined.copy_to(folder, force)
    results = save_results(folder) if is_saved else RunScores(joined).results
    return Merge(**vars(replace(results, run=str(out), gates=[*results.gates, *gates])), saved=is_saved)


@consistent_reader
def _merged_in_memory(paths: Sequence[Path], is_checked: bool) -> tuple[Run, list[Gate]]:
    """Return the merged run and its gates. Data that any of the runs erased stays out of later updates."""
    runs = list(map(Run.existing, paths))
    return merged(runs, is_checked)
