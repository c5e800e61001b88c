"""The pictures of CoSCL's analyses."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import AutoLocator, MaxNLocator

from cltool.analysis.analyses import Analyses, AnalysisResults
from cltool.analysis.bounds import SAMPLES, Bound
from cltool.analysis.drift import discrimination_over_time
from cltool.analysis.h_divergence import Discrimination
from cltool.analysis.networks import network_learner
from cltool.analysis.spaces import Space
from cltool.errors import InputError
from cltool.reports.charts import Chart, canvas, drawing
from cltool.reports.finished_run import FinishedRun
from cltool.runs.eval_data import open_eval_data
from cltool.runs.loaded_run import LoadedRun


class Analysed(NamedTuple):
    stages: Sequence[Discrimination]
    found: AnalysisResults
    line: dict[str, Any]
    """Its style where runs are overlaid."""

    @property
    def relative_accuracy(self) -> list[list[float]]:
        """Empty for a single network."""
        rows = self.found.expertise.relative if self.found.expertise else []
        return rows if len(rows) > 1 else []


def analyse(run: FinishedRun, analyses: Analyses, line: dict[str, Any]) -> Analysed:
    if run.results.target:
        raise InputError("They are about classifiers, and this run predicts a number.")
    loaded = LoadedRun.open(run.results.run)
    with network_learner(loaded).running(), open_eval_data(loaded) as eval_data:
        stages = discrimination_over_time(Space.of_run(eval_data), "linear", SAMPLES, seed=0)
        return Analysed(stages, analyses.of(loaded, eval_data, run.results.matrix), line)


def overlaid(runs: Mapping[str, Analysed]) -> Chart:
    """CoSCL's Figure 2."""
    title = "Loss in telling a domain from the rest: higher is more alike. Worst training loss nearby."
    with canvas(chart := Chart(f"{title} First seeds.", is_wide=True), (12, 3.6)) as figure:
        brief, converged, flatness = figure.subplots(1, 3)
        lines = []
        for stages, found, style in runs.values():
            learned, rows = [stage.learned for stage in stages], found.flatness or []
            brief.plot(learned, [stage.brief_loss for stage in stages], marker=".", **style)
            converged.plot(learned, [stage.loss for stage in stages], marker=".", **style)
            risks = [rows[0].loss, *(row.robust_loss for row in rows)]
            lines += flatness.plot([0, *(row.radius for row in rows)], risks, marker=".", **style)
        for axes, probe in ((brief, "brief"), (converged, "converged")):
            axes.set(xlabel="domains learned", ylabel=f"loss of the {probe} probe")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            chance = axes.axhline(np.log(2), color="grey", linestyle=":")
        flatness.set(xlabel="radius", ylabel="worst training loss")
        figure.legend([*lines, chance], [*runs, "chance"], loc="outside right center")
    return chart


def own_charts(run: Analysed, everyone: Iterable[Analysed], analyses: Analyses) -> Iterator[Chart]:
    """Of a row's first seed. Its colours mean the same as those of `everyone`."""
    if run.relative_accuracy:
        furthest = max(abs(value) for other in everyone for row in other.relative_accuracy for value in row)
        yield _expertise(run.relative_accuracy, furthest)
    if run.found.bounds:
        title = f"Terms of the bounds at VC dimension {analyses.vc_dimension:,}, for the first seed"
        yield _bounds(Chart(title, is_wide=True), run.found.bounds)


def _expertise(relative: list[list[float]], furthest: float) -> Chart:
    chart = Chart("Each learner's accuracy less their mean, for the first seed")
    learners, domains = np.shape(relative)
    with drawing(chart, "domain", "learner") as axes:
        extent = (0.5, domains + 0.5, learners + 0.5, 0.5)
        image = axes.imshow(
            relative,
            "RdBu",
            CenteredNorm(halfrange=furthest or 1),
            aspect="auto",
            extent=extent,
            interpolation="none",
        )
        axes.figure.colorbar(image, label="points")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return chart


def _bounds(chart: Chart, rows: Sequence[Bound]) -> Chart:
    labels = [f"{row.name}, {row.of}: {row.status}" for row in rows]
    with drawing(chart, "", "", size=(12, 3.2)) as axes:
        ends = np.zeros(len(rows))
        for name in dict.fromkeys(name for row in rows for name in row.terms):
            values = [row.terms.get(name) or 0 for row in rows]
            axes.barh(labels, values, left=ends, label=name)
            ends = ends + values
        axes.plot(np.array([row.measured for row in rows], dtype=float), labels, "kD", label="measured")
        axes.invert_yaxis()
        axes.xaxis.set_major_locator(AutoLocator())
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return chart
