"""Whole commands on generated tables, long and wide, beside the call `pandas.read_csv` on the same file."""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd
import pyarrow as pa
from common import timed_command
from pyarrow.csv import write_csv

ROWS, COLUMNS = 1_000_000, 50


def generated(rows: int, columns: int) -> pa.Table:
    random = np.random.default_rng(0)
    numbers = {f"x{number}": random.normal(size=rows).round(4) for number in range(columns - 4)}
    names = {name: random.choice([f"{name}{n}" for n in range(10)], rows) for name in ("site", "a", "b")}
    return pa.table(numbers | names | {"label": np.where(numbers["x0"] > 0, "up", "down")})


def pandas_seconds(path: Path) -> float:
    start = perf_counter()
    pd.read_csv(path)
    return perf_counter() - start


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        long, quarter, wide, stream, run = (
            Path(folder, name) for name in ("1.csv", "4.csv", "w.csv", "s.h5", "run")
        )
        write_csv(table := generated(ROWS, COLUMNS), long)
        write_csv(table[: ROWS // 4], quarter)
        write_csv(generated(300, 10_000), wide)
        print(
            f"pandas.read_csv, {long.stat().st_size / 1e6:.0f} MB: {(baseline := pandas_seconds(long)):.1f} s"
        )
        prepare = ["prepare", "table", "--label", "label", "--domain", "site", "--source"]
        commands = {
            "prepare (target 2.5 times)": [*prepare, long, "--out", stream],
            "train": [
                "train",
                "er",
                "--preset",
                "table",
                "--stream",
                stream,
                "--out",
                run,
                "--stop-after",
                1,
            ],
            "predict (target 3 times)": ["predict", run, long, "--out", Path(folder, "a.csv")],
            "predict a quarter": ["predict", run, quarter, "--out", Path(folder, "b.csv")],
            "prepare 10,000 columns (target 10 s)": [*prepare, wide, "--out", Path(folder, "w.h5")],
        }
        for title, words in commands.items():
            timed = timed_command(*words)
            seconds, peak = timed.seconds, timed.peak_bytes / 1e9
            print(f"{title}: {seconds:.1f} s, {seconds / baseline:.2f} times, {peak:.2f} GB", flush=True)
