"""A finished run, and the figures that a table can show of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from cltool.arrays import FIXED
from cltool.data.manifest import Manifest
from cltool.errors import InputError
from cltool.evaluation.current import CurrentScores
from cltool.evaluation.gates import Measure, Undefined
from cltool.evaluation.metrics import Transfer, signed
from cltool.evaluation.results import Results
from cltool.reports.columns import OF_DOMAIN, OF_RESULTS, SPAN, VALIDATION
from cltool.runs.history import mean_score
from cltool.runs.results import RunScores
from cltool.runs.stored_summary import read_scores
from cltool.storage.records import Record, RunInfo
from cltool.storage.roles import Roles
from cltool.storage.run import Run
from cltool.storage.sealed_json import checksum


@dataclass(frozen=True)
class FinishedRun:
    run: Run
    info: RunInfo
    results: Results
    summary: RunScores
    roles: Roles

    @property
    def records(self) -> Sequence[Record]:
        return self.summary.records

    @property
    def manifest(self) -> Manifest:
        return self.summary.manifest

    @property
    def digest(self) -> str:
        """Of the data: the stream's or its family's, unless it was updated or a domain was forgotten."""
        digest, forgotten = self.info.data, self.results.forgotten
        if self.records[-1].is_update or not digest:
            digest = checksum(
                {"stream": digest, "domains": [domain.content for domain in self.manifest.domains]}
            )
        return checksum({"stream": digest, "forgotten": forgotten}) if forgotten else digest

    @property
    def kind(self) -> tuple[str | None, ...]:
        """Equal for the runs of one row."""
        adopted = self.info.architecture.weights_sha256 if self.info.architecture else None
        return self.info.fingerprint, self.digest, self.records[0].parts.get(FIXED) or None, adopted

    @property
    def repeat(self) -> tuple[int, tuple[str, ...]]:
        """What tells it from the others in its row: its seed, and any order that a sweep gave it."""
        order = self.info.settings.get("stream.order", ()) if self.info.data_family else ()
        return self.info.seed, tuple(order)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Those that its row shares, and the hash of any plugin's code."""
        info, drawn = self.info, ("stream.seed", "stream.order") if self.info.data_family else ()
        shared = {key: value for key, value in info.settings.items() if key not in drawn}
        return shared | {"plugin": "+".join(digest[:8] for digest in info.plugins) or None}

    @cached_property
    def current(self) -> CurrentScores:
        return self.summary.current

    @property
    def rare_class(self) -> str | None:
        return rare.name if (rare := self.current.rare_class) else None

    def running_score(self) -> dict[int, float]:
        """ACC or MAE over the domains learned so far, by their number."""
        running = {record.learned: mean_score(record) for record in self.records}
        running[self.results.learned] = self.results.score
        return {learned: score for learned, score in running.items() if score is not None}

    def figure(self, key: str) -> float | None:
        """By its key as `columns.read_columns` gives it."""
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
        measure = Measure.read(key.removeprefix(VALIDATION), "--columns")
        if measure.class_name and not self.has_class(measure):
            return None
        try:
            return float(
                measure.of(self._on_validation() if key.startswith(VALIDATION) else self.current).value
            )
        except Undefined:
            return None

    def has_class(self, measure: Measure) -> bool:
        try:
            return measure.label(self.summary.target) is not None
        except InputError:
            return False

    def _on_validation(self) -> CurrentScores:
        summary, names = self.summary, self.manifest.names
        rows = [[*record.validation, *[None] * len(names)] for record in self.records[1:]]
        falls = Transfer(signed(summary.target.sign, rows)).forgetting_by_domain
        scores = dict(zip(names, map(read_scores, summary.snapshot.validation_scores), strict=False))
        return replace(
            self.current,
            scores={name: found for name, found in scores.items() if found},
            before=None,
            forgetting={names[number]: fall for number, fall in falls.items()},
        )
