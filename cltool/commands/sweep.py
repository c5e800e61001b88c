"""The `sweep` command: methods × seeds × grid, each trial an ordinary run."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cltool.commands.train import check_data_options, preset_for
from cltool.data.own.frame import Sources
from cltool.errors import InputError
from cltool.evaluation import current
from cltool.evaluation.gates import Measure
from cltool.files import Paths, as_paths
from cltool.loading import load_plugins
from cltool.progress import progress_bar
from cltool.reports.cells import row_titles
from cltool.reports.finished_run import FinishedRun
from cltool.reports.table import Row, group_runs, read_run, tabulate
from cltool.reports.winners import best_of, deciding_figure
from cltool.runs.tensorboard import Board, log_folder
from cltool.schema import dotted
from cltool.sweeps.cluster import run_on_cluster
from cltool.sweeps.plan import Design, Grid, Planner
from cltool.sweeps.pool import run_in_pool, spread_devices
from cltool.sweeps.streams import Streams
from cltool.sweeps.trial import Outcomes, Trial, run_here

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrialReport:
    run: str
    method: str
    seed: int
    grid: dict[str, Any]
    order: list[str] | None
    """Under --orders, its domains."""
    status: str
    """One of: trained, found (it was finished already), failed."""
    error: str | None


@dataclass(frozen=True)
class Sweep:
    out: str
    trials: list[TrialReport]
    rows: list[Row]
    best: list[Row]
    """With a grid: each method's row with the best validation score, on each stream."""
    selected_by: str | None
    """The figure of the rows that chose those."""
    reruns: list[Row]
    """The winners again, on all training data."""

    @property
    def failed(self) -> list[TrialReport]:
        return [trial for trial in self.trials if trial.error]


def sweep(
    preset: str | Path | None = None,
    methods: Sequence[str] = ("auto",),
    seeds: Sequence[int] = (0,),
    *,
    out: str | Path,
    grid: Grid | None = None,
    select: str | None = None,
    rerun_seeds: Sequence[int] = (),
    ablate: Grid | None = None,
    vary_data: bool = False,
    orders: int | None = None,
    scratch: bool = False,
    jobs: int = 1,
    cluster: str | None = None,
    stream: str | Path | None = None,
    source: Sources = (),
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
    tensorboard: str | Path | None = None,
    plugin: Paths = (),
) -> Sweep:
    """Run the trials that `out` lacks. A trial that fails is reported in the result and spoils no other.

    A `grid` is decided on validation data by `select`, and its winners run again with `rerun_seeds`.
    Every cell of `ablate` trains on all the data, and none is chosen. With `vary_data`, each seed is its
    stream's seed too. Each seed runs in `orders` orders of the domains. `scratch` measures fwt_scratch.
    """
    load_plugins(plugin)
    if grid and ablate:
        raise InputError("--grid chooses a winner and --ablate does not. Tune first, then --set its values.")
    if (select or rerun_seeds) and not grid:
        raise InputError("--select and --rerun-seeds are about the winners of a grid. Add --grid.")
    if select:
        Measure.read(select, "--select")
    varied, fixed = dotted(grid or ablate or {}), dotted(settings or {})
    design = Design(methods, seeds, fixed, varied, bool(grid), select, vary_data, orders)
    check_data_options(stream, source, fixed | varied)
    logs = log_folder(tensorboard)
    if jobs < 1 or (cluster and jobs > 1):
        raise InputError("--jobs is 1 or more, and has no use with --cluster, whose workers set the pace.")
    if (folder := Path(out).resolve()).is_file():
        raise InputError(f"--out {out} is a file. A sweep needs a folder.")
    chosen, plugins = preset_for(preset, stream, source, fixed), [path.resolve() for path in as_paths(plugin)]

    with Streams(stream, source, folder, repr(design)) as streams:
        planner = Planner(chosen, design, streams, plugins)
        trials = [replace(trial, tensorboard=logs, scratch=scratch) for trial in planner.trials()]
        reports = _complete(trials, jobs, cluster, device)
        runs = _finished(reports)
        deciding = deciding_figure(runs, select) if grid and runs else None
        rows = tabulate(runs, columns=[deciding] if deciding else [])
        winners = _winners(runs, deciding, design.repeats) if deciding else []
        best = [row for row in rows if row.runs[0] in winners]
        reruns = planner.reruns([trial for trial in trials if str(trial.path) in winners], rerun_seeds)
        reruns = [replace(trial, tensorboard=logs, scratch=scratch) for trial in reruns]
        rerun_reports = _complete(reruns, jobs, cluster, device) if reruns else []
        reports += rerun_reports
        ran = {report.run for report in reports if report.status != "found"}
        streams.delete_features([trial for trial in [*trials, *reruns] if str(trial.path) in ran])

    rerun_rows = tabulate(rerun_runs := _finished(rerun_reports))
    _warn(rerun_rows or (best if grid else rows), [*runs, *rerun_runs])
    return Sweep(str(out), reports, rows, best, deciding, rerun_rows)


def _complete(trials: list[Trial], jobs: int, cluster: str | None, device: str) -> list[TrialReport]:
    if not cluster:
        device = _local_device(trials, device)
    missing = []
    for trial in trials:
        if trial.is_finished():
            trial.roles.add_to(trial.run)
            Board(trial.tensorboard, trial.run).show(trial.run.records)
        else:
            missing.append(trial)
    log.info("%d trial(s), of which %d to run.", len(trials), len(missing))
    trials[0].path.parent.mkdir(parents=True, exist_ok=True)
    failures = _follow(_start(missing, jobs, cluster, device), len(missing)) if missing else {}
    return [_report(trial, failures) for trial in trials]


def _local_device(trials: list[Trial], device: str) -> str:
    """Settled here, so that a warning about an unusable GPU comes once."""
    if not any(trial.needs_torch for trial in trials):
        return "cpu"
    from cltool.neural.training.device import choose_device

    return "cpu" if choose_device(device).type == "cpu" else device


def _start(trials: list[Trial], jobs: int, cluster: str | None, device: str) -> Outcomes:
    if cluster:
        return run_on_cluster(trials, cluster, device)
    return run_in_pool(trials, spread_devices(device, jobs)) if jobs > 1 else run_here(trials, device)


def _follow(outcomes: Outcomes, count: int) -> dict[Path, str | None]:
    failures = {}
    with closing(outcomes), progress_bar("Sweeping", count) as advance:
        for trial, failure in outcomes:
            failures[trial.path] = failure
            verdict = f"failed: {failure}" if failure else "finished"
            log.info("%d of %d: %s %s", len(failures), count, trial.path.name, verdict)
            advance(1)
    return failures


def _report(trial: Trial, failures: Mapping[Path, str | None]) -> TrialReport:
    path, info = trial.path, trial.info
    status = "found" if path not in failures else "failed" if failures[path] else "trained"
    order = info.settings.get("stream.order") if info.data_family else None
    return TrialReport(str(path), info.method, info.seed, trial.point, order, status, failures.get(path))


def _finished(reports: Sequence[TrialReport]) -> list[FinishedRun]:
    return [read_run(Path(report.run)) for report in reports if not report.error]


def _winners(runs: Sequence[FinishedRun], figure: str, repeats: int) -> list[str]:
    """The first run of each method's best cell on each stream. A cell with a failed trial cannot win."""
    rivals: dict[tuple[str, str], list[list[FinishedRun]]] = {}
    for cell in group_runs(runs):
        if len(cell) == repeats:
            rivals.setdefault((cell[0].info.method, cell[0].digest), []).append(cell)
    return [best[0].results.run for cells in rivals.values() if (best := best_of(cells, figure))]


def _warn(rows: Sequence[Row], runs: Sequence[FinishedRun]) -> None:
    """As `train` would, under each row's name, and not again for each of its seeds."""
    by_path = {run.results.run: run for run in runs}
    for title, row in zip(row_titles(rows), rows, strict=True):
        current.log.addFilter(once := _OncePerRow(title))
        try:
            for path in row.runs:
                by_path[path].summary.warn()
        finally:
            current.log.removeFilter(once)


class _OncePerRow(logging.Filter):
    def __init__(self, title: str) -> None:
        super().__init__()
        self.title, self.seen = title, set[str]()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.msg not in self.seen
        self.seen.add(record.msg)
        record.msg, record.args = "%s: %s", (self.title, record.getMessage())
        return is_new
