"""What blend costs in time, memory and disk, as ratios. The runs that it starts from are kept in WORK."""

import logging
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import pandas as pd
import typer
from common import timed_command
from table_learners import fit_lightgbm
from tables import load_table

import cltool

REFIT = """
import sys, lightgbm, pandas
rows = pandas.read_csv(sys.argv[1], dtype=dict.fromkeys(["carrier", "origin", "dest"], "category"))
model = lightgbm.LGBMClassifier(verbose=-1).fit(rows.drop(columns="target"), rows.target)
model.booster_.save_model(sys.argv[2])
"""
ROUNDS = 3


def seconds(job: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
    times = []
    for _ in range(ROUNDS):
        before()
        start = perf_counter()
        job()
        times.append(perf_counter() - start)
    return median(times)


def python(*words: object) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


def grown(run: Path, periods: list[pd.DataFrame]) -> Path:
    """A run that has learned these periods."""
    if not run.exists():
        stream = cltool.prepare(
            "table", source=periods[0], label="target", chunks=1, out=f"{run}.h5", force=True
        )
        cltool.train("blend", stream=stream.path, out=run)
    for number in range(cltool.evaluate(run).learned, len(periods)):
        cltool.update(run, periods[number], name=f"period {number + 1}", no_default_gates=True)
    return run


def update_seconds(run: Path, rows: pd.DataFrame, as_command: bool) -> float:
    """The updated run is left beside the other, as `updated`."""
    copy, file = run.with_name("updated"), run.with_name("new.csv")
    rows.to_csv(file, index=False)

    def reset() -> None:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(run, copy)

    if as_command:
        return seconds(lambda: python("-m", "cltool", "update", copy, file, "--no-default-gates"), reset)
    return seconds(lambda: cltool.update(copy, file, no_default_gates=True), reset)


def report(what: str, own: float, other: float) -> None:
    print(f"{what}: {own:.2f} / {other:.2f} = {own / other:.2f}", flush=True)


def twelfth(data: Path, work: Path) -> None:
    table = load_table(data, "flights", None)
    run, rows = grown(work / "months", table.periods[:-1]), pd.concat(table.periods)
    rows.to_csv(work / "year.csv", index=False)
    report(
        "12th update / LightGBM's refit, as calls",
        update_seconds(run, table.periods[-1], as_command=False),
        seconds(lambda: fit_lightgbm(table, rows)),
    )
    report(
        "12th update / LightGBM's refit, as commands",
        update_seconds(run, table.periods[-1], as_command=True),
        seconds(lambda: python("-c", REFIT, work / "year.csv", work / "model.txt")),
    )
    size = sum(path.stat().st_size for path in (work / "updated").rglob("*") if path.is_file())
    print(f"twelve months take {size / 1e6:.1f} MB")
    rows[:1].to_csv(work / "row.csv", index=False)
    report(
        "predict of one row / import torch",
        seconds(lambda: python("-m", "cltool", "predict", work / "updated", work / "row.csv")),
        seconds(lambda: python("-c", "import torch")),
    )


def hundred_and_twentieth(data: Path, work: Path) -> None:
    rows = pd.concat(load_table(data, "flights", None).periods)
    pieces = [piece for _, piece in rows.groupby(np.arange(len(rows)) * 120 // len(rows))]
    early = grown(work / "11 pieces", pieces[:11])
    if not (work / "119 pieces").exists():
        shutil.copytree(early, work / "119 pieces")
    report(
        "120th update / 12th, as calls, with flights in 120 pieces",
        update_seconds(grown(work / "119 pieces", pieces[:119]), pieces[119], as_command=False),
        update_seconds(early, pieces[11], as_command=False),
    )


def scaling(_: Path, work: Path) -> None:
    def cost(count: int, width: int) -> tuple[float, float]:
        x = np.random.default_rng(0).normal(size=(count, width)).astype(np.float32)
        rows = pd.DataFrame(x).add_prefix("x").assign(target=x[:, 0] * x[:, 1] + x[:, 2] > x[:, 3])
        stream = cltool.prepare("table", source=rows, label="target", out=work / "wide.h5", force=True)
        timed = timed_command("train", "blend", "--stream", stream.path, "--out", work / "wide", "--force")
        return timed.seconds, timed.peak_bytes / 1e9

    small = cost(20_000, 20)
    for what, large in ("rows", cost(200_000, 20)), ("columns", cost(20_000, 200)):
        report(f"ten times the {what} of 20,000 by 20, seconds", large[0], small[0])
        report(f"ten times the {what} of 20,000 by 20, GB", large[1], small[1])


PARTS = {"12th": twelfth, "scaling": scaling, "120th": hundred_and_twentieth}


def main(data: Path, work: Path, parts: str = ",".join(PARTS)) -> None:
    """DATA is the folder with the flights. Each time is the median of three, but for the scaling."""
    logging.disable(logging.WARNING)
    work.mkdir(parents=True, exist_ok=True)
    for part in parts.split(","):
        PARTS[part](data, work)


if __name__ == "__main__":
    typer.run(main)
