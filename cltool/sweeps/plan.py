"""This module expands a sweep's methods, seeds and grid into trials, and checks that each can start."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from cltool.config.presets import Preset, given_keys
from cltool.config.registry import METHODS, MethodEntry, find_method, parent_of
from cltool.errors import InputError, Unsuited
from cltool.evaluation.aims import Aim
from cltool.evaluation.gates import Measure
from cltool.evaluation.targets import target_of
from cltool.learners.registry import require_applicable_settings
from cltool.learners.summarising import SummarisingLearner
from cltool.runs.auto import MethodChoice
from cltool.runs.loaded_run import learner_for, with_architecture
from cltool.runs.request import Request
from cltool.storage.records import RunInfo
from cltool.storage.roles import GridCell, SweepRoles
from cltool.storage.run import Run
from cltool.storage.sealed_json import checksum
from cltool.sweeps.streams import Streams, in_random_orders
from cltool.sweeps.trial import Trial, plugin_hashes
from cltool.text import as_typed

log = logging.getLogger(__name__)

GRID_VALIDATION = 0.1
"""A grid search holds out this share of the training rows by default. It is a convention, not tuned."""
TRIAL_FOLDER = re.compile(r".+-[0-9a-f]{8}-s-?\d+(-o\d+)?")
"""A trial's folder is named after its method, its fingerprint, its seed and any order of the domains."""

Grid = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Design:
    """Hold the methods, seeds and settings that a sweep varies."""

    methods: Sequence[str]
    seeds: Sequence[int]
    settings: Mapping[str, Any]
    """These settings come from --set and apply to all trials. Their keys are dotted, as the grid's are."""
    grid: Grid
    tunes: bool = False
    """If this is true, the best grid point is chosen on validation data. Otherwise it is an ablation."""
    select: str | None = None
    """This names the metric by which the best grid point is chosen."""
    varies_data: bool = False
    """If this is true, each seed also generates its own stream."""
    orders: int | None = None
    """Each seed is trained in this many random orders of the domains."""

    def __post_init__(self) -> None:
        flag = "--grid" if self.tunes else "--ablate"
        keys = {*self.settings, *self.grid}
        if not self.methods or not self.seeds:
            raise InputError("A sweep needs at least one method in --methods and one seed in --seeds.")
        for key, values in self.grid.items():
            if isinstance(values, str) or not values:
                raise InputError(f"{flag} {key} needs a list of values, as in train.lr=0.01,0.001.")
            if key in self.settings:
                raise InputError(f"{key} is in both {flag} and --set. Keep one.")
        if self.orders is not None and (self.orders < 1 or "stream.order" in keys):
            raise InputError("--orders must be 1 or more, and cannot be combined with stream.order.")

    @property
    def repeats(self) -> int:
        """Return the number of trials of each configuration: one for each seed and order of domains."""
        return len(set(self.seeds)) * (self.orders or 1)


@dataclass(frozen=True)
class Configuration:
    """Hold one method with one grid point, which the trials of all seeds share."""

    request: Request
    point: dict[str, Any]
    roles: SweepRoles


class Planner:
    """Expand a sweep's design into trials, and match them with those that its folder already holds."""

    def __init__(self, preset: Preset, design: Design, streams: Streams, plugins: list[Path]) -> None:
        self.preset = preset
        self.design = design
        self.streams = streams
        self.plugins = plugins
        self.folder = streams.folder
        self.settings = dict(design.settings)
        if design.varies_data:
            if streams.given is not None or "stream.seed" in {*design.settings, *design.grid}:
                raise InputError(
                    "--vary-data prepares a stream for each seed. Leave out --stream and stream.seed."
                )
            self.settings["stream.seed"] = design.seeds[0]
        self.stored = dict(_stored_trials(self.folder))
        self.takes_all = "all" in (name.strip().lower() for name in design.methods)
        self.entries = list(METHODS if self.takes_all else dict.fromkeys(map(self._entry, design.methods)))
        self._require_effects()

    def trials(self) -> list[Trial]:
        """Return the sweep's trials. With `--methods all`, unsuited methods are skipped with a warning."""
        configurations = {entry.name: list(self._configurations(entry)) for entry in self.entries}
        for method, own in list(configurations.items()):
            try:
                configurations[method] = list(map(self._checked, own))
            except Unsuited as error:
                if not self.takes_all:
                    raise
                log.warning("%s is left out: %s", method, str(error).partition("\n")[0])
                del configurations[method]
        if not configurations:
            raise InputError("No method suits this stream with these settings. The warnings above say why.")
        return self._trials([cell for own in configurations.values() for cell in own], self.design.seeds)

    def reruns(self, winners: Sequence[Trial], seeds: Sequence[int]) -> list[Trial]:
        """Return trials that train the best grid points with new seeds, and without the validation split.

        The split stays if the plateau schedule needs it.
        """
        configurations = []
        for winner in winners:
            entry = find_method(winner.info.method)
            point = winner.point
            info = winner.info
            request = self._request(entry, self.settings | point)
            if request.settings.train.validation and request.settings.train.schedule != "plateau":
                request = self._request(entry, self.settings | point | {"train.validation": 0})
            # The winner may have been started under an earlier release's values.
            own = {key: value for key, value in info.settings.items() if not key.startswith("stream.")}
            held_out = {"train.validation": request.settings.train.validation}
            request = _on_the_same_rows(replace(request, values=request.values | own | held_out))
            roles = SweepRoles(rerun_of=dict.fromkeys(winner.roles.cell_of, info.fingerprint))
            configurations.append(Configuration(request, point, roles))
        return self._trials(configurations, seeds)

    def _entry(self, name: str) -> MethodEntry:
        """Return the method of this name, or for `auto` the method that suits the stream."""
        values = self.settings | {key: values[0] for key, values in self.design.grid.items()}
        choice = MethodChoice(name, self.preset, values, with_stream=self.streams.given is None)
        if not choice.is_auto:
            return find_method(name)
        entry = choice.method_for(self.streams.of(choice.provisional_request()).manifest)
        log.info("auto takes the method %s.", entry.name)
        return entry

    def _require_effects(self) -> None:
        """Refuse any setting that has no effect on any of the sweep's methods."""
        values = self.settings | dict.fromkeys(self.design.grid)
        for entry in self.entries:
            keys = given_keys(self.preset, entry, values)
            require_applicable_settings(entry, [key for key in keys if not self._affects_any(key)])
        for key in self.design.grid:
            if key.startswith("methods.") and not self._affects_any(key):
                raise InputError(f"{key} has no effect on any of --methods. Leave it out.")

    def _affects_any(self, key: str) -> bool:
        return any(_affects(key, entry) for entry in self.entries)

    def _for_method(self, entry: MethodEntry, values: Mapping[str, Any]) -> dict[str, Any]:
        """Drop the settings that only other methods have. One that no method has is kept, to be refused
        later.
        """
        return {
            key: value for key, value in values.items() if _affects(key, entry) or not self._affects_any(key)
        }

    def _request(self, entry: MethodEntry, values: Mapping[str, Any]) -> Request:
        return Request.of(self.preset, entry, self._for_method(entry, values), self.streams.given is None)

    def _configurations(self, entry: MethodEntry) -> Iterator[Configuration]:
        """Yield the method's configuration at each grid point."""
        design = self.design
        grid = self._for_method(entry, self.design.grid)
        shared = {key: as_typed(value) for key, value in self._for_method(entry, design.settings).items()}
        name = checksum({"method": entry.name, "preset": self.preset.name, "settings": shared})[:16]
        cell = GridCell(select=design.select, repeats=design.repeats)
        roles = SweepRoles(cell_of={name: cell}) if design.tunes else SweepRoles(is_untuned=True)
        for values in product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            request = self._request(entry, given := self.settings | point)
            if design.tunes and not request.settings.train.validation:
                if "train.validation" in given:
                    raise InputError(
                        "A grid is decided on validation data, so train.validation must be above 0."
                    )
                request = self._request(entry, given | {"train.validation": GRID_VALIDATION})
            yield Configuration(request, point, roles)

    def _checked(self, configuration: Configuration) -> Configuration:
        """Return the configuration as it will be trained, or refuse it if it does not suit the data."""
        request = self._as_started(_on_the_same_rows(configuration.request))
        info = self._infos(request, self.design.seeds[0])[0]
        learner_for(with_architecture(info))
        Aim.require_fit(request.settings.train.aim, info.manifest)
        if select := self.design.select:
            measure = Measure.read(select, "--select")
            target = target_of(info.manifest)
            if measure.scope == "gain" or measure.metric not in (*target.metrics, "forgetting"):
                raise InputError(
                    f"--select {select} cannot rank runs that predict {target.kind}. "
                    f"Choose from: {', '.join(target.metrics)}, forgetting."
                )
            measure.label(target)
        return replace(configuration, request=request)

    def _infos(self, request: Request, seed: int) -> list[RunInfo]:
        """Return the description of this seed's run for each order of the domains."""
        design = self.design
        request = request.with_data_seed(seed) if design.varies_data else request
        info = request.info(seed, stream := self.streams.of(request), design.varies_data)
        if not design.orders:
            return [info]
        return [
            info.changed(
                stream_digest=each.digest,
                manifest=each.manifest,
                settings=info.settings | {"stream.order": [domain.name for domain in each.manifest.to_learn]},
                data_family=checksum({"orders of": info.data}),
            )
            for each in in_random_orders(stream, design.orders)
        ]

    def _trials(self, configurations: Sequence[Configuration], seeds: Sequence[int]) -> list[Trial]:
        """Return the trials seed by seed, so that an interrupted sweep has covered all methods equally."""
        stored_paths = {_identity(info): path for path, info in self.stored.items()}
        trials: dict[Path, Trial] = {}
        for seed in seeds:
            for number in range(self.design.orders or 1):
                for cell in configurations:
                    info = self._infos(cell.request, seed)[number]
                    name = f"{info.method}-{info.fingerprint[:8]}-s{seed}"
                    name += f"-o{number + 1}" if self.design.orders else ""
                    path = stored_paths.get(_identity(info), self.folder / name)
                    trials.setdefault(path, Trial(info, path, cell.point, cell.roles, self.plugins))
        return list(trials.values())

    def _as_started(self, request: Request) -> Request:
        """Return the request with the settings of its stored trials, if any, so that new seeds share them.

        If several stored trials match, one with the same flags is preferred, and then the most similar one.
        """
        matches = []
        for path, info in {info.fingerprint: (path, info) for path, info in self.stored.items()}.values():
            now = request.with_data_seed(info.seed) if self.design.varies_data else request
            stored = _in_order_of(request, info) if self.design.orders else info
            if self._is_trial_of(now, stored):
                rank = (stored.given != now.given, len(now.differences(stored)))
                matches.append((rank, path, now, now.continuing(stored)))
        if not matches:
            return request
        _, path, now, kept = min(matches, key=lambda match: match[:2])
        now.tell_kept(kept, path)
        return kept

    def _is_trial_of(self, request: Request, stored: RunInfo) -> bool:
        """Tell whether the request continues the `stored` trial, with the same data and plugin code."""
        if set(stored.plugins) != plugin_hashes(request.method, request.settings):
            return False
        is_pooled = bool(self.design.varies_data or self.design.orders)
        if bool(stored.data_family) != is_pooled or not request.continues(stored):
            return False
        # A grid sets train.validation for the user, and a trial of release 0.2.0 did not record that.
        if not stored.given and "train.validation" in request.differences(stored):
            return False
        return self._infos(request.continuing(stored), stored.seed)[0].fingerprint == stored.fingerprint


def _in_order_of(request: Request, stored: RunInfo) -> RunInfo:
    """Return the `stored` trial as it was before --orders rearranged its stream."""
    unordered = {key: value for key, value in stored.settings.items() if key != "stream.order"}
    order = {key: value for key, value in request.values.items() if key == "stream.order"}
    return stored.changed(settings=unordered | order, stream_path=Path())


def _affects(key: str, entry: MethodEntry) -> bool:
    """Tell whether the setting with this dotted key has any effect on the method."""
    section, _, name = key.partition(".")
    if section == "methods":
        return find_method(name.partition(".")[0]) in (entry, parent_of(entry.code))
    if section == "method":
        return name in entry.settings.model_fields
    try:
        require_applicable_settings(entry, [key])
    except Unsuited:
        return False
    return True


def _on_the_same_rows(request: Request) -> Request:
    """Return the request with defaults under which all methods train on and are scored on the same rows."""
    fair: dict[str, Any] = {}
    if not request.settings.train.validation:  # Otherwise the validation rows calibrate too.
        fair["train.calibration"] = 0.0
    if issubclass(find_method(request.method).load(), SummarisingLearner):
        fair["train.learn_held_out"] = False
    if request.settings.train.scoring == "recent":  # Comparing forgetting needs all domains' scores.
        fair["train.scoring"] = "all"
    return replace(
        request,
        values=request.values | {key: value for key, value in fair.items() if key not in request.given.keys},
    )


def _stored_trials(folder: Path) -> Iterator[tuple[Path, RunInfo]]:
    """Yield the path and the description of each readable trial in a sweep's folder.

    A run that `train` wrote there is no trial, because its defaults differ from those of a sweep.
    """
    paths = [path for path in folder.glob("*") if TRIAL_FOLDER.fullmatch(path.name)]
    for path in sorted(paths, reverse=True):
        with suppress(InputError):  # Damage is reported when that trial runs.
            yield path, Run(path).info


def _identity(info: RunInfo) -> tuple[str, int, str]:
    """Return the key by which a stored trial is found again, even if a release names its folder otherwise."""
    return info.fingerprint, info.seed, info.stream_digest
