"""The `train` stage: start a run, or continue one."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cltool.config.presets import load_preset
from cltool.config.registry import find_method
from cltool.data.own.frame import Sources, as_sources
from cltool.errors import InputError
from cltool.evaluation.results import Results
from cltool.files import Paths
from cltool.loading import load_plugins
from cltool.neural.training.device import using_device
from cltool.runs.folder import Run
from cltool.runs.request import Request
from cltool.runs.results import standing_of
from cltool.runs.row_hashes import warn_of_leaks
from cltool.runs.tensorboard import log_folder
from cltool.runs.training import run_training
from cltool.schema import dotted, under

log = logging.getLogger(__name__)


def train(
    method: str,
    preset: str | Path,
    *,
    stream: str | Path | None = None,
    source: Sources = (),
    out: str | Path | None = None,
    seed: int = 0,
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
    stop_after: int | None = None,
    tensorboard: str | Path | None = None,
    plugin: Paths = (),
    force: bool = False,
) -> Results:
    """Train, or continue the run in `out`. `settings` has the keys of --set: {"train.lr": 0.01}."""
    load_plugins(plugin)
    entry, chosen = find_method(method), load_preset(preset)
    request = Request.of(chosen, entry, settings, with_stream=stream is None)
    check_data_options(stream, source, settings)
    if stop_after is not None and stop_after < 1:
        raise InputError("--stop-after counts domains from 1.")
    run = Run(Path(out or f"runs/{chosen.name}-{entry.name}-s{seed}"))
    run.require_place()
    logs = log_folder(tensorboard)
    if run.exists() and not force:  # before a stream is prepared in vain
        request = request.for_run(run, seed)
    with using_device(device) as where, request.open_stream(stream, source) as data:
        results = run_training(
            run, request.info(seed, data), data, where, stop_after, force, chosen.fast_form, logs
        )
    warn_of_results(run)
    return results


def warn_of_results(run: Run) -> None:
    if (info := run.info()).manifest.origin:
        checkpoints = run.checkpoints()
        records = [checkpoint.record for checkpoint in checkpoints]
        manifest = info.manifest_after(records)
        standing_of(manifest, records).warn(info.read_settings().train.is_balanced)
        warn_of_leaks(manifest, checkpoints)


def check_data_options(
    stream: str | Path | None, source: Sources, settings: Mapping[str, Any] | None
) -> None:
    if stream is not None and as_sources(source):
        raise InputError(
            "--stream is data that is prepared already, so --source has no use. Pass one of them."
        )
    if stream is not None and under("stream", dotted(settings or {})):
        log.warning("--stream replaces the whole stream section, so the stream.* settings are not used.")
