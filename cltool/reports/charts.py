"""The report's pictures, each as an SVG image."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from statistics import fmean
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from cltool.reports.table import FinishedRun

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is a $
    "svg.fonttype": "none",
    "svg.hashsalt": "cltool",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
DASHES = ("-", "--", ":", "-.")

Seeds = Sequence[FinishedRun]


@dataclass
class Chart:
    title: str
    url: str = ""
    is_wide: bool = False


def accuracy_over_domains(groups: Mapping[str, Seeds]) -> Chart:
    name, unit = ("MAE", "") if next(iter(groups.values()))[0].results.target else ("ACC", " (%)")
    chart = Chart(f"{name} on the domains learned so far: mean ± sd over seeds")
    with drawing(chart, "domains learned", name + unit, size=(12, 4)) as axes:
        lines = []
        for number, runs in enumerate(groups.values()):
            domains = list(runs[0].running_score())
            curves = np.array([list(run.running_score().values()) for run in runs])
            mean, sd = curves.mean(0), curves.std(0, ddof=min(1, len(runs) - 1))
            marker = "*" if len(domains) == 1 else ""
            lines += axes.plot(
                domains, mean, color=f"C{number}", linestyle=DASHES[number // 10 % 4], marker=marker
            )
            axes.fill_between(domains, mean - sd, mean + sd, color=f"C{number}", alpha=0.12, linewidth=0)
        axes.legend(lines, groups, loc="center left", bbox_to_anchor=(1, 0.5), ncols=1 + len(groups) // 25)
    return chart


def heat_map(runs: Seeds) -> Chart:
    chart = Chart(f"Test {'MAE' if runs[0].results.target else 'accuracy (%)'}, mean over seeds")
    matrix = np.array([run.results.matrix for run in runs], dtype=float).mean(0)  # None becomes a blank
    rows, columns = matrix.shape
    with drawing(chart, "domain tested", "domains learned") as axes:
        extent = (0.5, columns + 0.5, columns + 0.5, columns - rows + 0.5)
        axes.figure.colorbar(axes.imshow(matrix, extent=extent, aspect="auto", interpolation="none"))
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return chart


def loss_curves(runs: Seeds) -> Chart:
    chart = Chart("Training loss, a line for each seed")
    with drawing(chart, "domains learned", "loss") as axes:
        for seed, run in enumerate(runs):
            for record in run.records[1:]:
                places = np.linspace(record.learned_before, record.learned, len(record.losses) + 1)[1:]
                axes.plot(places, record.losses, color=f"C{seed}", linewidth=0.8)
    return chart


def coefficients(runs: Seeds) -> Chart:
    chart = Chart("Coefficients, mean over old domains")
    with drawing(chart, "domain", "") as axes:
        domains = [row["domain"] for row in runs[0].results.coefficients]
        for name, label in (("alpha", "α"), ("beta", "β"), ("gamma", "γ")):
            means = [[fmean(row[name]) for row in run.results.coefficients] for run in runs]
            axes.plot(domains, np.mean(means, axis=0), marker=".", label=label)
        axes.set_ylim(-0.03, 1.03)
        axes.legend(ncols=3)
    return chart


def feature_map(points: Sequence[NDArray[np.floating]], seed: int) -> Chart:
    """`points` holds each domain's (samples, 2) principal components."""
    chart = Chart(f"PCA of the last model's features, seed {seed}")
    domain = np.concatenate([np.full(len(each), number) for number, each in enumerate(points, 1)])
    order = np.random.default_rng(0).permutation(len(domain))  # or the last domain would hide the others
    with drawing(chart, "first component", "second component") as axes:
        x, y = np.concatenate(points)[order].T
        dots = axes.scatter(x, y, c=domain[order], s=5, cmap="turbo", linewidths=0, rasterized=True)
        axes.figure.colorbar(dots, label="domain", ticks=MaxNLocator(integer=True))
    return chart


@contextmanager
def drawing(chart: Chart, across: str, up: str, size: tuple[float, float] = (4.2, 3.2)) -> Iterator[Axes]:
    with mpl.rc_context(STYLE):
        figure = Figure(size, layout="constrained")
        axes = figure.add_subplot(xlabel=across, ylabel=up)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        yield axes
        figure.savefig(svg := BytesIO(), format="svg", dpi=150, metadata={"Date": None})
    chart.url = f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
