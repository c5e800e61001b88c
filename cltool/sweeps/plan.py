"""From methods, seeds and a grid to trials, each of which is known to be able to start."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from cltool.config.presets import Preset
from cltool.config.registry import METHODS, MethodEntry, find_method
from cltool.data.own.frame import Sources
from cltool.data.reader import Stream
from cltool.data.settings import StreamSettings
from cltool.errors import InputError, Unsuited
from cltool.runs.loaded_run import learner_for, with_architecture
from cltool.runs.records import RunInfo
from cltool.runs.request import Request
from cltool.runs.run import Run
from cltool.schema import dotted
from cltool.sweeps.trial import Trial

log = logging.getLogger(__name__)

GRID_VALIDATION = 0.1

Grid = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Design:
    """What a sweep varies."""

    methods: Sequence[str]
    seeds: Sequence[int]
    grid: Grid
    tunes: bool
    """Whether the grid is decided on validation data. If not, it is an ablation."""
    varies_data: bool


def plan_trials(
    preset: Preset,
    design: Design,
    settings: Mapping[str, Any],
    stream: str | Path | None,
    source: Sources,
    folder: Path,
    plugins: list[Path],
) -> list[Trial]:
    """Seed by seed, so that a sweep that is cut short has the same seeds of every method."""
    seeds, settings, varies = design.seeds, dotted(settings), design.varies_data
    if not design.methods or not seeds:
        raise InputError("A sweep needs at least one of --methods and one of --seeds.")
    if varies and (stream is not None or "stream.seed" in settings | dotted(design.grid)):
        raise InputError("--vary-data prepares a stream for each seed. Leave out --stream and stream.seed.")
    settings |= {"stream.seed": seeds[0]} if varies else {}
    takes_all = list(design.methods) == ["all"]
    entries = METHODS if takes_all else map(find_method, design.methods)
    requests = [
        (point, request)
        for entry in entries
        for point, request in _points(preset, entry, design, settings, stream is None)
    ]
    streams: dict[tuple[StreamSettings | None, Path | None], Stream] = {}

    def data_of(request: Request) -> Stream:
        """Closed, since only its description is needed."""
        if (key := (request.settings.stream, request.earlier_stream)) not in streams:
            with request.open_stream(stream, source) as data:
                streams[key] = data
        return streams[key]

    stored = {path: info for path, info in _stored_trials(folder).items() if bool(info.data_family) == varies}
    requests = [(point, _as_started(request, stored, data_of)) for point, request in requests]
    trials: dict[Path, Trial] = {}
    left_out = set()
    for seed, (point, request) in product(seeds, requests):
        request = request.with_data_seed(seed) if varies else request
        trial = Trial(request.info(seed, data_of(request), varies), point, folder, plugins)
        try:
            if seed == seeds[0]:  # refuses settings that do not suit the method or the data
                learner_for(with_architecture(trial.info))
        except Unsuited as error:
            if not takes_all:
                raise
            log.warning("%s is left out: %s", request.method, str(error).partition("\n")[0])
            left_out.add(request.method)
        trials.setdefault(trial.run.path, trial)
    return [trial for trial in trials.values() if trial.info.method not in left_out]


def _stored_trials(folder: Path) -> dict[Path, RunInfo]:
    """One seed of each configuration in a sweep's folder."""
    found = {}
    for path in sorted(folder.glob("*-*-s*"), reverse=True):
        with suppress(InputError):  # damage is reported when that trial runs
            info = Run(path).info
            found[info.fingerprint] = path, info
    return dict(found.values())


def _as_started(
    request: Request, stored: Mapping[Path, RunInfo], data_of: Callable[[Request], Stream]
) -> Request:
    """With the settings under which an earlier call started this point, so that all its seeds share them."""
    matches = []
    for path, info in stored.items():
        if info.method != request.method:
            continue
        request = request.with_data_seed(info.seed) if info.data_family else request
        kept, started = request.continuing(info), request.started(info)
        changed = kept.settings.differences(request.settings)
        # A trial that does not say what was given may be a grid's, which held out validation data.
        fits = not changed or (started and (info.given or "train.validation" not in changed))
        if fits and data_of(kept).digest == info.stream_digest:
            matches.append(((not (started and info.given), len(changed)), path, kept))
    if not matches:
        return request
    (rank, path, kept), *others = sorted(matches, key=lambda match: match[0])
    if others and others[0][0] == rank:
        raise InputError(
            f"{path} and {others[0][1]} may both be this sweep's trials, under an older form of its preset.\n"
            "Give the values that tell them apart with --set, or choose another --out."
        )
    request.tell_kept(
        kept.with_data_seed(request.values["stream.seed"]) if stored[path].data_family else kept, path
    )
    return kept


def _points(
    preset: Preset, method: MethodEntry, design: Design, settings: dict[str, Any], with_stream: bool
) -> Iterator[tuple[dict[str, Any], Request]]:
    grid, flag = dotted(design.grid), "--grid" if design.tunes else "--ablate"
    for key, values in grid.items():
        if isinstance(values, str) or not values:
            raise InputError(f"{flag} {key} needs a list of values, as in train.lr=0.01,0.001.")
        if key in settings:
            raise InputError(f"{key} is in both {flag} and --set. Keep one.")
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        request = Request.of(preset, method, given := settings | point, with_stream)
        if design.tunes and not request.settings.train.validation:
            if "train.validation" in given:
                raise InputError("A grid is decided on validation data, so train.validation must be above 0.")
            request = Request.of(preset, method, given | {"train.validation": GRID_VALIDATION}, with_stream)
        yield point, request
