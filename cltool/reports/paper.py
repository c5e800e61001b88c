"""A paper's table: a line for each method, and columns for each benchmark."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isnan
from statistics import fmean

from cltool.config.registry import METHODS
from cltool.errors import InputError, unknown
from cltool.reports.cells import GENERATED, Cells, notes_on, number_of
from cltool.reports.columns import OF_DOMAIN, column_of
from cltool.reports.figures import leading_figures
from cltool.reports.finished_run import FinishedRun
from cltool.reports.table import Row, differing
from cltool.reports.text import Line, unrounded
from cltool.text import as_typed, printable

METHOD_TITLES = {
    "finetune": "Fine-tune",
    "joint": "Joint",
    "udil-plus": "UDIL+",
    "oewc": "oEWC",
    "lwf": "LwF",
    "agem": "A-GEM",
    "derpp": "DER++",
    "clser": "CLS-ER",
    "esmer": "ESM-ER",
    "icarl": "iCaRL",
    "bic": "BiC",
    "ranpac": "RanPAC",
    "rwalk": "RWalk",
    "pnc": "P&C",
    "agscl": "AGS-CL",
    "sprompts": "S-Prompts",
    "blend": "Blend",
    "mixture": "Mixture",
} | {
    name: name.upper()
    for name in ("udil", "si", "gem", "er", "ewc", "mas", "afec", "cpr", "hat", "ncm", "l2p", "duct")
}
STREAM_TITLES = {
    "hdballs": "HD-Balls",
    "pmnist": "P-MNIST",
    "rmnist": "R-MNIST",
    "core50": "Seq-CORe50",
    "cifar100-sc": "CIFAR-100-SC",
    "cifar100-rs": "CIFAR-100-RS",
    "cub": "CUB-200-2011",
    "tiny-imagenet": "Tiny-ImageNet",
}
FEWEST_SEEDS = 3


@dataclass(frozen=True)
class Comparison:
    """A two-sided t-test on the differences between runs of the same seed and order."""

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
    sign: int
    """1 where a higher score is better."""


class PaperTable:
    def __init__(
        self, rows: Sequence[Row], runs: Sequence[FinishedRun], figures: Sequence[str], against: str | None
    ) -> None:
        self.runs = {run.results.run: run for run in runs}
        self.benchmarks = list(self._benchmarks(rows, figures))
        named = {name: row for benchmark in self.benchmarks for name, row in benchmark.rows.items()}
        self.names = sorted(named, key=lambda name: _place(named[name].method))
        self.against = None if against is None else _reference(against, named)
        self.comparisons = {
            (benchmark.title, name): self._compare(benchmark, name, self.against)
            for benchmark in self.benchmarks
            for name in benchmark.rows
            if self.against in benchmark.rows and self.against and name != self.against
        }

    @property
    def titled_runs(self) -> dict[str, dict[str, list[FinishedRun]]]:
        """By benchmark and by name, in the table's order."""
        return {
            printable(benchmark.title): {
                printable(name): [self.runs[path] for path in benchmark.rows[name].runs]
                for name in self.names
                if name in benchmark.rows
            }
            for benchmark in self.benchmarks
        }

    def cells(self) -> Cells:
        table = Cells(["Method"], [], [[printable(name)] for name in self.names], [[] for _ in self.names])
        for benchmark in self.benchmarks:
            rows, start = [benchmark.rows.get(name) for name in self.names], len(table.number_headings)
            columns = []
            for column, figure in enumerate(benchmark.figures, start):
                numbers = [number_of(figure, row.figures[figure]) if row else "" for row in rows]
                columns.append((printable(column_of(figure).heading), numbers))
                ranks = _ranks(rows, figure, column_of(figure).sign or benchmark.sign)
                table.ranks.update({(line, column): rank for line, rank in ranks.items()})
            if len({row.n for other in self.benchmarks for row in other.rows.values()}) > 1:
                columns.append(("n", [str(row.n) if row else "" for row in rows]))
            if self.against in benchmark.rows:
                columns.append(
                    ("p", [_p_value(self.comparisons.get((benchmark.title, name))) for name in self.names])
                )
            table.groups.append((printable(benchmark.title), len(columns)))
            for heading, numbers in columns:
                table.number_headings.append(heading)
                for line, number in zip(table.numbers, numbers, strict=True):
                    line.append(number)
        table.notes.extend(map(printable, self._notes()))
        return table

    def lines(self) -> Iterator[Line]:
        for name in self.names:
            line: dict[str, str | float | None] = {"method": name}
            for benchmark in self.benchmarks:
                row = benchmark.rows.get(name)
                values = {"n": row.n if row else None}
                spreads = unrounded(
                    {figure: row.figures[figure] if row else None for figure in benchmark.figures}
                )
                test = (
                    {"p": getattr(self.comparisons.get((benchmark.title, name)), "p", None)}
                    if self.against
                    else {}
                )
                line |= {
                    f"{benchmark.title} {key}": value for key, value in {**values, **spreads, **test}.items()
                }
            yield line

    def _benchmarks(self, rows: Sequence[Row], figures: Sequence[str]) -> Iterator[Benchmark]:
        by_data: dict[str, list[Row]] = {}
        for row in rows:
            by_data.setdefault(row.digest, []).append(row)
        firsts = [self.runs[same[0].runs[0]] for same in by_data.values()]
        titles = _told_apart(
            [
                (_stream_title(run, same), run.info.preset, run.digest[:8])
                for run, same in zip(firsts, by_data.values(), strict=True)
            ]
        )
        for title, run, same in zip(titles, firsts, by_data.values(), strict=True):
            names = _told_apart([(self._name(row, same), row.preset, row.runs[0]) for row in same])
            leading = leading_figures([self.runs[path] for row in same for path in row.runs]) or ["acc"]
            usual = [*leading, *(["test_only"] if run.results.test_only is not None else []), "forgetting"]
            own = [
                key
                for key in figures
                if not key.startswith(OF_DOMAIN) or any(row.figures[key] for row in same)
            ]
            yield Benchmark(
                title, dict(zip(names, same, strict=True)), own or figures or usual, run.summary.target.sign
            )

    def _name(self, row: Row, others: Sequence[Row]) -> str:
        """With the settings that tell it from its method's other rows on this benchmark."""

        def title(row: Row) -> str:
            has_learners = self.runs[row.runs[0]].info.settings.get("model.learners", 1) > 1
            name = METHOD_TITLES.get(row.method, row.method)
            return f"{name} + CoSCL" if has_learners else name

        kin = [other.settings for other in others if (title(other), other.preset) == (title(row), row.preset)]
        settings = [f"{key}={as_typed(value)}" for key, value in differing(row.settings, kin).items()]
        return f"{title(row)} ({', '.join(settings)})" if settings else title(row)

    def _compare(self, benchmark: Benchmark, name: str, against: str) -> Comparison:
        from scipy.stats import ttest_rel  # slow to import

        figure = benchmark.figures[0]

        def by_repeat(row: Row) -> dict[object, float]:
            values = {self.runs[path].repeat: self.runs[path].figure(figure) for path in row.runs}
            return {repeat: value for repeat, value in values.items() if value is not None}

        own, other = by_repeat(benchmark.rows[name]), by_repeat(benchmark.rows[against])
        pairs = [(own[repeat], other[repeat]) for repeat in own if repeat in other]
        difference, p = fmean(a - b for a, b in pairs) if pairs else None, None
        if len(pairs) >= FEWEST_SEEDS:
            with warnings.catch_warnings(action="ignore"):  # of differences that are all the same
                p = float(ttest_rel(*zip(*pairs, strict=True)).pvalue)
        return Comparison(
            benchmark.title, name, against, figure, len(pairs), difference, 1 if p and isnan(p) else p
        )

    def _notes(self) -> Iterator[str]:
        rows = [row for benchmark in self.benchmarks for row in benchmark.rows.values()]
        counts = {row.n for row in rows}
        runs = {
            benchmark.title: [self.runs[path] for row in benchmark.rows.values() for path in row.runs]
            for benchmark in self.benchmarks
        }
        orders = [title for title, own in runs.items() if len({run.repeat[1] for run in own}) > 1]
        varied = [
            title
            for title, own in runs.items()
            if own[0].info.data_family and len({run.info.settings.get("stream.seed") for run in own}) > 1
        ]
        unit = "run" if orders else "seed"
        seeds = f"Mean and sd over {min(counts) if len(counts) == 1 else 'n'} {unit}s"
        seeds = f"One {unit}" if counts == {1} else seeds
        seeds += f"; each seed draws its own data on {', '.join(varied)}" if varied else ""
        seeds += f"; orders of the domains are pooled on {', '.join(orders)}" if orders else ""
        aside = ", leaving Joint aside" if any(row.method == "joint" for row in rows) else ""
        yield f"{seeds}. The best is in bold and the second underlined{aside}."
        if any(run.roles.cell_of or run.roles.rerun_of for own in runs.values() for run in own):
            yield "Of each grid, only the winner on validation data is shown."
        yield from notes_on(rows)
        if self.against:
            yield (
                f"p is from a two-sided paired t-test against {self.against} on each benchmark's first "
                "column, and is not corrected for multiple tests."
            )
        if any(test.p is None for test in self.comparisons.values()):
            yield f"Too few seeds for some tests: each needs {FEWEST_SEEDS} that both methods share."


def _stream_title(run: FinishedRun, rows: Sequence[Row]) -> str:
    title = STREAM_TITLES.get(run.info.settings.get("stream.kind", ""), run.info.preset)
    return title + GENERATED if any(row.generated_data for row in rows) else title


def _told_apart(candidates: Sequence[Sequence[str]]) -> list[str]:
    """Each one's first name, with as many of its further ones as make it unique."""
    names = [own[0] for own in candidates]
    for depth in range(1, len(candidates[0])):
        rivals = [
            {other[depth] for other, its in zip(candidates, names, strict=True) if its == name}
            for name in names
        ]
        names = [
            f"{name} [{own[depth]}]" if len(others) > 1 else name
            for name, own, others in zip(names, candidates, rivals, strict=True)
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


def _ranks(rows: Sequence[Row | None], figure: str, sign: int) -> dict[int, int]:
    """By the means as they are printed, so that a tie looks like one."""
    means = {
        line: -sign * float(number_of(figure, spread).partition(" ")[0])
        for line, row in enumerate(rows)
        if row and row.method != "joint" and (spread := row.figures[figure])
    }
    best = sorted(set(means.values()))[:2] if len(means) > 1 else []
    return {line: best.index(mean) + 1 for line, mean in means.items() if mean in best}


def _p_value(test: Comparison | None) -> str:
    if not test:
        return ""
    return "too few seeds" if test.p is None else "<0.001" if test.p < 0.001 else f"{test.p:.3f}"
