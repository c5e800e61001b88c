"""The `sweep` command: methods × seeds × grid, each trial an ordinary run."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cltool.commands.train import check_data_options
from cltool.config.presets import load_preset
from cltool.data.own.frame import Sources
from cltool.errors import InputError
from cltool.files import Paths, as_paths
from cltool.loading import load_plugins
from cltool.neural.training.device import choose_device
from cltool.progress import progress_bar
from cltool.reports.table import Row, read_run, tabulate
from cltool.runs.tensorboard import Board, log_folder
from cltool.sweeps.cluster import run_on_cluster
from cltool.sweeps.plan import Design, Grid, plan_trials
from cltool.sweeps.pool import run_here, run_in_pool, spread_devices
from cltool.sweeps.trial import Outcomes, Trial

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrialReport:
    run: str
    method: str
    seed: int
    grid: dict[str, Any]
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

    @property
    def failed(self) -> list[TrialReport]:
        return [trial for trial in self.trials if trial.error]


def sweep(
    preset: str | Path,
    methods: Sequence[str],
    seeds: Sequence[int] = (0,),
    *,
    out: str | Path,
    grid: Grid | None = None,
    ablate: Grid | None = None,
    vary_data: bool = False,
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

    A `grid` is tuned on validation data. Every cell of `ablate` trains on all the data, and none is chosen.
    With `vary_data`, each seed is its stream's seed too.
    """
    load_plugins(plugin)
    if grid and ablate:
        raise InputError("--grid chooses a winner and --ablate does not. Tune first, then --set its values.")
    design = Design(methods, seeds, grid or ablate or {}, tunes=bool(grid), varies_data=vary_data)
    check_data_options(stream, source, {**(settings or {}), **design.grid})
    logs = log_folder(tensorboard)
    if jobs < 1 or (cluster and jobs > 1):
        raise InputError("--jobs is 1 or more, and has no use with --cluster, whose workers set the pace.")
    if not cluster and choose_device(device).type == "cpu":
        device = "cpu"  # so that a warning about an unusable GPU comes once
    if (folder := Path(out).resolve()).is_file():
        raise InputError(f"--out {out} is a file. A sweep needs a folder.")
    plugins = [path.resolve() for path in as_paths(plugin)]
    planned = plan_trials(load_preset(preset), design, settings or {}, stream, source, folder, plugins)
    trials = [replace(trial, tensorboard=logs) for trial in planned]

    missing = [trial for trial in trials if not trial.is_finished()]
    for trial in trials if logs else ():
        if trial not in missing:
            Board(logs, trial.run).show(trial.run.records)
    log.info("%d trial(s), of which %d to run.", len(trials), len(missing))
    folder.mkdir(parents=True, exist_ok=True)
    failures = _follow(_start(missing, jobs, cluster, device), len(missing)) if missing else {}

    reports = [_report(trial, failures) for trial in trials]
    rows = tabulate([read_run(Path(report.run)) for report in reports if not report.error])
    return Sweep(str(out), reports, rows, _best(rows, len(set(seeds))) if grid else [])


def _start(trials: list[Trial], jobs: int, cluster: str | None, device: str) -> Outcomes:
    if cluster:
        return run_on_cluster(trials, cluster, device)
    return run_in_pool(trials, spread_devices(device, jobs)) if jobs > 1 else run_here(trials, device)


def _follow(outcomes: Outcomes, count: int) -> dict[Path, str | None]:
    failures = {}
    with closing(outcomes), progress_bar("Sweeping", count) as advance:
        for trial, failure in outcomes:
            failures[trial.run.path] = failure
            verdict = f"failed: {failure}" if failure else "finished"
            log.info("%d of %d: %s %s", len(failures), count, trial.run.path.name, verdict)
            advance(1)
    return failures


def _report(trial: Trial, failures: Mapping[Path, str | None]) -> TrialReport:
    path = trial.run.path
    status = "found" if path not in failures else "failed" if failures[path] else "trained"
    return TrialReport(str(path), trial.info.method, trial.info.seed, trial.point, status, failures.get(path))


def _best(rows: list[Row], seeds: int) -> list[Row]:
    """A point that failed on some seed cannot win: its mean would leave out its worst runs."""
    rivals: dict[tuple[str, str], list[tuple[float, Row]]] = {}
    for row in rows:
        for name, sign in (("validation_acc", 1), ("validation_mae", -1)):
            if row.n == seeds and (score := row.figures.get(name)):
                rivals.setdefault((row.method, row.digest), []).append((sign * score.mean, row))
    return [max(scored, key=lambda pair: pair[0])[1] for scored in rivals.values()]
