"""The pictures of CoSCL's analyses, for one run."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import AutoLocator, MaxNLocator

from cltool.analysis.analyses import Analyses
from cltool.analysis.bounds import SAMPLES, Bound
from cltool.analysis.drift import discrimination_over_time
from cltool.analysis.expertise import Expertise
from cltool.analysis.flatness import Flatness
from cltool.analysis.h_divergence import Discrimination
from cltool.analysis.spaces import Space
from cltool.errors import InputError
from cltool.reports.charts import Chart, drawing
from cltool.reports.table import FinishedRun
from cltool.runs.loaded_run import LoadedRun
from cltool.training.device import seeded


def analysis_charts(run: FinishedRun, analyses: Analyses) -> Iterator[Chart]:
    if run.results.target:
        raise InputError("They are about classifiers, and this run predicts a number.")
    loaded, seed = LoadedRun(run.results.run, torch.device("cpu")), f", seed {run.info.seed}"
    with loaded.eval_data() as eval_data, seeded(loaded.trainer.device, 0, "discriminators"):
        stages = discrimination_over_time(Space.of_run(loaded, eval_data), "linear", SAMPLES, seed=0)
        found = analyses.of(loaded, eval_data, run.results.matrix)
    if stages:
        yield _discrimination(Chart(f"Loss in telling a domain from the rest{seed}"), stages)
    if found.expertise and len(found.expertise.relative) > 1:
        yield _expertise(Chart(f"Each learner's accuracy less their mean{seed}"), found.expertise)
    if found.flatness:
        yield _flatness(Chart(f"Worst training loss near the weights{seed}"), found.flatness)
    if found.bounds:
        title = f"Terms of the bounds at VC dimension {analyses.vc_dimension:,}{seed}"
        yield _bounds(Chart(title, is_wide=True), found.bounds)


def _discrimination(chart: Chart, stages: Sequence[Discrimination]) -> Chart:
    with drawing(chart, "domains learned", "loss (higher is more alike)") as axes:
        learned = [stage.learned for stage in stages]
        axes.plot(learned, [stage.brief_loss for stage in stages], marker=".", label="brief probe")
        axes.plot(learned, [stage.loss for stage in stages], marker=".", label="converged")
        axes.axhline(np.log(2), color="grey", linestyle=":", label="chance")
        axes.legend()
    return chart


def _expertise(chart: Chart, found: Expertise) -> Chart:
    learners, domains = np.shape(found.relative)
    with drawing(chart, "domain", "learner") as axes:
        extent = (0.5, domains + 0.5, learners + 0.5, 0.5)
        image = axes.imshow(
            found.relative, "RdBu", CenteredNorm(), aspect="auto", extent=extent, interpolation="none"
        )
        axes.figure.colorbar(image, label="points")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return chart


def _flatness(chart: Chart, rows: Sequence[Flatness]) -> Chart:
    with drawing(chart, "radius", "loss") as axes:
        axes.plot(
            [0, *(row.radius for row in rows)], [rows[0].loss, *(row.robust_loss for row in rows)], marker="."
        )
        axes.xaxis.set_major_locator(AutoLocator())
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
