"""The pictures of how runs learned, for the HTML page and as files."""

import warnings
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from math import ceil
from statistics import fmean
from textwrap import fill
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from cltool.reports.finished_run import FinishedRun
from cltool.text import printable

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is a $
    "svg.fonttype": "none",
    "svg.hashsalt": "cltool",
    "pdf.fonttype": 42,  # publishers refuse Type 3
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
    is_wide: bool = False
    figure: Figure | None = None

    def image(self, form: str) -> bytes:
        """The same bytes for the same picture."""
        assert self.figure
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(form)
        with mpl.rc_context(STYLE), warnings.catch_warnings():
            if form == "svg":  # whose text is set in the viewer's own fonts
                warnings.filterwarnings("ignore", "Glyph .* missing")
            self.figure.savefig(
                file := BytesIO(), format=form, dpi=150 if form == "svg" else 300, metadata=undated
            )
        return file.getvalue()

    @property
    def url(self) -> str:
        return f"data:image/svg+xml;base64,{b64encode(self.image('svg')).decode()}"


def figure_of(name: str, benchmarks: Mapping[str, Mapping[str, Seeds]]) -> Chart:
    """For a paper: `curves` has a panel for each benchmark, and `matrix` one for each method on each."""
    if name == "curves":
        titles = list(dict.fromkeys(title for rows in benchmarks.values() for title in rows))
        with _panels(chart := Chart(name), len(benchmarks), (3.4, 2.6), margin=1.6) as (figure, panels):
            lines: dict[str, Line2D] = {}
            for axes, (benchmark, rows) in zip(panels, benchmarks.items(), strict=True):
                lines |= {title: _curve(axes, runs, titles.index(title)) for title, runs in rows.items()}
                axes.set_title(fill(benchmark, 40))
            labels = [fill(title, 28) for title in lines]
            figure.legend(lines.values(), labels, loc="outside right upper", ncols=1 + len(labels) // 14)
        return chart
    matrices = [
        (benchmark, title, runs) for benchmark, rows in benchmarks.items() for title, runs in rows.items()
    ]
    with _panels(chart := Chart(name), len(matrices), (3.2, 2.7)) as (figure, panels):
        for axes, (benchmark, title, runs) in zip(panels, matrices, strict=True):
            figure.colorbar(_matrix(axes, runs, benchmarks[benchmark].values()), label=score_label(runs))
            axes.set_title(fill(f"{title}, {benchmark}", 34))
    return chart


def score_label(runs: Seeds) -> str:
    return "MAE" if runs[0].results.target else "ACC (%)"


def accuracy_over_domains(groups: Mapping[str, Seeds]) -> Chart:
    title = f"{score_label(next(iter(groups.values())))} on the domains learned so far"
    has_spread = any(len(runs) > 1 for runs in groups.values())
    chart = Chart(f"{title}: mean ± sd over seeds" if has_spread else title, is_wide=True)
    with drawing(chart, "", "", size=(12, 4)) as axes:
        lines = [_curve(axes, runs, number) for number, runs in enumerate(groups.values())]
        axes.legend(lines, groups, loc="center left", bbox_to_anchor=(1, 0.5), ncols=1 + len(groups) // 25)
    return chart


def heat_map(runs: Seeds, everyone: Iterable[Seeds]) -> Chart:
    chart = Chart(f"Test {score_label(runs)}" + (", mean over seeds" if len(runs) > 1 else ""))
    with drawing(chart, "", "") as axes:
        axes.figure.colorbar(_matrix(axes, runs, everyone))
    return chart


def _curve(axes: Axes, runs: Seeds, number: int) -> Line2D:
    scores = [run.running_score() for run in runs]
    domains = [learned for learned in scores[0] if all(learned in own for own in scores)]
    curves = np.array([[own[learned] for learned in domains] for own in scores], dtype=float)
    mean, sd = curves.mean(0), curves.std(0, ddof=min(1, len(runs) - 1))
    axes.fill_between(domains, mean - sd, mean + sd, color=f"C{number}", alpha=0.12, linewidth=0)
    axes.set(xlabel="domains learned", ylabel=score_label(runs))
    axes.xaxis.set_major_locator(whole_numbers())
    marker = "*" if len(domains) == 1 else "." if len(domains) < 10 else ""
    return axes.plot(domains, mean, marker=marker, **line_style(number))[0]


def _mean_matrix(runs: Seeds) -> NDArray[np.float64]:
    return np.array([run.results.matrix for run in runs], dtype=float).mean(0)  # None becomes a blank


def _matrix(axes: Axes, runs: Seeds, everyone: Iterable[Seeds]) -> AxesImage:
    """Its colours mean the same as those of `everyone` who has this kind of score."""
    results = runs[0].results
    alike = np.concatenate(
        [_mean_matrix(other).ravel() for other in everyone if other[0].results.target == results.target]
    )
    scale = Normalize(known.min(), known.max()) if len(known := alike[~np.isnan(alike)]) else None
    rows, columns = (matrix := _mean_matrix(runs)).shape
    extent = (0.5, columns + 0.5, results.learned + 0.5, results.learned - rows + 0.5)
    is_reordered = len({run.repeat[1] for run in runs}) > 1
    axes.set(xlabel="domain tested, by its place in each order" if is_reordered else "domain tested")
    axes.set(ylabel="domains learned")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(whole_numbers())
    return axes.imshow(matrix, norm=scale, extent=extent, aspect="auto", interpolation="none")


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
        chart.figure = Figure(size, layout="constrained")
        yield chart.figure


@contextmanager
def _panels(
    chart: Chart, count: int, size: tuple[float, float], margin: float = 0
) -> Iterator[tuple[Figure, list[Axes]]]:
    """Each of `size` inches, up to three in a row."""
    across, down = min(count, 3), ceil(count / 3)
    with canvas(chart, (across * size[0] + margin, down * size[1])) as figure:
        yield figure, [figure.add_subplot(down, across, place + 1) for place in range(count)]


@contextmanager
def drawing(chart: Chart, across: str, up: str, size: tuple[float, float] = (4.2, 3.2)) -> Iterator[Axes]:
    with canvas(chart, size) as figure:
        axes = figure.add_subplot(xlabel=printable(across), ylabel=printable(up))
        axes.xaxis.set_major_locator(whole_numbers())
        yield axes


def whole_numbers() -> MaxNLocator:
    return MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)


def line_style(number: int) -> dict[str, Any]:
    """A row of the table has the same one in every picture of its data."""
    return {"color": f"C{number}", "linestyle": DASHES[number // 10 % len(DASHES)]}
