"""A run that is open for use: its learner, with the state of one version."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from numpy.typing import NDArray

from cltool.config.registry import find_method
from cltool.data.alignment import aligned
from cltool.data.manifest import Inputs, Manifest
from cltool.data.own.known_rows import KnownRows, RowFilter
from cltool.errors import InputError, StateMismatch
from cltool.evaluation.intervals import Intervals
from cltool.evaluation.targets import target_of
from cltool.learners.base import FIXED, MODEL, TRAINING, Arrays, Learner, Setup
from cltool.learners.registry import abilities_of, new_learner
from cltool.learners.stand_ins import StandIns
from cltool.model import Model
from cltool.named_numbers import NamedNumbers
from cltool.runs.records import RunInfo, Snapshot
from cltool.runs.run import Run
from cltool.runs.version import INTERVALS, ROWS, STAND_INS, Version, domain_part

log = logging.getLogger(__name__)

REBUILDABLE_DEPTH, KEPT_TEST_SAMPLES = 3, 1000


def with_architecture(info: RunInfo) -> RunInfo:
    """Look that of an encoder on the hub up, unless it is known."""
    model = info.read_settings().model
    if info.architecture or not model.hub_name:
        return info
    found = resolve_name("cltool.neural.learner:hub_architecture")(model, info.manifest.inputs)
    return info.model_copy(update={"architecture": found})


def learner_for(info: RunInfo, device: str = "cpu", stored_bytes: int | None = None) -> Learner:
    """Untrained. It is refused if the settings do not suit the method or the data."""
    return new_learner(
        Setup(
            info.method,
            info.read_settings(),
            info.manifest,
            info.seed,
            device,
            info.architecture,
            stored_bytes,
        )
    )


class LoadedRun:
    def __init__(self, run: Run, learner: Learner, changes: Mapping[str, Any] | None = None) -> None:
        self.run, self.learner, self.changes = run, learner, dict(changes or {})
        self.settings, self.abilities = (
            learner.setup.settings,
            abilities_of(find_method(learner.setup.method)),
        )
        self._stand_ins: dict[str, StandIns] = {}

    @classmethod
    def open(
        cls,
        place: str | Path | Run,
        device: str = "cpu",
        to_learn: bool = False,
        changes: Mapping[str, Any] | None = None,
    ) -> "LoadedRun":
        """At its current version. `to_learn` also reads its training state and the other versions."""
        run = place if isinstance(place, Run) else Run(place)
        changes = run.head.snapshot.settings | dict(changes or {})
        info = run.info.model_copy(update={"settings": run.info.settings | changes})
        self = cls(run, learner_for(info, device, run.versions[0].size), changes)
        self.resume(to_learn)
        return self

    def resume(self, to_learn: bool = True) -> None:
        first, last = self.run.versions[0], self.run.versions[-1]
        if to_learn and last.record.parts.keys() - {FIXED}:
            last.require_whole()
        self.load(last, to_learn)
        with _naming(first, FIXED):
            self.learner.load_fixed(first[FIXED] if FIXED in first.record.parts else {})

    def load(self, version: Version, to_learn: bool = False) -> None:
        if MODEL in version.record.parts:
            parts = {name: version[name] for name in ([MODEL, TRAINING] if to_learn else [MODEL])}
            with _naming(version, MODEL):
                self.learner.load(parts, version.record.learned)

    @contextmanager
    def at(self, version: Version, to_learn: bool = False) -> Iterator[None]:
        """Load an earlier version, and afterwards the current one again."""
        self.load(version, to_learn)
        try:
            yield
        finally:
            self.load(self.run.head, to_learn and self.run.head.is_whole)

    @property
    def info(self) -> RunInfo:
        return self.run.info

    @property
    def manifest(self) -> Manifest:
        return self.run.manifest

    @property
    def learned(self) -> int:
        return self.run.versions[-1].record.learned

    @property
    def inputs(self) -> Inputs:
        return self.encoded_form(self.manifest.inputs)

    def encoded_form(self, inputs: Inputs) -> Inputs:
        return self.learner.featurizer.outputs_for(inputs) if self.learner.featurizer else inputs

    @property
    def has_stand_ins(self) -> bool:
        """Whether its rows can have any. Pixels and tokens cannot."""
        return self.inputs.kind in ("table", "features", "numbers") and len(self.inputs.shape) == 1

    @property
    def kept_test_samples(self) -> int:
        given = self.settings.train.keep_test
        return given if given is not None else 0 if self.has_stand_ins else KEPT_TEST_SAMPLES

    @property
    def rollback_depth(self) -> int | None:
        given = self.settings.train.rollback_depth
        return REBUILDABLE_DEPTH if given is None and self.abilities.rebuilds else given

    @property
    def model(self) -> Model:
        """The current one, for those who want answers."""
        model = self.model_of(self.run.versions[-1])
        if not model:
            raise InputError(f"{self.run.path} has no domain left to predict from. Give it one with update.")
        return model

    def deciding(self, threshold: NamedNumbers = ()) -> Model:
        """The current model, with a user's --threshold."""
        model = self.model
        if not model.predictor.has_classifier:
            raise InputError(
                "This run learned without labels, so it has features but no classifier. "
                "`eval RUN` scores them by the nearest training samples of its stream."
            )
        return replace(model, target=model.target.with_thresholds(threshold))

    def typical_rows(self) -> NDArray[Any] | None:
        """Stand-ins of the newest domain that has any."""
        stand_ins = next(filter(None, map(self.stand_ins, reversed(range(self.learned)))), None)
        return aligned(stand_ins.x[:1000], stand_ins.inputs, self.inputs) if stand_ins else None

    def model_of(self, version: Version) -> Model | None:
        """`version` must be the one that is loaded."""
        model = self.model_under(version.snapshot) if MODEL in version.record.parts else None
        if model and INTERVALS in version:
            with _naming(version, INTERVALS):
                return replace(model, intervals=Intervals.from_arrays(version[INTERVALS]))
        return model

    def model_under(self, snapshot: Snapshot) -> Model | None:
        """What the learner has now."""
        manifest, predictor = snapshot.manifest or self.info.manifest, self.learner.predictor()
        target = target_of(manifest, snapshot.thresholds, snapshot.signs or (-1, 1))
        return Model(manifest, predictor, self.learner.featurizer, target) if predictor else None

    def new_model(self, snapshot: Snapshot) -> Model:
        model = self.model_under(snapshot)
        assert model, "a learner has a model once it has learned"
        return model

    def version_with(self, number: int) -> Version:
        """The one that learned this domain. A method that pools its domains has one for all."""
        return self.run.versions[min(number + 1, len(self.run.versions) - 1)]

    def kept(self, kind: str, number: int) -> Arrays | None:
        version, name = self.version_with(number), domain_part(kind, number)
        return version[name] if name in version.record.parts else None

    def stand_ins(self, number: int) -> StandIns | None:
        version, name = self.version_with(number), domain_part(STAND_INS, number)
        if (digest := version.record.parts.get(name)) and digest not in self._stand_ins:
            with _naming(version, name):
                self._stand_ins[digest] = StandIns.from_arrays(version[name])
        return self._stand_ins.get(digest or "")

    def disclosure(self) -> str | None:
        """In words, if the run holds real samples or can give them away."""
        keep = self.kept_test_samples
        test = keep and f"The run keeps up to {keep:,} real test samples of each domain (train.keep_test)."
        return " ".join(filter(None, [self.learner.disclosure(), test or None])) or None

    def known_rows(self) -> KnownRows:
        kept = (self.kept(ROWS, number) for number in range(self.learned))
        return KnownRows([RowFilter.from_arrays(arrays) for arrays in kept if arrays])

    def warn_if_unfinished(self) -> None:
        if not self.run.is_finished():
            log.warning(
                "%s is unfinished: it has learned only its first %d domain(s).", self.run.path, self.learned
            )


@contextmanager
def _naming(version: Version, part: str) -> Iterator[None]:
    try:
        yield
    except (StateMismatch, KeyError, ValueError) as error:
        raise InputError(
            f"{version.path / part}.safetensors does not fit this run's method and model. {error}"
        ) from error
