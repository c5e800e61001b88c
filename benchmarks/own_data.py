"""The `table` and `images` presets on four public data sets, as whole commands."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from common import timed_command

SETS = {
    "gas": ("table", "gas_drift.csv.gz", "--label gas --domain batch"),
    "occupancy": ("table", "occupancy", "--label Occupancy --time date --every day"),
    "electricity": ("table", "elec2.csv.gz", "--label class --chunks 10"),
    "pacs": ("images", "pacs64.tar.gz", ""),
}


def main(
    data: Path,
    sets: str = ",".join(SETS),
    methods: str = "ranpac,udil-plus,er,finetune,joint",
    seeds: str = "0",
    encoder: str = "resnet18.a1_in1k",
) -> None:
    """DATA is the folder with the files. The first run on images also computes their features."""
    for name in sets.split(","):
        kind, source, flags = SETS[name]
        with TemporaryDirectory() as folder:
            os.environ["CLTOOL_HOME"], stream = folder, Path(folder, "stream.h5")
            made = timed_command("prepare", kind, "--source", data / source, *flags.split(), "--out", stream)
            print(f"{name}: prepare {made.seconds:.0f} s")
            options = ["--preset", kind, "--stream", stream, "--json"]
            options += ["--set", f"model.encoder={encoder}"] if kind == "images" else []
            for seed in seeds.split(","):
                for method in methods.split(","):
                    run = timed_command(
                        "train", method, *options, "--seed", seed, "--out", Path(folder, "run"), "--force"
                    )
                    acc, forgetting = run.result["acc"], run.result["forgetting"] or 0
                    figures = f"ACC {acc:.2f}, forgetting {forgetting:.2f}, {run.seconds:.0f} s"
                    print(
                        f"{name}, {method}, seed {seed}: {figures}",
                        flush=True,
                    )


if __name__ == "__main__":
    typer.run(main)
