"""The `sweep` command trains one run for each combination of method, seed and settings."""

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
from cltool.runs.tensorboard import TensorBoardLog, log_folder
from cltool.schema import dotted
from cltool.sweeps.cluster import run_on_cluster
from cltool.sweeps.plan import Design, Grid, Planner
from cltool.sweeps.pool import run_in_pool, spread_devices
from cltool.sweeps.streams import Streams
from cltool.sweeps.trial import Outcomes, Trial, run_here

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrialReport:
    """This class reports one trial of a sweep, which is one run of one method with one seed and settings."""

    run: str
    method: str
    seed: int
    grid: dict[str, Any]
    order: list[str] | None
    """With `--orders`, this lists the domains in the order in which the trial learned them."""
    status: str
    """The status is "trained", "found" (the trial had finished earlier) or "failed"."""
    error: str | None


@dataclass(frozen=True)
class Sweep:
    """`sweep` returns this account of its trials and their scores.

    Attributes
    ----------
    out : str
        The folder that holds the trials' runs.
    trials : list of TrialReport
        For each trial, its folder (`run`), `method`, `seed`, varied settings (`grid`), `order` of domains,
        `status` ("trained", "found" if it had finished earlier, or "failed") and `error`.
    failed : list of TrialReport
        The trials that failed.
    rows : list of Row
        One row for each method and combination of settings. Its `figures` hold each metric's mean and spread
        over the seeds.
    best : list of Row
        With a `grid`, each method's row with the best validation score on each stream.
    selected_by : str or None
        With a `grid`, the key of the metric in `figures` by which `best` was chosen.
    reruns : list of Row
        The scores of the best settings when trained again with `rerun_seeds`.
    """

    out: str
    trials: list[TrialReport]
    rows: list[Row]
    best: list[Row]
    selected_by: str | None
    reruns: list[Row]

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
    """Train one run (a trial) for each combination of method, seed and settings, and tabulate the scores.

    Trials that `out` already holds are not repeated, so calling this again resumes a sweep. A trial that
    fails raises no error and does not stop the others, so check `failed` in the result.

    Parameters
    ----------
    preset : str or Path, optional
        The name of a preset (a benchmark with its settings), or a TOML file. With `stream` or `source`, the
        default follows from the kind of data.
    methods : list of str, default ("auto",)
        The methods to compare. "auto" chooses one for the data, and "all" takes every method that suits it.
    seeds : list of int, default (0,)
        The seeds of training. Each combination is trained once with each.
    out : str or Path
        The folder for the trials' runs.
    grid : dict of str to list, optional
        The values of a grid search, such as ``{"train.lr": [0.01, 0.001]}``. Each method's best combination
        is chosen on a validation split.
    select : str, optional
        The metric that chooses the best combination of `grid`, such as "worst.acc". The default is the
        accuracy, the MAE for a numeric target, or the AUC if a class is rare.
    rerun_seeds : list of int, optional
        Train the best combinations of `grid` again with these seeds, on all the training data.
    ablate : dict of str to list, optional
        Values to compare side by side. Unlike `grid`, this holds out no validation split and chooses no
        winner.
    vary_data : bool, default False
        Use each seed for the stream too, so that the spread includes the random draw of the data.
    orders : int, optional
        Train each seed on this many random orders of the domains.
    scratch : bool, default False
        Also train on each domain alone, to measure forward transfer as CoSCL defines it (`fwt_scratch`).
    jobs : int, default 1
        The number of trials to run at a time, in separate processes. With more than one, a script must call
        `sweep` under ``if __name__ == "__main__":``.
    cluster : str, optional
        The address of a Dask scheduler whose workers run the trials. This needs the extra ``cluster``.
    stream : str or Path, optional
        A stream file, as `prepare` writes it, to use instead of the preset's data.
    source : str, Path, DataFrame or a list of them, optional
        Your own tables or image folders, or a local copy of the benchmark's data set.
    device : str, default "auto"
        Where a neural network computes: "cpu", "cuda" or "cuda:N". "auto" takes a GPU if one is usable.
    settings : dict, optional
        Settings for all trials, such as ``{"memory.size": 100}``. `list_settings` describes them.
    tensorboard : str or Path, optional
        A folder for TensorBoard logs. This needs the extra ``tensorboard``.
    plugin : str, Path or a list of them, optional
        Python files to import first, which register methods, encoders or kinds of stream.

    Returns
    -------
    Sweep
        The status of each trial, and the scores of each method and combination of settings.

    Examples
    --------
    >>> import cltool
    >>> short = {"train.steps": 10}
    >>> result = cltool.sweep("hdballs-tiny", ["finetune", "er"], [0, 1], settings=short, out="trials")
    >>> len(result.trials), result.failed
    (4, [])
    >>> sorted((row.method, row.seeds) for row in result.rows)
    [('er', [0, 1]), ('finetune', [0, 1])]
    """
    load_plugins(plugin)
    if grid and ablate:
        raise InputError(
            "--grid and --ablate cannot be combined. Tune first with --grid, "
            "then pass the best values with --set and add --ablate."
        )
    if (select or rerun_seeds) and not grid:
        raise InputError("--select and --rerun-seeds apply only to a grid search. Add --grid.")
    if select:
        Measure.read(select, "--select")
    varied = dotted(grid or ablate or {})
    fixed = dotted(settings or {})
    design = Design(methods, seeds, fixed, varied, bool(grid), select, vary_data, orders)
    check_data_options(stream, source, fixed | varied)
    logs = log_folder(tensorboard)
    if jobs < 1:
        raise InputError(f"--jobs takes the number of trials to run at a time, 1 or more, not {jobs}.")
    if cluster and jobs > 1:
        raise InputError("--jobs has no use with --cluster, where each worker runs a trial. Leave it out.")
    folder = Path(out).resolve()
    if folder.is_file():
        raise InputError(f"--out {out} is a file. A sweep needs a folder.")
    chosen = preset_for(preset, stream, source, fixed)
    plugins = [path.resolve() for path in as_paths(plugin)]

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
        # The trials that were found may be those of an interrupted sweep, which left their features behind.
        if any(report.status != "found" for report in reports):
            streams.delete_features([*trials, *reruns])

    rerun_runs = _finished(rerun_reports)
    rerun_rows = tabulate(rerun_runs)
    _warn(rerun_rows or (best if grid else rows), [*runs, *rerun_runs])
    return Sweep(str(out), reports, rows, best, deciding, rerun_rows)


def _complete(trials: list[Trial], jobs: int, cluster: str | None, device: str) -> list[TrialReport]:
    """Run the trials that have not finished yet, and return a report on every trial."""
    if not cluster:
        device = _local_device(trials, device)
    missing = []
    for trial in trials:
        if trial.is_finished():
            trial.roles.add_to(trial.run)
            TensorBoardLog(trial.tensorboard, trial.run).show(trial.run.records)
        else:
            missing.append(trial)
    log.info("%d trial(s), of which %d to run.", len(trials), len(missing))
    trials[0].path.parent.mkdir(parents=True, exist_ok=True)
    failures = _follow(_start(missing, jobs, cluster, device), len(missing)) if missing else {}
    return [_report(trial, failures) for trial in trials]


def _local_device(trials: list[Trial], device: str) -> str:
    """Choose the device once for all trials, so that a warning about an unusable GPU appears only once."""
    if not any(trial.needs_torch for trial in trials):
        return "cpu"
    from cltool.neural.training.device import choose_device

    return "cpu" if choose_device(device).type == "cpu" else device


def _start(trials: list[Trial], jobs: int, cluster: str | None, device: str) -> Outcomes:
    if cluster:
        return run_on_cluster(trials, cluster, device)
    return run_in_pool(trials, spread_devices(device, jobs)) if jobs > 1 else run_here(trials, device)


def _follow(outcomes: Outcomes, count: int) -> dict[Path, str | None]:
    """Log each trial as it ends, and return each trial's error message, or None, by its folder."""
    failures = {}
    with closing(outcomes), progress_bar("Sweeping", count) as advance:
        for trial, failure in outcomes:
            failures[trial.path] = failure
            verdict = f"failed: {failure}" if failure else "finished"
            log.info("%d of %d: %s %s", len(failures), count, trial.path.name, verdict)
            advance(1)
    return failures


def _report(trial: Trial, failures: Mapping[Path, str | None]) -> TrialReport:
    path = trial.path
    info = trial.info
    status = "found" if path not in failures else "failed" if failures[path] else "trained"
    order = info.settings.get("stream.order") if info.data_family else None
    return TrialReport(str(path), info.method, info.seed, trial.point, order, status, failures.get(path))


def _finished(reports: Sequence[TrialReport]) -> list[FinishedRun]:
    return [read_run(Path(report.run)) for report in reports if not report.error]


def _winners(runs: Sequence[FinishedRun], figure: str, repeats: int) -> list[str]:
    """Return the first run of each method's best grid cell on each stream.

    A cell is one combination of settings. A cell in which a trial failed cannot win.
    """
    rivals: dict[tuple[str, str], list[list[FinishedRun]]] = {}
    for cell in group_runs(runs):
        if len(cell) == repeats:
            rivals.setdefault((cell[0].info.method, cell[0].digest), []).append(cell)
    return [best[0].results.run for cells in rivals.values() if (best := best_of(cells, figure))]


def _warn(rows: Sequence[Row], runs: Sequence[FinishedRun]) -> None:
    """Log the warnings that `train` would log, once for each row of the table and not for each seed."""
    by_path = {run.results.run: run for run in runs}
    for title, row in zip(row_titles(rows), rows, strict=True):
        once = _OncePerRow(title)
        current.log.addFilter(once)
        try:
            for path in row.runs:
                by_path[path].summary.warn()
        finally:
            current.log.removeFilter(once)


class _OncePerRow(logging.Filter):
    """This log filter puts a table row's title before each message, and drops repeated messages."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = title
        self.seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.msg not in self.seen
        self.seen.add(record.msg)
        record.args = (self.title, record.getMessage())
        record.msg = "%s: %s"
        return is_new
