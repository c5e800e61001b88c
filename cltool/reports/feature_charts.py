"""The two halves of the UDIL paper's Figure 1: HD-Balls in three dimensions, and methods' features."""

from collections.abc import Iterator, Mapping
from math import ceil
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from cltool.data.benchmarks.hdballs import HdBalls
from cltool.data.settings import BallsSettings
from cltool.reports.charts import Chart, canvas
from cltool.runs.eval_data import EvalData

SAMPLES = 2000
"""Over all domains."""
PANELS = 5
"""In a row."""


class Points(NamedTuple):
    places: NDArray[np.floating]
    labels: NDArray[Any]
    domains: NDArray[np.integer]
    """From 1."""

    def shuffled(self) -> "Points":
        """Or the last domain would hide the others."""
        order = np.random.default_rng(0).permutation(len(self.labels))
        return Points(self.places[order], self.labels[order], self.domains[order])


def principal_components(eval_data: EvalData) -> Points | None:
    """Test samples of each domain, placed on the two main axes of a network's last features."""
    from cltool.analysis.networks import as_samples, network_learner, network_of  # which need torch

    loaded, parts = eval_data.loaded, []
    most = max(2, SAMPLES // loaded.learned)
    with network_learner(loaded).running():
        for number in range(loaded.learned):
            if batch := eval_data.test(number):
                samples = as_samples(batch)
                shown = samples.take(samples.index[:: ceil(len(samples) / most)])
                features = network_of(loaded).features(shown.x)
                parts.append((features.numpy(), shown.y.numpy(), np.full(len(shown), number + 1)))
    if not parts:
        return None
    places, labels, domains = map(np.concatenate, zip(*parts, strict=True))
    centred = places - places.mean(0)
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, [-1, -min(2, centred.shape[1])]]
    return Points(centred @ axes, labels, domains)


def feature_maps(methods: Mapping[str, Points]) -> Iterator[Chart]:
    """Side by side: above by domain, and below by label."""
    for start in range(0, len(methods), PANELS):
        chart = Chart("PCA of each last model's features on test samples, for the first seed", is_wide=True)
        with canvas(chart, (12, 4.8)) as figure:
            grid = figure.subplots(2, PANELS, subplot_kw={"xticks": [], "yticks": []})
            shown = list(methods.items())[start : start + PANELS]
            for column, (title, points) in zip(grid.T, shown, strict=False):
                column[0].set_title(fill(title, 34), fontsize=9)
                dots = _by_domain_and_label(column, points)
            for row, scatter, name in zip(grid, dots, ("domain", "label"), strict=True):
                _legend(row[len(shown) - 1], scatter, name)
            for axes in grid[:, len(shown) :].flat:
                axes.set_axis_off()
        yield chart


def balls_in_three_dimensions(seed: int) -> Chart:
    settings = BallsSettings(kind="hdballs", seed=seed, domains=3, samples=500, dimensions=3)
    balls = [domain.train for domain in HdBalls(settings).build([]).domains]
    places = np.concatenate([slab for ball in balls for slab in ball.slabs])
    points = Points(places, np.concatenate([ball.y for ball in balls]), np.repeat([1, 2, 3], len(balls[0].y)))
    around, down = np.meshgrid(np.linspace(0, 2 * np.pi, 25), np.linspace(0, np.pi, 13))
    sphere = np.cos(around) * np.sin(down), np.sin(around) * np.sin(down), np.cos(down)
    chart = Chart(
        "HD-Balls as it would be with three domains in three dimensions. Label 1 is outside.", is_wide=True
    )
    with canvas(chart, (12, 3.6)) as figure:
        pair = figure.subplots(1, 2, subplot_kw={"projection": "3d"})
        for axes, dots, name in zip(
            pair, _by_domain_and_label(pair, points), ("domain", "label"), strict=True
        ):
            axes.plot_wireframe(*sphere, color="grey", linewidth=0.3)
            axes.set_aspect("equal")
            axes.set_box_aspect(axes.get_box_aspect(), zoom=1.4)
            axes.set_axis_off()
            dots.set_depthshade(False)
            _legend(axes, dots, name)
    return chart


def _by_domain_and_label(pair: Any, points: Points) -> list[Any]:
    places, labels, domains = points.shuffled()
    return [
        axes.scatter(*places.T, c=colours, s=5, cmap=palette, linewidths=0, rasterized=True)
        for axes, colours, palette in zip(pair, (domains, labels), ("viridis", "rainbow"), strict=True)
    ]


def _legend(axes: Any, dots: Any, name: str) -> None:
    ticks = MaxNLocator(5, integer=not (dots.get_array() % 1).any())
    axes.figure.colorbar(dots, ax=axes, label=name, ticks=ticks, shrink=0.8)
