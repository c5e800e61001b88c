"""From methods, seeds and a grid to trials, each of which is known to be able to start."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import torch

from cltool.errors import InputError
from cltool.files import Paths
from cltool.methods.registry import METHODS, Entry, find_method
from cltool.schema import dotted
from cltool.streams.reader import Stream
from cltool.streams.settings import StreamSettings
from cltool.sweeps.trial import Trial
from cltool.training.info import RunInfo
from cltool.training.presets import Preset, resolve
from cltool.training.settings import RunSettings
from cltool.training.train import stream_for

GRID_VALIDATION = 0.1

Grid = Mapping[str, Sequence[Any]]


def plan_trials(
    preset: Preset,
    methods: Sequence[str],
    seeds: Sequence[int],
    grid: Grid,
    settings: Mapping[str, Any],
    stream: str | Path | None,
    source: Paths,
    folder: Path,
    plugins: list[Path],
) -> list[Trial]:
    """Seed by seed, so that a sweep that is cut short has the same seeds of every method."""
    if not methods or not seeds:
        raise InputError("A sweep needs at least one of --methods and one of --seeds.")
    entries = METHODS if list(methods) == ["all"] else map(find_method, methods)
    choices = [
        (entry, point, resolved)
        for entry in entries
        for point, resolved in _points(preset, entry, dotted(grid), dotted(settings), stream is None)
    ]

    streams: dict[StreamSettings | None, Stream] = {}
    trials: dict[Path, Trial] = {}
    for seed, (entry, point, resolved) in product(seeds, choices):
        if resolved.stream not in streams:
            with stream_for(resolved, stream, source) as data:
                streams[resolved.stream] = data  # only its description is needed once it is closed
        info = RunInfo.of(entry.name, preset.name, seed, resolved, streams[resolved.stream])
        if seed == seeds[0]:
            info.new_learner(torch.device("cpu"))  # refuses settings that do not suit the method or the data
        trial = Trial(info, point, folder, plugins)
        trials.setdefault(trial.run.path, trial)
    return list(trials.values())


def _points(
    preset: Preset, method: Entry, grid: Grid, settings: dict[str, Any], with_stream: bool
) -> Iterator[tuple[dict[str, Any], RunSettings]]:
    for key, values in grid.items():
        if isinstance(values, str) or not values:
            raise InputError(f"--grid {key} needs a list of values, as in train.lr=0.01,0.001.")
        if key in settings:
            raise InputError(f"{key} is in both --grid and --set. Keep one.")
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        resolved = resolve(preset, method, settings | point, with_stream)
        if grid and not resolved.train.validation:
            if "train.validation" in settings | point:
                raise InputError("A grid is decided on validation data, so train.validation must be above 0.")
            resolved = resolve(
                preset, method, settings | point | {"train.validation": GRID_VALIDATION}, with_stream
            )
        yield point, resolved
