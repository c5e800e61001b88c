"""A paper's table: a line for each method, and columns for each benchmark."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isnan
from statistics import fmean

from cltool.config.registry import METHODS
from cltool.errors import InputError, unknown
from cltool.reports.cells import Cells, heading_of, number_of
from cltool.reports.table import FinishedRun, Row
from cltool.reports.text import Line, unrounded
from cltool.reports.titles import METHOD_TITLES, STREAM_TITLES
from cltool.text import as_typed, printable

LOWER_IS_BETTER = ("forgetting", "mae", "rmse", "validation_mae", "train_seconds", "state_bytes")
FEWEST_SEEDS = 3


@dataclass(frozen=True)
class Comparison:
    """A two-sided t-test on the differences between runs of the same seed."""

    benchmark: str
    method: str
    against: str
    figure: str
    pairs: int
    difference: float | None
    p: float | None
    """None for too few pairs."""


@dataclass(frozen=True)
class Benchmark:
    title: str
    rows: dict[str, Row]
    """By their names in the table."""
    figures: Sequence[str]


class PaperTable:
    def __init__(
        self, rows: Sequence[Row], runs: Sequence[FinishedRun], figures: Sequence[str], against: str | None
    ) -> None:
        self.runs = {run.results.run: run for run in runs}
        self.benchmarks = list(self._benchmarks(rows, figures))
        named = {name: row for each in self.benchmarks for name, row in each.rows.items()}
        self.names = sorted(named, key=lambda name: _place(named[name].method))
        self.against = None if against is None else _reference(against, named)
        self.comparisons = {
            (each.title, name): self._compare(each, name, self.against)
            for each in self.benchmarks
            for name in each.rows
            if self.against in each.rows and self.against and name != self.against
        }

    def cells(self) -> Cells:
        table = Cells(["Method"], [], [[printable(name)] for name in self.names], [[] for _ in self.names])
        for each in self.benchmarks:
            rows, start = [each.rows.get(name) for name in self.names], len(table.number_headings)
            columns = {}
            for column, figure in enumerate(each.figures, start):
                columns[heading_of(figure)[0]] = [
                    number_of(figure, row.figures[figure]) if row else "" for row in rows
                ]
                table.ranks.update({(line, column): rank for line, rank in _ranks(rows, figure).items()})
            if len({row.n for other in self.benchmarks for row in other.rows.values()}) > 1:
                columns["n"] = [str(row.n) if row else "" for row in rows]
            if self.against in each.rows:
                columns["p"] = [_p_value(self.comparisons.get((each.title, name))) for name in self.names]
            table.groups.append((printable(each.title), len(columns)))
            table.number_headings.extend(columns)
            for line, numbers in zip(table.numbers, zip(*columns.values(), strict=True), strict=True):
                line.extend(numbers)
        table.notes.extend(map(printable, self._notes()))
        return table

    def lines(self) -> Iterator[Line]:
        for name in self.names:
            line: dict[str, str | float | None] = {"method": name}
            for each in self.benchmarks:
                row = each.rows.get(name)
                values = {"n": row.n if row else None}
                spreads = unrounded({figure: row.figures[figure] if row else None for figure in each.figures})
                test = (
                    {"p": getattr(self.comparisons.get((each.title, name)), "p", None)}
                    if self.against
                    else {}
                )
                line |= {f"{each.title} {key}": value for key, value in {**values, **spreads, **test}.items()}
            yield line

    def _benchmarks(self, rows: Sequence[Row], figures: Sequence[str]) -> Iterator[Benchmark]:
        by_data: dict[str, list[Row]] = {}
        for row in rows:
            by_data.setdefault(row.digest, []).append(row)
        firsts = [self.runs[same[0].runs[0]] for same in by_data.values()]
        titles = _told_apart(
            [
                (
                    STREAM_TITLES.get(run.info.settings.get("stream.kind", ""), run.info.preset),
                    run.info.preset,
                    run.digest[:8],
                )
                for run in firsts
            ]
        )
        for title, run, same in zip(titles, firsts, by_data.values(), strict=True):
            names = _told_apart([(self._name(row, same), row.preset, row.runs[0]) for row in same])
            usual = ["mae" if run.results.target else "acc", "forgetting"]
            yield Benchmark(title, dict(zip(names, same, strict=True)), figures or usual)

    def _name(self, row: Row, others: Sequence[Row]) -> str:
        """With the settings that tell it from its method's other rows on this benchmark."""

        def title(row: Row) -> str:
            has_learners = self.runs[row.runs[0]].info.settings.get("model.learners", 1) > 1
            return METHOD_TITLES.get(row.method, row.method) + " + CoSCL" * has_learners

        kin = [other.settings for other in others if (title(other), other.preset) == (title(row), row.preset)]
        settings = [
            f"{key}={as_typed(value)}"
            for key, value in row.settings.items()
            if any(other.get(key, value) != value for other in kin)
        ]
        return f"{title(row)} ({', '.join(settings)})" if settings else title(row)

    def _compare(self, benchmark: Benchmark, name: str, against: str) -> Comparison:
        from scipy.stats import ttest_rel  # slow to import

        figure = benchmark.figures[0]

        def by_seed(row: Row) -> dict[int, float]:
            values = {
                seed: self.runs[run].figure(figure) for seed, run in zip(row.seeds, row.runs, strict=True)
            }
            return {seed: value for seed, value in values.items() if value is not None}

        own, other = by_seed(benchmark.rows[name]), by_seed(benchmark.rows[against])
        pairs = [(own[seed], other[seed]) for seed in own if seed in other]
        difference, p = fmean(a - b for a, b in pairs) if pairs else None, None
        if len(pairs) >= FEWEST_SEEDS:
            with warnings.catch_warnings(action="ignore"):  # of differences that are all the same
                p = float(ttest_rel(*zip(*pairs, strict=True)).pvalue)
        return Comparison(
            benchmark.title, name, against, figure, len(pairs), difference, 1 if p and isnan(p) else p
        )

    def _notes(self) -> Iterator[str]:
        rows = [row for each in self.benchmarks for row in each.rows.values()]
        counts = {row.n for row in rows}
        seeds = (
            "One seed"
            if counts == {1}
            else f"Mean and sd over {min(counts) if len(counts) == 1 else 'n'} seeds"
        )
        varied = [
            each.title
            for each in self.benchmarks
            if self.runs[next(iter(each.rows.values())).runs[0]].info.data_family
        ]
        seeds += f"; each draws its own data on {', '.join(varied)}" if varied else ""
        aside = ", leaving Joint aside" if any(row.method == "joint" for row in rows) else ""
        yield f"{seeds}. The best is in bold and the second underlined{aside}."
        if self.against:
            yield (
                f"p is from a two-sided paired t-test against {self.against} on each benchmark's first "
                "column, and is not corrected for multiple tests."
            )
        if any(each.p is None for each in self.comparisons.values()):
            yield f"Too few seeds for some tests: each needs {FEWEST_SEEDS} that both methods share."


def _told_apart(candidates: Sequence[Sequence[str]]) -> list[str]:
    """Each one's first name, with as many of its further ones as make it unique."""
    names = [each[0] for each in candidates]
    for depth in range(1, len(candidates[0])):
        rivals = [
            {other[depth] for other, its in zip(candidates, names, strict=True) if its == name}
            for name in names
        ]
        names = [
            f"{name} [{each[depth]}]" if len(differing) > 1 else name
            for name, each, differing in zip(names, candidates, rivals, strict=True)
        ]
    return names


def _place(method: str) -> int:
    """As papers order them: baselines, UDIL, the user's own method, and the upper reference."""
    last = ["udil", "udil-plus", "", "joint"]
    order = [name for name in METHODS.names if name in METHOD_TITLES and name not in last] + last
    return order.index(method if method in order else "")


def _reference(wanted: str, named: Mapping[str, Row]) -> str:
    word = wanted.strip().lower()
    titles = word, METHOD_TITLES.get(word, word).lower()
    found = [name for name in named if name.lower() in titles] or [
        name for name, row in named.items() if row.method == word
    ]
    if not found:
        raise unknown("method", wanted, list(named))
    if len(found) > 1:
        raise InputError(f"--against {wanted} could be any of these. Give one in full:\n" + "\n".join(found))
    return found[0]


def _ranks(rows: Sequence[Row | None], figure: str) -> dict[int, int]:
    """By the means as they are printed, so that a tie looks like one."""
    sign = 1 if figure in LOWER_IS_BETTER else -1
    means = {
        line: sign * float(number_of(figure, spread).partition(" ")[0])
        for line, row in enumerate(rows)
        if row and row.method != "joint" and (spread := row.figures[figure])
    }
    best = sorted(set(means.values()))[:2] if len(means) > 1 else []
    return {line: best.index(mean) + 1 for line, mean in means.items() if mean in best}


def _p_value(test: Comparison | None) -> str:
    if not test:
        return ""
    return "too few seeds" if test.p is None else "<0.001" if test.p < 0.001 else f"{test.p:.3f}"
