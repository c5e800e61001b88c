"""Three trials for each of CoSCL's baselines, alone and with five learners, on a shortened CIFAR-100-SC."""

import logging
from pathlib import Path
from typing import Annotated

import typer

import cltool

SHORTENED = {
    "stream.domains": 4,
    "stream.max_train": 600,
    "model.resolution": 16,
    "train.epochs": 12,
    "train.validation": 0.2,
    "train.scoring": "final",
    "memory.size": 500,
}
RATES, OF_EWC = ("train.lr", [3e-4, 1e-3, 3e-3]), ("method.strength", [1600, 8000, 40000])
TRIALS = {
    "finetune": RATES,
    "ewc": OF_EWC,
    "mas": ("method.strength", [0.64, 3.2, 16]),
    "si": ("method.strength", [1.6, 8, 40]),
    "rwalk": ("method.strength", [5, 25, 128]),
    "cpr": OF_EWC,
    "agscl": ("method.strength", [128, 640, 3200]),
    "hat": ("method.sparsity", [0.8, 20, 500]),
    "er": RATES,
    "afec": OF_EWC,
    "pnc": OF_EWC,
}


def main(
    source: Annotated[Path, typer.Argument(help="CIFAR-100, or a part of it.")],
    out: Annotated[Path, typer.Option(help="The folder for the trials.")],
    methods: Annotated[str, typer.Option(help="Separated by commas.")] = ",".join(TRIALS),
    jobs: int = 1,
) -> None:
    """Print each winner's value and test ACC, and every trial's validation ACC."""
    logging.disable(logging.WARNING)
    for method in methods.split(","):
        key, values = TRIALS[method]
        for learners in (1, 5):
            settings = SHORTENED | {"model.learners": learners}
            result = cltool.sweep(
                "cifar100-sc-fast",
                [method],
                out=out,
                grid={key: values},
                settings=settings,
                source=source,
                jobs=jobs,
            )
            (best,) = result.best
            scores = " ".join(f"{row.figures['validation_acc'].mean:.1f}" for row in result.rows)
            chosen = f"{key} = {best.settings[key]:g}, ACC {best.figures['acc'].mean:.1f}"
            print(f"{method}, {learners} learner(s): {chosen}; validation {scores}", flush=True)


if __name__ == "__main__":
    typer.run(main)
