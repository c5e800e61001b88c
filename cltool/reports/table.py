"""From run folders to rows of mean ± sd. The runs of a row differ only in their seed or order."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from cltool.config.registry import METHODS
from cltool.errors import InputError
from cltool.reports.figures import usual_figures
from cltool.reports.finished_run import FinishedRun
from cltool.runs.results import RunScores
from cltool.storage.roles import Roles
from cltool.storage.run import Run

log = logging.getLogger(__name__)

Span = tuple[int, int]
"""A first and a last domain, from 1."""


@dataclass(frozen=True)
class Spread:
    mean: float
    sd: float | None
    """The sample standard deviation, which one run does not have."""


@dataclass(frozen=True)
class Row:
    preset: str
    digest: str
    method: str
    settings: dict[str, Any]
    """Those that tell this row from the same method's other rows."""
    n: int
    seeds: list[int]
    runs: list[str]
    figures: dict[str, Spread | None]
    generated_data: bool


def find_runs(paths: Sequence[Path]) -> list[FinishedRun]:
    """The finished runs at and below `paths`."""
    folders: dict[Path, Path] = {}
    for path in paths:
        if not (found := list(_run_folders(path))):
            raise InputError(f"There is no run at or below {path}.")
        folders |= {folder.resolve(): folder for folder in found}
    runs = []
    for folder in folders.values():
        if Run(folder).is_finished():
            runs.append(read_run(folder))
        else:
            log.warning("%s is unfinished, and is left out.", folder)
    if not runs:
        raise InputError("None of the runs is finished. Repeat their train or sweep command.")
    return runs


def read_run(folder: Path) -> FinishedRun:
    (run := Run.existing(folder)).verify()
    summary = RunScores(run)
    return FinishedRun(run, run.info, summary.results, summary, Roles.of(run))


def group_runs(runs: Sequence[FinishedRun]) -> list[list[FinishedRun]]:
    """The runs of each row."""
    groups: dict[object, dict[Any, FinishedRun]] = {}
    for run in sorted(runs, key=_order):
        if (kept := groups.setdefault(run.kind, {}).setdefault(run.repeat, run)) is not run:
            log.warning("%s repeats %s, seed and all, and is left out.", run.results.run, kept.results.run)
    return [[group[repeat] for repeat in sorted(group)] for group in groups.values()]


def tabulate(runs: Sequence[FinishedRun], columns: Sequence[str] = ()) -> list[Row]:
    """With the usual figures, and after them those of `columns`."""
    groups, keys = group_runs(runs), list(dict.fromkeys([*usual_figures(runs), *columns]))
    return [_row(group, [other[0] for other in groups], keys) for group in groups]


def _run_folders(path: Path) -> Iterator[Path]:
    if Run(path).exists():
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and not child.is_symlink():
                yield from _run_folders(child)


def _order(run: FinishedRun) -> tuple[str, str, int, str]:
    info, names = run.info, METHODS.names
    rank = names.index(info.method) if info.method in names else len(names)
    return info.preset, run.digest, rank, info.method


def _row(group: list[FinishedRun], everyone: list[FinishedRun], keys: Sequence[str]) -> Row:
    first, info = group[0], group[0].info
    kin = [
        run.settings for run in everyone if (run.info.method, run.info.preset) == (info.method, info.preset)
    ]
    return Row(
        preset=info.preset,
        digest=first.digest,
        method=info.method,
        settings=differing(first.settings, kin),
        n=len(group),
        seeds=[run.info.seed for run in group],
        runs=[run.results.run for run in group],
        figures={key: _spread([run.figure(key) for run in group]) for key in keys},
        generated_data=any(run.info.generated_data for run in group),
    )


def differing(settings: dict[str, Any], others: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {
        key: value
        for key, value in settings.items()
        if any(other.get(key, value) != value for other in others)
    }


def _spread(values: Sequence[float | None]) -> Spread | None:
    """A figure that some run lacks has none, since the others' mean would not be over n runs."""
    defined = [value for value in values if value is not None]
    if len(defined) < len(values):
        return None
    return Spread(fmean(defined), stdev(defined) if len(defined) > 1 else None)
