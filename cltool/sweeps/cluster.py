"""Running trials on a Dask cluster that the user has started, and whose workers see the same files."""

from pathlib import Path
from threading import Lock

import cltool
from cltool.errors import InputError, describe
from cltool.extras import optional
from cltool.sweeps.trial import Outcomes, Trial, run_trial

_ONE_AT_A_TIME = Lock()
"""A worker's threads share torch's generators and switches."""


def run_on_cluster(trials: list[Trial], address: str, device: str) -> Outcomes:
    dask = optional("distributed", "cluster", "--cluster")
    try:
        client = dask.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at --cluster {address}: {error}") from error
    with client:
        # If a worker dies, Dask gives its trial to another, which resumes from the last checkpoint.
        futures = {
            client.submit(_work, trial, device, cltool.__version__, pure=False): trial for trial in trials
        }
        for future in dask.as_completed(futures, loop=client.loop):
            try:
                failure = future.result()
            except Exception as error:
                failure = describe(error)
            yield futures[future], failure


def _work(trial: Trial, device: str, version: str) -> str | None:
    if version != cltool.__version__:
        return (
            f"The worker has cltool {cltool.__version__}, and the sweep {version}. Install the same on both."
        )
    needed: list[Path] = [trial.folder, trial.info.stream_path, *trial.plugins]
    if missing := [path for path in needed if not path.exists()]:
        return (
            f"The worker cannot see {missing[0]}. Put --out, CLTOOL_HOME and plugins on a shared file system."
        )
    with _ONE_AT_A_TIME:
        return run_trial(trial, device)
