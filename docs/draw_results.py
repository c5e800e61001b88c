"""Draws accuracy-against-time.svg from runs.csv."""

from pathlib import Path

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cltool.reports.charts import STYLE

DOCS = Path(__file__).parent
PANELS = {"rmnist-fast": "R-MNIST", "pmnist-fast": "P-MNIST"}
TIMED_ON = "Zen 4"  # seconds do not compare across machines
SECONDS = (50, 70, 100, 150, 200, 300)


def draw(axes: Axes, runs: pd.DataFrame) -> None:
    """A numbered dot for each method and variant, from the best mean over seeds down. A line if untimed."""
    means = runs.groupby(["method", "variant"])[["cpu_seconds", "acc"]].mean()
    for rank, ((method, variant), (seconds, acc)) in enumerate(
        means.sort_values("acc", ascending=False).iterrows(), 1
    ):
        name = f"{rank}  {method}" + (f", {variant}" if variant else "")
        colour = "C0" if method == "udil-plus" else "C1"
        if pd.isna(seconds):
            axes.axhline(acc, color=colour, linestyle=":", label=f"{name} (not timed on the {TIMED_ON})")
            continue
        axes.plot(seconds, acc, "o", color=colour, markersize=5, label=name)
        offset = (0, 4 if rank % 2 else -10)  # neighbours in rank are often neighbours on the page
        axes.annotate(str(rank), (seconds, acc), offset, textcoords="offset points", ha="center", fontsize=7)
    axes.set_xscale("log")
    axes.set_xticks(SECONDS, labels=map(str, SECONDS))
    axes.minorticks_off()
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8, handletextpad=0, labelspacing=0.25)


if __name__ == "__main__":
    runs = pd.read_csv(DOCS / "runs.csv").fillna({"variant": ""}).query("not variant.str.contains('five')")
    runs["cpu_seconds"] = runs.cpu_seconds.where(runs.machine == TIMED_ON)
    with rc_context(STYLE):
        figure = Figure((10, 11), layout="constrained")
        for axes, (preset, title) in zip(figure.subplots(len(PANELS)), PANELS.items(), strict=True):
            axes.set(title=title, xlabel="processor seconds for the whole run", ylabel="ACC (%)")
            draw(axes, runs[runs.preset == preset])
        figure.savefig(DOCS / "accuracy-against-time.svg", metadata={"Date": None})
