"""What 20 monthly updates of a 3 MB table cost, in time after start-up and on disk."""

import logging
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd
import typer

import cltool

MONTHS, ROWS, COLUMNS = 20, 1500, 15


def month(number: int, folder: Path) -> Path:
    random = np.random.default_rng(number)
    table = pd.DataFrame(random.normal(number / 10, size=(ROWS, COLUMNS)).round(3)).add_prefix("x")
    table["site"] = random.choice(["north", "south", "west"], ROWS)
    table["label"] = np.where(table.x0 - table.x1 + random.normal(size=ROWS) > 0, "yes", "no")
    table.to_csv(path := folder / f"month{number + 1}.csv", index=False)
    return path


def main(method: str = "ranpac") -> None:
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as name:
        folder, seconds = Path(name), []
        first, *later = files = [month(number, folder) for number in range(MONTHS)]
        stream = cltool.prepare("table", source=first, label="label", out=folder / "stream.h5").path
        cltool.train(method, "table", stream=stream, out=(run := folder / "run"), device="cpu")
        for file in later:
            start = perf_counter()
            cltool.update(run, file, device="cpu")
            seconds.append(perf_counter() - start)
        data, stored = (sum(file.stat().st_size for file in each) / 1e6 for each in (files, run.rglob("*.*")))
        print(f"An update: {median(seconds):.2f} s, and {seconds[-1]:.2f} s for the last.")
        print(f"{data:.1f} MB of tables make a run of {stored:.1f} MB.")


if __name__ == "__main__":
    typer.run(main)
