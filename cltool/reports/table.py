"""From run folders to rows of mean ± sd. The runs of a row differ only in their seed or order."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from cltool.config.registry import METHODS
from cltool.data.manifest import Manifest
from cltool.errors import InputError
from cltool.evaluation.current import CurrentScores
from cltool.evaluation.gates import Measure, Undefined
from cltool.evaluation.metrics import Transfer, signed
from cltool.evaluation.results import Results
from cltool.learners.base import FIXED
from cltool.reports.columns import OF_DOMAIN, OF_RESULTS, SPAN, VALIDATION, usual_figures
from cltool.runs.records import Record, RunInfo
from cltool.runs.results import Summary
from cltool.runs.roles import Roles
from cltool.runs.run import Run
from cltool.runs.sealed_json import checksum

log = logging.getLogger(__name__)

Span = tuple[int, int]
"""A first and a last domain, from 1."""


@dataclass(frozen=True)
class FinishedRun:
    info: RunInfo
    results: Results
    summary: Summary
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
        running = {record.learned: record.score for record in self.records}
        running[self.results.learned] = self.results.score
        return {learned: score for learned, score in running.items() if score is not None}

    def figure(self, key: str) -> float | None:
        """By its key as `columns.read_columns` gives it."""
        if key in OF_RESULTS:
            return getattr(self.results, key)
        if key == "fwt_scratch":
            return self.roles.fwt_scratch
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
        scores = dict(zip(names, summary.snapshot.validation_scores, strict=False))
        return replace(
            self.current,
            scores={name: found for name, found in scores.items() if found},
            before=None,
            forgetting={names[number]: fall for number, fall in falls.items()},
        )


@dataclass(frozen=True)
class Spread:
    mean: float
    sd: float | None
    """The sample standard deviation, which one run does not have."""


@dataclass(frozen=True)
class Row:
    preset: str
    digest: str
    method: str
    settings: dict[str, Any]
    """Those that tell this row from the same method's other rows."""
    n: int
    seeds: list[int]
    runs: list[str]
    figures: dict[str, Spread | None]
    generated_data: bool
    estimated: bool
    """Whether any of its scores comes from stand-ins."""


def find_runs(paths: Sequence[Path]) -> list[FinishedRun]:
    """The finished runs at and below `paths`."""
    folders: dict[Path, Path] = {}
    for path in paths:
        if not (found := list(_run_folders(path))):
            raise InputError(f"There is no run at or below {path}.")
        folders |= {folder.resolve(): folder for folder in found}
    runs = []
    for folder in folders.values():
        if Run(folder).is_finished():
            runs.append(read_run(folder))
        else:
            log.warning("%s is unfinished, and is left out.", folder)
    if not runs:
        raise InputError("None of the runs is finished. Repeat their train or sweep command.")
    return runs


def read_run(folder: Path) -> FinishedRun:
    (run := Run.existing(folder)).verify()
    summary = Summary(run)
    return FinishedRun(run.info, summary.results, summary, Roles.of(run))


def group_runs(runs: Sequence[FinishedRun]) -> list[list[FinishedRun]]:
    """The runs of each row."""
    groups: dict[object, dict[Any, FinishedRun]] = {}
    for run in sorted(runs, key=_order):
        if (kept := groups.setdefault(run.kind, {}).setdefault(run.repeat, run)) is not run:
            log.warning("%s repeats %s, seed and all, and is left out.", run.results.run, kept.results.run)
    return [[group[repeat] for repeat in sorted(group)] for group in groups.values()]


def tabulate(runs: Sequence[FinishedRun], columns: Sequence[str] = ()) -> list[Row]:
    """With the usual figures, and after them those of `columns`."""
    groups, keys = group_runs(runs), list(dict.fromkeys([*usual_figures(runs), *columns]))
    return [_row(group, [other[0] for other in groups], keys) for group in groups]


def _run_folders(path: Path) -> Iterator[Path]:
    if Run(path).exists():
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and not child.is_symlink():
                yield from _run_folders(child)


def _order(run: FinishedRun) -> tuple[str, str, int, str]:
    info, names = run.info, METHODS.names
    rank = names.index(info.method) if info.method in names else len(names)
    return info.preset, run.digest, rank, info.method


def _row(group: list[FinishedRun], everyone: list[FinishedRun], keys: Sequence[str]) -> Row:
    first, info = group[0], group[0].info
    kin = [
        run.settings for run in everyone if (run.info.method, run.info.preset) == (info.method, info.preset)
    ]
    return Row(
        preset=info.preset,
        digest=first.digest,
        method=info.method,
        settings=differing(first.settings, kin),
        n=len(group),
        seeds=[run.info.seed for run in group],
        runs=[run.results.run for run in group],
        figures={key: _spread([run.figure(key) for run in group]) for key in keys},
        generated_data=any(run.info.generated_data for run in group),
        estimated=any(run.results.estimated for run in group),
    )


def differing(settings: dict[str, Any], others: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {
        key: value
        for key, value in settings.items()
        if any(other.get(key, value) != value for other in others)
    }


def _spread(values: Sequence[float | None]) -> Spread | None:
    """A figure that some run lacks has none, since the others' mean would not be over n runs."""
    defined = [value for value in values if value is not None]
    if len(defined) < len(values):
        return None
    return Spread(fmean(defined), stdev(defined) if len(defined) > 1 else None)
