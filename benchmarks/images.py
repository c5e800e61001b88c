"""The `images` preset on PACS, as whole commands."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from common import timed_command


def main(
    data: Path,
    methods: str = "ranpac,udil-plus,er,finetune,joint",
    seeds: str = "0",
    encoder: str = "resnet18.a1_in1k",
) -> None:
    """DATA is the folder with pacs64.tar.gz. The first run also computes the features."""
    with TemporaryDirectory() as folder:
        os.environ["CLTOOL_HOME"], stream = folder, Path(folder, "stream.h5")
        timed_command("prepare", "images", "--source", data / "pacs64.tar.gz", "--out", stream)
        options = [
            "--preset",
            "images",
            "--stream",
            stream,
            "--out",
            Path(folder, "run"),
            "--force",
            "--json",
        ]
        options += ["--set", f"model.encoder={encoder}", "--set", "train.calibration=0"]
        for seed in seeds.split(","):
            for method in methods.split(","):
                run = timed_command("train", method, *options, "--seed", seed)
                acc, forgetting = run.result["acc"], run.result["forgetting"] or 0
                print(
                    f"{method}, seed {seed}: ACC {acc:.2f}, forgetting {forgetting:.2f}, {run.seconds:.0f} s"
                )


if __name__ == "__main__":
    typer.run(main)
