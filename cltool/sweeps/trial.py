"""One run of a sweep, in a form that can be sent to another process."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cltool.data.reader import open_stream
from cltool.errors import CltoolError, describe
from cltool.loading import load_plugins
from cltool.progress import quietly
from cltool.runs.records import RunInfo
from cltool.runs.run import RESULTS, Run
from cltool.runs.training import run_training

Outcomes = Generator[tuple["Trial", str | None], None, None]
"""Each trial as it ends, and why it failed if it did."""


@dataclass(frozen=True)
class Trial:
    info: RunInfo
    point: dict[str, Any]
    """Its values of the grid."""
    folder: Path
    plugins: list[Path]
    tensorboard: Path | None = None

    @property
    def run(self) -> Run:
        """Named by its settings and data, so that a sweep finds it again and no other trial can claim it."""
        info = self.info
        return Run(self.folder / f"{info.method}-{info.fingerprint[:8]}-s{info.seed}")

    def is_finished(self) -> bool:
        try:
            run = self.run
            run.verify()
            return run.is_finished() and (run.path / RESULTS).is_file()
        except CltoolError:
            return False  # running it reports the damage


def run_trial(trial: Trial, device: str) -> str | None:
    """Train, and return why that failed if it did."""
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
    except Exception as error:
        return describe(error)
    return None
