"""A finished run, and the values that a table can show of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from cltool.analysis.analyses import NEEDS_CLASSIFIER
from cltool.arrays import FIXED
from cltool.config.presets import load_preset, preset_names, stream_values
from cltool.config.registry import METHODS
from cltool.data.manifest import Manifest
from cltool.errors import InputError
from cltool.evaluation.current import CurrentScores
from cltool.evaluation.gates import Measure, Undefined
from cltool.evaluation.metrics import Transfer, mean_of_known, signed
from cltool.evaluation.results import MeanScores, Results
from cltool.evaluation.uncertainty import Estimate
from cltool.learners.registry import is_network
from cltool.reports.columns import OF_DOMAIN, OF_RESULTS, SPAN, VALIDATION
from cltool.runs.eval_data import EvalData, open_eval_data
from cltool.runs.history import mean_score
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.results import RunScores
from cltool.runs.stored_summary import read_scores
from cltool.storage.records import Record, RunInfo
from cltool.storage.roles import SweepRoles
from cltool.storage.run import Run
from cltool.storage.sealed_json import checksum

SHORT_DIGEST = 8
"""Tables show this many characters of a hash."""


@dataclass(frozen=True)
class FinishedRun:
    """A run that has learned its whole stream, with its stored results and its roles in any sweep."""

    run: Run
    info: RunInfo
    results: Results
    summary: RunScores
    roles: SweepRoles

    @property
    def records(self) -> Sequence[Record]:
        return self.summary.records

    @property
    def manifest(self) -> Manifest:
        return self.summary.manifest

    @property
    def digest(self) -> str:
        """Return a hash that is equal for runs on the same data, including any updates and forgotten domains.

        Streams that a sweep has drawn with different seeds or orders count as the same data.
        """
        digest = self.info.data
        if self.records[-1].is_update or not digest:
            contents = [domain.content for domain in self.manifest.domains]
            digest = checksum({"stream": digest, "domains": contents})
        forgotten = self.results.forgotten
        return checksum({"stream": digest, "forgotten": forgotten}) if forgotten else digest

    @property
    def row_key(self) -> tuple[str | None, ...]:
        """Return a key that is equal for runs with the same method, settings, data and pretrained weights."""
        adopted = self.info.architecture.weights_sha256 if self.info.architecture else None
        pretrained = self.records[0].parts.get(FIXED) or None
        set_by_updates = checksum(self.summary.snapshot.settings)
        return self.info.fingerprint, set_by_updates, self.digest, pretrained, adopted

    @property
    def repeat(self) -> tuple[int, tuple[str, ...]]:
        """Return the seed and any sweep's order of domains, which identify the run within its row."""
        order = self.info.settings.get("stream.order", ()) if self.info.data_family else ()
        return self.info.seed, tuple(order)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Return the settings that all runs of this run's row share, and under "plugin" any plugin's hash."""
        varied = ("stream.seed", "stream.order") if self.info.data_family else ()
        current = self.info.settings | self.summary.snapshot.settings
        shared = {key: value for key, value in current.items() if key not in varied}
        return shared | {"plugin": "+".join(digest[:SHORT_DIGEST] for digest in self.info.plugins) or None}

    @cached_property
    def current(self) -> CurrentScores:
        return self.summary.current

    @property
    def rare_class(self) -> str | None:
        return rare.name if (rare := self.current.rare_class) else None

    @property
    def stream_kind(self) -> str | None:
        """Return the kind of the run's stream, such as rmnist, or None if the run does not record it.

        A run on a prepared benchmark records only how that stream differs from its preset's.
        """
        info = self.info
        if "stream.kind" in info.settings:
            return str(info.settings["stream.kind"])
        if self.manifest.origin or info.stream_departures is None:
            return None
        if "stream.kind" in info.stream_departures:
            return info.stream_departures["stream.kind"].get("stream")
        if not info.given or info.given.extends not in preset_names() or "stream.kind" in info.given.keys:
            return None
        kind = stream_values(load_preset(info.given.extends)).get("kind")
        return None if kind in ("table", "images") else kind

    @property
    def stream_departures(self) -> list[str]:
        """List the settings in which a benchmark's stream differs from that of the run's preset.

        The list is empty for generated data, and omits the seeds and orders that a sweep varies, because
        tables have other notes for those.
        """
        if self.manifest.origin or self.info.generated_data or not self.stream_kind:
            return []
        varied = ("stream.seed", "stream.angles", "stream.order") if self.info.data_family else ()
        return [key for key in self.info.stream_departures or () if key not in varied]

    @property
    def is_network(self) -> bool:
        """Tell whether the run's method trains a network.

        A method whose plugin is not loaded is assumed to.
        """
        entry = METHODS.get(self.info.method)
        return not entry or is_network(entry)

    @property
    def has_learners(self) -> bool:
        """Tell whether the model is CoSCL's ensemble of several narrow networks."""
        return bool(self.info.settings.get("model.learners", 1) > 1)

    @property
    def next_domains(self) -> set[int]:
        """Return the indices of the domains that were scored just before they were learned."""
        matrix = self.results.matrix
        return {number for number in range(1, len(matrix)) if matrix[number - 1][number] is not None}

    def with_next_on(self, numbers: set[int]) -> "FinishedRun":
        """Return this run with its next-period scores averaged over only these of its `next_domains`."""
        results = self.results
        scores_before = self.summary.scores_before
        before = {
            results.domains[number]: scores for number, scores in scores_before.items() if number in numbers
        }
        score = mean_of_known(results.matrix[number - 1][number] for number in numbers)
        period = MeanScores.of(before, self.summary.target) if results.next_period else None
        return replace(self, results=replace(results, next=score, next_period=period))

    def running_score(self) -> dict[int, float]:
        """Map each number of learned domains to the mean accuracy or MAE on the domains learned by then."""
        running = {record.learned: mean_score(record) for record in self.records}
        running[self.results.learned] = self.results.score
        return {learned: score for learned, score in running.items() if score is not None}

    def value(self, key: str) -> float | None:
        """Return the run's value in the table column with this key, or None if the run has none."""
        if key in OF_RESULTS:
            return getattr(self.results, key)
        if key == "fwt_scratch":
            return self.roles.fwt_scratch
        if key in ("next_auc", "next_baseline"):
            return getattr(self.results.next_period, key.removeprefix("next_"), None)
        if key.startswith(OF_DOMAIN):
            scores = dict(zip(self.results.domains, self.results.matrix[-1], strict=True))
            return scores.get(key.removeprefix(OF_DOMAIN))
        if span := SPAN.fullmatch(key):
            running = {} if self.results.target else self.running_score()
            numbers = range(int(span[1]), int(span[2]) + 1)
            return fmean(running[n] for n in numbers) if all(n in running for n in numbers) else None
        estimate = self.estimate(key)
        return float(estimate.value) if estimate else None

    def estimate(self, key: str) -> Estimate | None:
        """Return a metric such as `worst.recall:yes` with its 95% interval, or None if it is undefined."""
        measure = Measure.read(key.removeprefix(VALIDATION), "--columns")
        if measure.class_name and not self.has_class(measure):
            return None
        try:
            return measure.of(self._on_validation() if key.startswith(VALIDATION) else self.current)
        except Undefined:
            return None

    def has_class(self, measure: Measure) -> bool:
        """Tell whether the run knows the class that a recall or a precision refers to."""
        try:
            return measure.label(self.summary.target) is not None
        except InputError:
            return False

    def require_stream(self) -> None:
        """Refuse to go on if the stream file that the run was trained on no longer exists."""
        if not self.info.stream_path.is_file():
            raise InputError(
                f"The stream file that the run was trained on is not at {self.info.stream_path}. "
                "Put it back there, or train on a stream that you have written with `prepare`."
            )

    @contextmanager
    def open_data(self) -> Iterator[EvalData]:
        """Load the run's model and open its samples. A run on a user's own data does not need its stream."""
        if self.info.stream_digest and not self.manifest.origin:
            self.require_stream()
        with open_eval_data(LoadedRun.open(self.results.run)) as data:
            yield data

    @contextmanager
    def open_classifier(self) -> Iterator[EvalData]:
        """Open the run's model and samples, and refuse it unless it is a network that predicts classes."""
        from cltool.analysis.networks import network_learner  # which imports torch

        if self.results.target:
            raise InputError(NEEDS_CLASSIFIER)
        with self.open_data() as data, network_learner(data.loaded).running():
            data.loaded.model_with_threshold()  # which refuses a network that learned without labels
            yield data

    def _on_validation(self) -> CurrentScores:
        summary = self.summary
        names = self.manifest.names
        rows = [[*record.validation, *[None] * len(names)] for record in self.records[1:]]
        forgetting = Transfer(signed(summary.target.sign, rows)).forgetting_by_domain
        scores = dict(zip(names, map(read_scores, summary.snapshot.validation_scores), strict=False))
        return replace(
            self.current,
            scores={name: found for name, found in scores.items() if found},
            before=None,
            forgetting={names[number]: lost for number, lost in forgetting.items()},
        )


Seeds = Sequence[FinishedRun]
"""The runs of one row of a table, which differ only in their seed or their order of domains."""
