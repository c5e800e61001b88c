"""From run folders to rows of mean ± sd. Only runs that differ in nothing but their seed share a row."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from cltool.config.registry import METHODS
from cltool.data.manifest import Manifest
from cltool.errors import InputError
from cltool.evaluation.results import Results
from cltool.learners.base import FIXED
from cltool.runs.records import Record, RunInfo
from cltool.runs.results import Summary
from cltool.runs.run import Run
from cltool.runs.sealed_json import checksum

log = logging.getLogger(__name__)

FIGURES = ("acc", "forgetting", "bwt", "fwt", "validation_acc", "train_seconds", "state_bytes")
OF_NUMBERS = ("mae", "rmse", "r2", "validation_mae")
"""Further figures, if any run has a numeric target."""

Span = tuple[int, int]
"""A first and a last domain, from 1."""


@dataclass(frozen=True)
class FinishedRun:
    info: RunInfo
    records: list[Record]
    results: Results
    manifest: Manifest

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
        """Equal for runs that differ in nothing but their seed."""
        adopted = self.info.architecture.weights_sha256 if self.info.architecture else None
        return self.info.fingerprint, self.digest, self.records[0].parts.get(FIXED) or None, adopted

    def running_score(self) -> dict[int, float]:
        """ACC or MAE over the domains learned so far, by their number."""
        running = {record.learned: record.score for record in self.records} | {
            self.results.learned: self.results.score
        }
        return {learned: score for learned, score in running.items() if score is not None}

    def figure(self, name: str) -> float | None:
        """One of the results, or for acc_1_5 the running ACC's mean after the domains 1 to 5."""
        if not name.startswith("acc_"):
            return getattr(self.results, name)
        first, last = map(int, name.split("_")[1:])
        running, span = {} if self.results.target else self.running_score(), range(first, last + 1)
        return (
            fmean(running[number] for number in span) if all(number in running for number in span) else None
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
    return FinishedRun(run.info, run.records, Summary(run).results, run.manifest)


def tabulate(runs: Sequence[FinishedRun], spans: Sequence[Span] = ()) -> list[Row]:
    by_seed: dict[object, dict[int, FinishedRun]] = {}
    for run in sorted(runs, key=_order):
        if (kept := by_seed.setdefault(run.kind, {}).setdefault(run.info.seed, run)) is not run:
            log.warning("%s repeats %s, seed and all, and is left out.", run.results.run, kept.results.run)
    groups = [[group[seed] for seed in sorted(group)] for group in by_seed.values()]
    return [_row(group, [other[0].info for other in groups], spans) for group in groups]


def _run_folders(path: Path) -> Iterator[Path]:
    if Run(path).exists():
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and not child.is_symlink():
                yield from _run_folders(child)


def _order(run: FinishedRun) -> tuple[str, str, int, str]:
    info, names = run.info, [entry.name for entry in METHODS]
    rank = names.index(info.method) if info.method in names else len(names)
    return info.preset, run.digest, rank, info.method


def _row(group: list[FinishedRun], everyone: list[RunInfo], spans: Sequence[Span]) -> Row:
    info = group[0].info
    own = {k: v for k, v in info.settings.items() if not (info.data_family and k == "stream.seed")}
    kin = [other.settings for other in everyone if (other.method, other.preset) == (info.method, info.preset)]
    names = (*OF_NUMBERS * any(other.manifest.target for other in everyone), *FIGURES)
    names += tuple(f"acc_{first}_{last}" for first, last in spans)
    figures = {name: _spread([run.figure(name) for run in group]) for name in names}
    return Row(
        preset=info.preset,
        digest=group[0].digest,
        method=info.method,
        settings={k: v for k, v in own.items() if any(other.get(k, v) != v for other in kin)},
        n=len(group),
        seeds=[run.info.seed for run in group],
        runs=[run.results.run for run in group],
        figures=figures,
    )


def _spread(values: Sequence[float | None]) -> Spread | None:
    defined = [value for value in values if value is not None]
    return Spread(fmean(defined), stdev(defined) if len(defined) > 1 else None) if defined else None
