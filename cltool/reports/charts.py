"""The report's pictures, each as an SVG image."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from statistics import fmean
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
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
    chart = Chart(f"{name} on the domains learned so far: mean ± sd over seeds", is_wide=True)
    with drawing(chart, "domains learned", name + unit, size=(12, 4)) as axes:
        lines = []
        for number, runs in enumerate(groups.values()):
            domains = list(runs[0].running_score())
            curves = np.array([list(run.running_score().values()) for run in runs])
            mean, sd = curves.mean(0), curves.std(0, ddof=min(1, len(runs) - 1))
            marker = "*" if len(domains) == 1 else ""
            lines += axes.plot(domains, mean, marker=marker, **line_style(number))
            axes.fill_between(domains, mean - sd, mean + sd, color=f"C{number}", alpha=0.12, linewidth=0)
        axes.legend(lines, groups, loc="center left", bbox_to_anchor=(1, 0.5), ncols=1 + len(groups) // 25)
    return chart


def mean_matrix(runs: Seeds) -> NDArray[np.float64]:
    return np.array([run.results.matrix for run in runs], dtype=float).mean(0)  # None becomes a blank


def heat_map(runs: Seeds, everyone: Iterable[Seeds]) -> Chart:
    """Its colours mean the same as those of `everyone` who has this kind of score."""
    alike = [
        mean_matrix(each).ravel() for each in everyone if each[0].results.target == runs[0].results.target
    ]
    scale = Normalize(*np.nanpercentile(np.concatenate(alike), [0, 100]))
    chart = Chart(f"Test {'MAE' if runs[0].results.target else 'accuracy (%)'}, mean over seeds")
    rows, columns = (matrix := mean_matrix(runs)).shape
    with drawing(chart, "domain tested", "domains learned") as axes:
        extent = (0.5, columns + 0.5, columns + 0.5, columns - rows + 0.5)
        axes.figure.colorbar(
            axes.imshow(matrix, norm=scale, extent=extent, aspect="auto", interpolation="none")
        )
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


@contextmanager
def canvas(chart: Chart, size: tuple[float, float]) -> Iterator[Figure]:
    with mpl.rc_context(STYLE):
        yield (figure := Figure(size, layout="constrained"))
        figure.savefig(svg := BytesIO(), format="svg", dpi=150, metadata={"Date": None})
    chart.url = f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"


@contextmanager
def drawing(chart: Chart, across: str, up: str, size: tuple[float, float] = (4.2, 3.2)) -> Iterator[Axes]:
    with canvas(chart, size) as figure:
        axes = figure.add_subplot(xlabel=across, ylabel=up)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        yield axes


def line_style(number: int) -> dict[str, Any]:
    """A row of the table has the same one in every picture of its data."""
    return {"color": f"C{number}", "linestyle": DASHES[number // 10 % len(DASHES)]}
