"""What the page shows the owner of a run on their own data. It needs neither the stream nor a real row."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import AutoLocator, FuncFormatter, MaxNLocator

from cltool.analysis.columns import ColumnDrift, column_drifts
from cltool.continual.summary import PrequentialScore
from cltool.evaluation.gates import Measure
from cltool.evaluation.metrics import mean_of_known
from cltool.evaluation.targets import AnyScores
from cltool.evaluation.verdicts import verdict
from cltool.model import Reasons
from cltool.reports.charts import Chart, drawing
from cltool.reports.columns import column_of, key_of
from cltool.reports.finished_run import FinishedRun
from cltool.runs.eval_data import EvalData
from cltool.runs.history import EventTable, events_of
from cltool.runs.stored_summary import facts_in
from cltool.text import figure, printable

DRAWN_ROWS, EXPLAINED_ROWS, SHOWN_COLUMNS, LISTED_COLUMNS = 1000, 300, 12, 3
NOMINAL_COVERAGE = 90
WIDE, HALF = (12, 3.2), (5.9, 3.6)


@dataclass(frozen=True)
class Listing:
    title: str
    headings: Sequence[str]
    rows: list[list[str]]
    numbers: Container[int]
    """The columns to set flush right."""


class Period(NamedTuple):
    """A domain that has not been forgotten."""

    number: int
    name: str
    before: AnyScores | None
    """Of the model that had not learned it yet."""
    forecast: PrequentialScore | None
    last: AnyScores | None
    """Its last scores, which may be those of an earlier model."""
    measured_at: int | None


class Drift(NamedTuple):
    period: Period
    earlier: Period
    columns: list[ColumnDrift]


class OwnersView:
    def __init__(self, run: FinishedRun) -> None:
        self.run, self.target, self.snapshot = run, run.summary.target, run.summary.snapshot
        forecasts = {own.domain: facts_in(own).forecast for own in run.records if own.joined is None}
        self.periods = [
            Period(
                number,
                name,
                run.summary.scores_before.get(number),
                forecasts.get(number),
                run.summary.last_scores.get(number),
                self.snapshot.measured_at[number] if number in run.summary.last_scores else None,
            )
            for number, name in enumerate(run.manifest.names[: run.results.learned])
            if name not in run.results.forgotten
        ]
        self.tried = [period for period in self.periods if period.before]
        self.measures = [Measure(None, name) for name in self.target.figures]
        """The first leads."""
        if rare := run.rare_class:
            of_class = [Measure(None, name, rare) for name in ("precision", "recall")]
            self.measures = [Measure(None, "auc"), *of_class, Measure(None, "acc")]

    def findings(self) -> Iterator[str]:
        results, lead = self.run.results, self.measures[0]
        if self.tried:
            scores = ", ".join(
                f"{_heading(measure)} {_shown(self._mean_before(measure))}" for measure in self.measures
            )
            baseline = mean_of_known(self._baseline(period.before, lead) for period in self.tried)
            yield (
                f"On a domain that it had not learned yet, the model averaged {scores}. "
                f"The baseline (the best constant answer) had {_heading(lead)} {_shown(baseline)}."
            )
        elif results.learned == 1:
            yield "Scores on a domain that the model has not learned yet come with its first update."
        else:
            yield (
                "The run has no scores from before a domain was learned. forget and merge erase them, "
                "and each update adds one."
            )
        if (rare := results.rare_class) and rare.share is not None:
            yield f"'{rare.name}' is the class of {rare.share:.1f}% of the scored rows."
        for name, threshold in self.snapshot.thresholds.items():
            yield f"The model answers '{name}' from a probability of {threshold:.3g}."
        if self.snapshot.aim:
            yield f"The gate {verdict(self.snapshot.aim)}."
        if covered := self._coverage():
            share = fmean(covered.values())
            yield f"Its {NOMINAL_COVERAGE}% intervals held {share:.1f}% of the next domain's values."

    def score_charts(self) -> Iterator[Chart]:
        if self.tried:
            yield self._next_scores()
        for name, points in self.snapshot.curves.items():
            yield self._precision_and_recall(name, points)
        if covered := self._coverage():
            chart = Chart(
                f"Coverage: how often the {NOMINAL_COVERAGE}% intervals held the next domain's values"
            )
            with drawing(chart, "", "rows within their interval (%)", HALF) as axes:
                axes.plot(list(covered), list(covered.values()), marker=".")
                axes.axhline(NOMINAL_COVERAGE, color="grey", linestyle=":")
                axes.set_ylim(min(70, *covered.values()) - 2, 101)
                self._name_domains(axes, 4)
            yield chart

    def importance(self, data: EvalData) -> Chart:
        """A run of a release without synthetic rows has kept test rows."""
        model, rows = data.loaded.model, data.loaded.typical_rows()
        if rows is None:
            rows = data.require_test(self.periods[-1].number).x
        reasons, x = Reasons(model, rows), rows[:EXPLAINED_ROWS]
        sizes = np.abs(reasons(x, model.answers(x))).mean(0) * (1 if self.run.results.target else 100)
        order = np.argsort(-sizes)[:SHOWN_COLUMNS]
        unit = self.run.results.target or "the answer's probability, in points"
        chart = Chart("The columns that matter: how far each moves a typical row's answer")
        with drawing(chart, f"mean effect on {unit}", "", HALF) as axes:
            axes.barh(range(len(order)), sizes[order], tick_label=[_label(reasons.columns[n]) for n in order])
            axes.xaxis.set_major_locator(AutoLocator())
            axes.invert_yaxis()
        return chart

    def drifts(self, data: EvalData) -> list[Drift]:
        draws = ((period, data.two_draws(period.number, DRAWN_ROWS, 0)) for period in self.periods)
        samples = ((period, np.concatenate(halves)) for period, halves in draws if halves)
        return [
            Drift(period, earlier, column_drifts(data.inputs.columns or (), old, new))
            for (earlier, old), (period, new) in pairwise(samples)
        ]

    def drift_chart(self, drifts: Sequence[Drift], data: EvalData) -> Chart:
        names = list(dict.fromkeys(column.name for drift in drifts[::-1] for column in drift.columns))
        shares = np.full((len(names), self.run.results.learned), np.nan)
        for drift in drifts:
            for column in drift.columns:
                shares[names.index(column.name), drift.period.number] = column.drift
        order = np.argsort(-np.nanmax(shares, 1), kind="stable")[:SHOWN_COLUMNS]
        is_real = all(
            data.stream_with(period.number) or not data.state.summaries[period.number].synthetic_rows
            for period in self.periods
        )
        title = "The columns that drifted: the share of rows that differ from the domain before"
        chart = Chart(title if is_real else f"{title}, by their synthetic rows", is_wide=True)
        with drawing(chart, "", "", (WIDE[0], 1.2 + 0.22 * len(order))) as axes:
            image = axes.imshow(shares[order], "Oranges", vmin=0, vmax=1, aspect="auto", interpolation="none")
            axes.figure.colorbar(image, pad=0.01, aspect=10)
            axes.set_yticks(range(len(order)), [_label(names[n]) for n in order])
            self._name_domains(axes, 10)
        return chart

    def listings(self, drifts: Sequence[Drift]) -> list[Listing]:
        """The newest domain comes first."""
        lead = self.measures[0]
        history = EventTable.of(
            events_of(self.run.run)[::-1], self.target.metric, self.run.results.cut_by_time
        )
        names = list(map(_heading, self.measures))

        def figures(scores: AnyScores | None) -> list[str]:
            values = [
                *(self._value(scores, measure) for measure in self.measures),
                self._baseline(scores, lead),
            ]
            return [f"{scores.rows:,}" if scores else "", *map(_shown, values)]

        titles, numbers = ["domain", "test rows", *names, f"baseline {names[0]}"], range(1, len(names) + 3)
        before = [[period.name, *figures(period.before)] for period in reversed(self.tried)]
        last = [
            [period.name, *figures(period.last), self._version_named(period.measured_at)]
            for period in reversed(self.periods)
            if period.last
        ]
        moved = [
            [
                drift.period.name,
                drift.earlier.name,
                ", ".join(f"{column.name} ({column.drift:.2f})" for column in drift.columns[:LISTED_COLUMNS]),
            ]
            for drift in reversed(drifts)
        ]
        return [
            Listing("Scores on each domain before it was learned", titles, before, numbers),
            Listing("The last scores on each domain", [*titles, "measured"], last, numbers),
            Listing("Drift", ("domain", "against", "columns that moved most (0 to 1)"), moved, ()),
            Listing("History", history.headings, history.rows, history.numbers),
        ]

    def _version_named(self, version: int | None) -> str:
        if version == self.run.results.version:
            return "with the current model"
        record = next(record for record in self.run.records if record.version == version)
        return f"at version {version}, after {self.run.manifest.names[record.domain]}"

    def _next_scores(self) -> Chart:
        lead, places = self.measures[0], [period.number for period in self.tried]
        target = self.run.results.target
        drawn = self.measures[:3] if self.run.rare_class else [lead]
        chart = Chart(
            "Next-period scores: each domain's test rows, before the model had learned it", is_wide=True
        )
        with drawing(chart, "", f"error in {target}" if target else "%", WIDE) as axes:
            for measure in drawn:
                values = np.array([self._value(period.before, measure) for period in self.tried], dtype=float)
                axes.plot(
                    places, values, marker=".", linewidth=2 if measure is lead else 1, label=_heading(measure)
                )
            baseline = np.array([self._baseline(period.before, lead) for period in self.tried], dtype=float)
            axes.plot(places, baseline, ":", marker="_", color="grey", label=f"baseline {_heading(lead)}")
            axes.set_ylim(0, None if target else 102)
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
            self._name_domains(axes, 9)
        return chart

    def _precision_and_recall(self, name: str, points: Sequence[tuple[float, float]]) -> Chart:
        newest = next((period for period in reversed(self.periods) if period.last), None)
        where = f" on {newest.name}" if newest else ""
        with drawing(
            chart := Chart(f"Precision and recall of '{name}'{where}"), "recall (%)", "precision (%)", HALF
        ) as axes:
            axes.plot(*np.transpose(points), label="at each threshold")
            recall, precision = (
                self._value(newest.last if newest else None, Measure(None, metric, name))
                for metric in ("recall", "precision")
            )
            if recall is not None and precision is not None:
                threshold = self.snapshot.thresholds.get(name)
                rule = "the likeliest class" if threshold is None else f"threshold {threshold:.3g}"
                axes.plot(recall, precision, "o", color="C3", label=f"operating point: {rule}")
            if aim := self.snapshot.aim:
                line = axes.axvline if aim["name"].startswith("aim.recall") else axes.axhline
                line(aim["limit"], color="grey", linestyle=":", label="aim")
            axes.set(xlim=(0, 102), ylim=(0, 102))
            axes.legend()
        return chart

    def _coverage(self) -> dict[int, float]:
        shares = {period.number: period.forecast.coverage for period in self.periods if period.forecast}
        return {number: share for number, share in shares.items() if share is not None}

    def _value(self, scores: AnyScores | None, measure: Measure) -> float | None:
        label, value = measure.label(self.target), getattr(scores, measure.metric, None)
        if value is None or label is None:
            return value
        return value[label] if label < len(value) else None  # the class may have come later

    def _mean_before(self, measure: Measure) -> float | None:
        return mean_of_known(self._value(period.before, measure) for period in self.tried)

    def _baseline(self, scores: AnyScores | None, measure: Measure) -> float | None:
        return getattr(self.target.baseline([scores]), measure.metric) if scores else None

    def _name_domains(self, axes: Axes, most: int) -> None:
        names = self.run.manifest.names[: self.run.results.learned]

        def name(place: float, _: Any) -> str:
            return _label(names[int(place)], 18) if 0 <= place < len(names) else ""

        axes.xaxis.set(
            major_locator=MaxNLocator(most, integer=True, min_n_ticks=1), major_formatter=FuncFormatter(name)
        )
        axes.set_xlim(-0.5, len(names) - 0.5)


def _heading(measure: Measure) -> str:
    return printable(column_of(key_of(measure)).heading)


def _shown(value: float | None) -> str:
    return "n/a" if value is None else figure(value)


def _label(name: str, most: int = 28) -> str:
    name = printable(name)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"
