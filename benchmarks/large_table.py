"""Time and peak memory for a generated CSV of a million rows and 50 columns, and for a quarter of it."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from common import timed_command
from pyarrow.csv import write_csv

ROWS, NUMBERS = 1_000_000, 46


def generated() -> pa.Table:
    random = np.random.default_rng(0)
    columns = {f"x{number}": random.normal(size=ROWS).round(4) for number in range(NUMBERS)}
    names = {name: random.choice([f"{name}{n}" for n in range(10)], ROWS) for name in ("site", "a", "b")}
    return pa.table(columns | names | {"label": np.where(columns["x0"] > 0, "up", "down")})


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        whole, quarter, stream, run = (Path(folder, name) for name in ("1.csv", "4.csv", "s.h5", "run"))
        write_csv(table := generated(), whole)
        write_csv(table[: ROWS // 4], quarter)
        commands = {
            "prepare": [
                "prepare",
                "table",
                "--source",
                whole,
                "--label",
                "label",
                "--domain",
                "site",
                "--out",
                stream,
            ],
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
            "predict a quarter": ["predict", run, quarter, "--out", Path(folder, "a.csv")],
            "predict": ["predict", run, whole, "--out", Path(folder, "b.csv")],
        }
        print(f"{whole.stat().st_size / 1e6:.0f} MB")
        for title, words in commands.items():
            timed = timed_command(*words)
            print(f"{title}: {timed.seconds:.1f} s, {timed.peak_bytes / 1e9:.2f} GB", flush=True)
