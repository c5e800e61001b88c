"""One run of a sweep, in a form that can be sent to another process."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cltool.analysis.analyses import Analyses
from cltool.config.registry import find_method
from cltool.data.reader import open_stream
from cltool.errors import CltoolError, describe
from cltool.learners.registry import is_network
from cltool.loading import load_plugins
from cltool.progress import quietly
from cltool.runs.eval_data import open_eval_data
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.results import RunScores
from cltool.runs.training import run_training
from cltool.storage.layout import RESULTS
from cltool.storage.records import RunInfo
from cltool.storage.roles import Roles
from cltool.storage.run import Run

Outcomes = Generator[tuple["Trial", str | None], None, None]
"""Each trial as it ends, and why it failed if it did."""


@dataclass(frozen=True)
class Trial:
    info: RunInfo
    path: Path
    point: dict[str, Any]
    """Its values of the grid."""
    roles: Roles
    plugins: list[Path]
    tensorboard: Path | None = None
    scratch: bool = False
    """Whether each domain is also learned alone."""

    @property
    def run(self) -> Run:
        return Run(self.path)

    @property
    def needs_torch(self) -> bool:
        return bool(
            is_network(find_method(self.info.method))
            or self.info.manifest.inputs.texts
            or self.info.read_settings().model.on_features
        )

    def is_finished(self) -> bool:
        try:
            (run := self.run).verify()
            return run.is_finished() and (run.path / RESULTS).is_file() and not self.lacks_scratch()
        except CltoolError:
            return False  # running it reports the damage

    def lacks_scratch(self) -> bool:
        return self.scratch and has_scratch_figure(self.info) and Roles.of(self.run).fwt_scratch is None


def run_trial(trial: Trial, device: str) -> str | None:
    """Train, and return why that failed if it did. It waits for a retiring worker that holds the lock."""
    try:
        load_plugins(trial.plugins)
        with quietly(), open_stream(trial.info.stream_path) as stream:
            run_training(
                trial.run,
                trial.info,
                stream,
                device,
                tensorboard=trial.tensorboard,
                wait=True,
                leaves_features=True,
            )
            trial.roles.add_to(trial.run)
            if trial.lacks_scratch():
                Roles(fwt_scratch=transfer_over_scratch(trial.run, device)).add_to(trial.run)
    except Exception as error:
        return describe(error)
    return None


def run_here(trials: list[Trial], device: str) -> Outcomes:
    for trial in trials:
        yield trial, run_trial(trial, device)


def has_scratch_figure(info: RunInfo) -> bool:
    """Only a network that learns classes from one domain after another has."""
    entry, manifest = find_method(info.method), info.manifest
    is_continual = is_network(entry) and not entry.load().pools_domains and len(manifest.to_learn) > 1
    return is_continual and not manifest.target


def transfer_over_scratch(run: Run, device: str) -> float | None:
    with open_eval_data(loaded := LoadedRun.open(run, device)) as eval_data:
        scratch = Analyses(scratch=True).of(loaded, eval_data, RunScores(run).matrix).scratch
    return scratch.fwt_scratch if scratch else None
