"""The `train` stage: start a run, or continue one."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cltool.config.presets import Preset, load_preset
from cltool.config.registry import find_method
from cltool.continual.checks.leaks import warn_of_leaks
from cltool.data.own.frame import Sources, as_sources
from cltool.data.reader import inputs_of
from cltool.errors import InputError
from cltool.evaluation.results import Results
from cltool.files import Paths
from cltool.learners.registry import AUTO, require_effect
from cltool.loading import load_plugins
from cltool.runs.auto import MethodChoice
from cltool.runs.request import Request
from cltool.runs.results import RunScores
from cltool.runs.tensorboard import log_folder
from cltool.runs.training import run_training
from cltool.schema import dotted, under
from cltool.storage.run import Run

log = logging.getLogger(__name__)


def train(
    method: str = AUTO,
    preset: str | Path | None = None,
    *,
    stream: str | Path | None = None,
    source: Sources = (),
    out: str | Path | None = None,
    seed: int = 0,
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
    keep_rows: bool = False,
    stop_after: int | None = None,
    tensorboard: str | Path | None = None,
    plugin: Paths = (),
    force: bool = False,
) -> Results:
    """Train, or continue the run in `out`. `settings` has the keys of --set: {"train.lr": 0.01}.

    With `keep_rows`, blend keeps the real rows in place of synthetic ones.
    """
    load_plugins(plugin)
    if keep_rows:
        settings = dotted(settings or {}) | {"train.keep_rows": True}
    check_data_options(stream, source, settings)
    if stop_after is not None and stop_after < 1:
        raise InputError("--stop-after counts domains from 1.")
    chosen, logs = preset_for(preset, stream, source, settings), log_folder(tensorboard)
    choice = MethodChoice(method, chosen, dotted(settings or {}), with_stream=stream is None)

    def placed(request: Request) -> tuple[Run, Request]:
        """Return the run's folder, and the request under which any run that is there goes on."""
        run = Run(out or f"runs/{chosen.name}-{request.method}-s{seed}")
        run.require_place()
        if force or not run.exists():
            return run, request
        if choice.is_auto:
            request = replace(choice, name=run.info.method).provisional_request()
        return run, request.for_run(run, seed)

    # A run of other settings is refused before a stream is prepared in vain.
    run, request = placed(choice.provisional_request())
    with request.open_stream(stream, source, for_run=run) as data:
        if choice.is_auto:
            run, request = placed(choice.request_for(data.manifest))
            log.info("auto takes the method %s.", request.method)
        require_effect(find_method(request.method), request.given.keys)
        warn_of_leaks(data)
        results = run_training(
            run,
            request.info(seed, data),
            data,
            device,
            stop_after=stop_after,
            force=force,
            fast_form=chosen.fast_form,
            tensorboard=logs,
            leaves_features=False if data.is_temporary else None,
        )
    RunScores(run).warn()
    return results


def preset_for(
    preset: str | Path | None,
    stream: str | Path | None,
    source: Sources = (),
    settings: Mapping[str, Any] | None = None,
) -> Preset:
    """The one that is named, or else the one for that kind of data."""
    if preset is not None:
        return load_preset(preset)
    if stream is not None:
        inputs = inputs_of(Path(stream))
        return load_preset("text" if inputs.texts else "images" if inputs.kind == "image" else "table")
    if not as_sources(source):
        raise InputError("Name the data: a benchmark with --preset, or your own with --stream or --source.")
    given = under("stream", dotted(settings or {}))
    is_table = given.get("kind", "table" if given.keys() & {"label", "target"} else "images") == "table"
    return load_preset("images" if not is_table else "text" if given.get("text") else "table")


def check_data_options(
    stream: str | Path | None, source: Sources, settings: Mapping[str, Any] | None
) -> None:
    if stream is not None and as_sources(source):
        raise InputError(
            "--stream is data that is prepared already, so --source has no use. Pass one of them."
        )
    if stream is not None and (given := under("stream", dotted(settings or {}))):
        raise InputError(
            f"--stream is prepared already, so stream.{min(given)} would have no effect. Give it to prepare."
        )
