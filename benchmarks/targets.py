"""The `table` preset on a numeric target: hourly bike hire, by quarter."""

import logging
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

import typer
from data_sets import BIKE

import cltool


def main(data: Path, methods: str = "udil-plus,derpp,er,ranpac,finetune,joint", seeds: int = 3) -> None:
    """DATA is the folder with bike.csv.gz."""
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as folder:
        stream = cltool.prepare(
            "table", source=data / "bike.csv.gz", out=Path(folder, "bike.h5"), **BIKE
        ).path
        for method in methods.split(","):
            runs = [
                cltool.train(method, "table", stream=stream, out=Path(folder, f"{method}{seed}"), seed=seed)
                for seed in range(seeds)
            ]
            errors, forgetting = [run.mae for run in runs], fmean(run.forgetting or 0 for run in runs)
            print(
                f"{method}: MAE {fmean(errors):.1f} ± {stdev(errors) if seeds > 1 else 0:.1f}, "
                f"forgetting {forgetting:.1f}, baseline {runs[0].baseline.mae:.1f}; by seed {errors}",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
