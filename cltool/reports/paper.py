"""A table as papers have it, with a line for each method and a group of columns for each benchmark."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from cltool.errors import InputError, unknown
from cltool.reports.cells import Cells, data_mark, notes_on, number_of
from cltool.reports.column_choice import leading_columns
from cltool.reports.columns import OF_DOMAIN, column_of
from cltool.reports.finished_run import SHORT_DIGEST, FinishedRun
from cltool.reports.significance import MIN_PAIRS, p_value
from cltool.reports.table import Row, differing
from cltool.reports.text import Line, unrounded
from cltool.reports.titles import (
    METHOD_TITLES,
    data_title,
    made_unique,
    method_position,
    method_title,
    natural_order,
)
from cltool.reports.winners import is_tuned
from cltool.text import as_typed, printable

MIN_PRINTED_P = 0.001


@dataclass(frozen=True)
class Comparison:
    """A two-sided t-test between two methods on one benchmark, over runs of the same seed and order."""

    benchmark: str
    method: str
    against: str
    figure: str
    """The key of the column that is tested."""
    pairs: int
    difference: float | None
    """The mean of the method's values minus those of the method that it is tested against."""
    p: float | None
    """The p-value counts both the spread over seeds and the test set's sampling error.

    It needs three pairs.
    """


@dataclass(frozen=True)
class Benchmark:
    """The rows of all methods on one data set, and the columns that the table shows of them."""

    title: str
    rows: dict[str, Row]
    """Each row stands under the name that the table gives its method."""
    columns: Sequence[str]
    sign: int
    """This is 1 if the benchmark's score is an accuracy, and -1 if it is an error."""


class PaperTable:
    """Arrange rows of runs by method and benchmark, and test each method against the one in `against`.

    Each benchmark has the `columns`, or else its default ones, followed by the columns in `spans`.
    """

    def __init__(
        self,
        rows: Sequence[Row],
        runs: Sequence[FinishedRun],
        columns: Sequence[str],
        spans: Sequence[str],
        against: str | None,
    ) -> None:
        self.runs = {run.results.run: run for run in runs}
        self.benchmarks = list(self._benchmarks(rows, columns, spans))
        named = {name: row for benchmark in self.benchmarks for name, row in benchmark.rows.items()}
        self.names = sorted(
            named, key=lambda name: (method_position(named[name].method), natural_order(name))
        )
        self.against = None if against is None else _reference(against, named)
        self.comparisons = {
            (benchmark.title, name): self._compare(benchmark, name, self.against)
            for benchmark in self.benchmarks
            for name in benchmark.rows
            if self.against in benchmark.rows and self.against and name != self.against
        }

    @property
    def titled_runs(self) -> dict[str, dict[str, list[FinishedRun]]]:
        """Return the runs by their benchmark's title and their method's name, in the table's order."""
        return {
            printable(benchmark.title): {
                printable(name): self._runs_of(benchmark.rows[name])
                for name in self.names
                if name in benchmark.rows
            }
            for benchmark in self.benchmarks
        }

    def first_run(self, row: Row) -> FinishedRun:
        return self.runs[row.runs[0]]

    def cells(self) -> Cells:
        """Format the table for people, with the best two values of each column marked."""
        table = Cells(["Method"], [], [[printable(name)] for name in self.names], [[] for _ in self.names])
        counts_differ = len({row.n for benchmark in self.benchmarks for row in benchmark.rows.values()}) > 1
        for benchmark in self.benchmarks:
            rows = [benchmark.rows.get(name) for name in self.names]
            columns = []
            for position, key in enumerate(benchmark.columns, len(table.number_headings)):
                numbers = [number_of(key, row.figures[key]) if row else "" for row in rows]
                columns.append((printable(column_of(key).heading), numbers))
                ranks = _ranks(rows, key, column_of(key).sign or benchmark.sign)
                table.ranks.update({(line, position): rank for line, rank in ranks.items()})
            if counts_differ:
                columns.append(("n", [str(row.n) if row else "" for row in rows]))
            if self.against in benchmark.rows:
                tests = (self.comparisons.get((benchmark.title, name)) for name in self.names)
                columns.append(("p", list(map(_printed_p, tests))))
            table.groups.append((printable(benchmark.title), len(columns)))
            for heading, numbers in columns:
                table.number_headings.append(heading)
                for line, number in zip(table.numbers, numbers, strict=True):
                    line.append(number)
        table.notes.extend(map(printable, self._notes()))
        return table

    def lines(self) -> Iterator[Line]:
        """Yield each method's line of a CSV file, with unrounded numbers."""
        for name in self.names:
            line: dict[str, str | float | None] = {"method": name}
            for benchmark in self.benchmarks:
                row = benchmark.rows.get(name)
                spreads = {key: row.figures[key] if row else None for key in benchmark.columns}
                values = {"n": row.n if row else None, **unrounded(spreads)}
                if self.against:
                    test = self.comparisons.get((benchmark.title, name))
                    values["p"] = test.p if test else None
                line |= {f"{benchmark.title} {key}": value for key, value in values.items()}
            yield line

    def names_of(self, rows: Sequence[Row], ignored: str | None = None) -> list[str]:
        """Name each row of a benchmark by its method and the settings that differ among that method's rows.

        A setting that a row merely takes from its preset is left out, unless the row would then be ambiguous.
        Rows that differ only in the `ignored` setting get the same name.
        """
        runs = list(map(self.first_run, rows))
        titles = [method_title(run, names_coscl=ignored != "model.learners") for run in runs]
        families = [(title, row.preset) for title, row in zip(titles, rows, strict=True)]
        full = []
        short = []
        for row, run, family in zip(rows, runs, families, strict=True):
            relatives = [other.settings for other, its in zip(rows, families, strict=True) if its == family]
            settings = {
                key: value for key, value in differing(row.settings, relatives).items() if key != ignored
            }
            given = [*run.info.given.keys, "plugin"] if run.info.given else settings
            full.append(_with_settings(family[0], settings))
            short.append(_with_settings(family[0], {key: settings[key] for key in settings if key in given}))
        # Each short name must stand for exactly one full name, and the other way round.
        is_unambiguous = len(set(zip(short, full, strict=True))) == len(set(short)) == len(set(full))
        names = short if is_unambiguous else full
        return made_unique(
            [
                (name, row.preset, "" if ignored else row.runs[0])
                for name, row in zip(names, rows, strict=True)
            ]
        )

    def _runs_of(self, row: Row) -> list[FinishedRun]:
        return [self.runs[path] for path in row.runs]

    def _benchmarks(
        self, rows: Sequence[Row], chosen: Sequence[str], spans: Sequence[str]
    ) -> Iterator[Benchmark]:
        by_data: dict[str, list[Row]] = {}
        for row in rows:
            by_data.setdefault(row.digest, []).append(row)
        candidates = [
            (data_title(self.first_run(same[0])) + data_mark(same), same[0].preset, digest[:SHORT_DIGEST])
            for digest, same in by_data.items()
        ]
        for title, same in zip(made_unique(candidates), by_data.values(), strict=True):
            first = self.first_run(same[0])
            leading = leading_columns([run for row in same for run in self._runs_of(row)]) or ["acc"]
            default = [
                *leading,
                *(["test_only"] if first.results.test_only is not None else []),
                "forgetting",
            ]
            applicable = [
                key
                for key in chosen
                if not key.startswith(OF_DOMAIN) or any(row.figures[key] for row in same)
            ]
            named = dict(zip(self.names_of(same), same, strict=True))
            columns = list(dict.fromkeys([*(applicable or chosen or default), *spans]))
            yield Benchmark(title, named, columns, first.summary.target.sign)

    def _compare(self, benchmark: Benchmark, name: str, against: str) -> Comparison:
        key = benchmark.columns[0]
        own, other = (
            {run.repeat: run for run in self._runs_of(benchmark.rows[each]) if run.value(key) is not None}
            for each in (name, against)
        )
        pairs = [(own[repeat], other[repeat]) for repeat in own if repeat in other]
        differences = [(first.value(key) or 0) - (second.value(key) or 0) for first, second in pairs]
        difference = fmean(differences) if pairs else None
        return Comparison(benchmark.title, name, against, key, len(pairs), difference, p_value(pairs, key))

    def _notes(self) -> Iterator[str]:
        rows = [row for benchmark in self.benchmarks for row in benchmark.rows.values()]
        counts = {row.n for row in rows}
        runs = {
            benchmark.title: [run for row in benchmark.rows.values() for run in self._runs_of(row)]
            for benchmark in self.benchmarks
        }
        reordered = [title for title, own in runs.items() if len({run.repeat[1] for run in own}) > 1]
        redrawn = [
            title
            for title, own in runs.items()
            if own[0].info.data_family and len({run.info.settings.get("stream.seed") for run in own}) > 1
        ]
        unit = "run" if reordered else "seed"
        seeds = f"Mean and sd over {min(counts) if len(counts) == 1 else 'n'} {unit}s"
        seeds = f"One {unit}" if counts == {1} else seeds
        seeds += f"; each seed draws its own data on {', '.join(redrawn)}" if redrawn else ""
        seeds += f"; orders of the domains are pooled on {', '.join(reordered)}" if reordered else ""
        aside = ", leaving Joint aside" if any(row.method == "joint" for row in rows) else ""
        yield f"{seeds}. The best is in bold and the second underlined{aside}."
        if any(is_tuned(run) for own in runs.values() for run in own):
            yield "Of each grid search, only the winner on validation data is shown."
        yield from notes_on(rows)
        if self.against:
            yield (
                f"p is from a two-sided t-test against {self.against} on each benchmark's first column. "
                "It counts the spread over paired seeds and the sampling error of the test set, "
                "and is not corrected for multiple tests."
            )
        if any(test.p is None for test in self.comparisons.values()):
            yield f"Some tests have too few seeds. Each needs {MIN_PAIRS} that both methods were run with."


def _with_settings(title: str, settings: Mapping[str, Any]) -> str:
    listed = ", ".join(f"{key}={as_typed(value)}" for key, value in settings.items())
    return f"{title} ({listed})" if listed else title


def _reference(wanted: str, named: Mapping[str, Row]) -> str:
    """Return the table's name for the method that the user gave to --against."""
    word = wanted.strip().lower()
    titles = (word, METHOD_TITLES.get(word, word).lower())
    by_title = [name for name in named if name.lower() in titles]
    found = by_title or [name for name, row in named.items() if row.method == word]
    if not found:
        raise unknown("method", wanted, list(named))
    if len(found) > 1:
        raise InputError(
            f"--against {wanted} could be any of these rows. Give one name in full:\n" + "\n".join(found)
        )
    return found[0]


def _ranks(rows: Sequence[Row | None], key: str, sign: int) -> dict[int, int]:
    """Map the lines with the best mean in a column to 1, and the second best to 2.

    Joint training is not ranked. The means are compared as they are printed, so that values which look equal
    share a rank.
    """
    means = {
        line: -sign * float(number_of(key, spread).partition(" ")[0])
        for line, row in enumerate(rows)
        if row and row.method != "joint" and (spread := row.figures[key])
    }
    best = sorted(set(means.values()))[:2] if len(means) > 1 else []
    return {line: best.index(mean) + 1 for line, mean in means.items() if mean in best}


def _printed_p(test: Comparison | None) -> str:
    if not test:
        return ""
    if test.p is None:
        return "too few seeds"
    return f"<{MIN_PRINTED_P}" if test.p < MIN_PRINTED_P else f"{test.p:.3f}"
