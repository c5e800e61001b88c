"""Find finished runs, and average those that differ only in their seed or order into the rows of a table."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from cltool.config.registry import METHODS
from cltool.errors import InputError
from cltool.reports.column_choice import default_columns
from cltool.reports.finished_run import FinishedRun
from cltool.runs.results import RunScores
from cltool.storage.roles import SweepRoles
from cltool.storage.run import Run

log = logging.getLogger(__name__)

Span = tuple[int, int]
"""The first and the last domain of a range, counted from 1."""


@dataclass(frozen=True)
class Spread:
    """The mean and the standard deviation of one value over the runs of a row."""

    mean: float
    sd: float | None
    """The sample standard deviation is None for a single run."""


@dataclass(frozen=True)
class Row:
    """One line of a table, which averages `n` runs that differ only in their seed or order of domains."""

    preset: str
    digest: str
    """A hash that is equal for rows on the same data."""
    method: str
    settings: dict[str, Any]
    """The settings in which the rows of this method and preset differ from each other."""
    n: int
    seeds: list[int]
    runs: list[str]
    figures: dict[str, Spread | None]
    """The row's values by their columns' keys. A value is None unless all of the runs have it."""
    generated_data: bool
    stream_departures: list[str]
    """The settings in which a benchmark's stream differs from that of the preset."""


def find_runs(paths: Sequence[Path]) -> list[FinishedRun]:
    """Read the finished runs in these folders and all folders below them. Warn of each unfinished one."""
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
        raise InputError("None of the runs is finished. Repeat their train or sweep command to finish them.")
    return runs


def read_run(folder: Path) -> FinishedRun:
    """Read a run's stored results, after checking that its files are undamaged."""
    run = Run.existing(folder)
    run.verify()
    summary = RunScores(run)
    return FinishedRun(run, run.info, summary.results, summary, SweepRoles.of(run))


def group_runs(runs: Sequence[FinishedRun]) -> list[list[FinishedRun]]:
    """Group the runs that differ only in their seed or order.

    Of two identical runs, only the first is kept.
    """
    groups: dict[object, dict[Any, FinishedRun]] = {}
    for run in sorted(runs, key=_order):
        group = groups.setdefault(run.row_key, {})
        kept = group.setdefault(run.repeat, run)
        if kept is not run:
            log.warning(
                "%s repeats %s with the same settings and seed, so it is left out.",
                run.results.run,
                kept.results.run,
            )
    return [[group[repeat] for repeat in sorted(group)] for group in groups.values()]


def on_shared_periods(runs: Sequence[FinishedRun]) -> list[FinishedRun]:
    """Restrict each run's next-period scores to the domains on which all runs on its data have one.

    By default blend has such scores on the last few domains only, whereas a network has them on all.
    """
    shared: dict[str, set[int]] = {}
    for run in runs:
        if own := run.next_domains:
            shared[run.digest] = shared.get(run.digest, own) & own
    uneven = {run.digest for run in runs if run.next_domains - shared.get(run.digest, set())}
    if uneven:
        log.warning(
            "Some runs were scored on fewer domains before learning them, so the next-period scores cover "
            "only the domains that all runs share. To cover all, train with --set train.scoring=all."
        )
    return [
        run.with_next_on(shared[run.digest]) if run.digest in uneven and run.next_domains else run
        for run in runs
    ]


def tabulate(runs: Sequence[FinishedRun], columns: Sequence[str] = ()) -> list[Row]:
    """Average the runs into rows, which hold the default columns followed by `columns`."""
    groups = group_runs(runs)
    keys = list(dict.fromkeys([*default_columns(runs), *columns]))
    return [_row(group, [other[0] for other in groups], keys) for group in groups]


def _run_folders(path: Path) -> Iterator[Path]:
    if Run(path).exists():
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and not child.is_symlink():
                yield from _run_folders(child)


def _order(run: FinishedRun) -> tuple[str, str, int, str]:
    info = run.info
    names = METHODS.names
    rank = names.index(info.method) if info.method in names else len(names)
    return info.preset, run.digest, rank, info.method


def _row(group: list[FinishedRun], all_rows: list[FinishedRun], keys: Sequence[str]) -> Row:
    """Average one group of runs. `all_rows` has one run of every row, to compare the settings with."""
    first = group[0]
    info = first.info
    same_method = [
        run.settings for run in all_rows if (run.info.method, run.info.preset) == (info.method, info.preset)
    ]
    return Row(
        preset=info.preset,
        digest=first.digest,
        method=info.method,
        settings=differing(first.settings, same_method),
        n=len(group),
        seeds=[run.info.seed for run in group],
        runs=[run.results.run for run in group],
        figures={key: _spread([run.value(key) for run in group]) for key in keys},
        generated_data=any(run.info.generated_data for run in group),
        stream_departures=sorted({key for run in group for key in run.stream_departures}),
    )


def differing(settings: dict[str, Any], others: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return those of the `settings` for which any of the `others` has another value."""
    return {
        key: value
        for key, value in settings.items()
        if any(other.get(key, value) != value for other in others)
    }


def _spread(values: Sequence[float | None]) -> Spread | None:
    """Return the mean and the standard deviation of the values, or None if any of them is missing."""
    defined = [value for value in values if value is not None]
    if len(defined) < len(values):
        return None
    return Spread(fmean(defined), stdev(defined) if len(defined) > 1 else None)
