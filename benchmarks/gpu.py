"""Everything that needs a GPU: graph against eager steps, the costliest kernels, and the paper's runs."""

from pathlib import Path
from statistics import fmean, pstdev
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from common import ready_device, ready_step, side_by_side, timed_command
from torch.profiler import profile

from cltool.neural.training.device import environment

PAPER = {"rmnist": 86.64, "pmnist": 92.67}


def main(
    source: Annotated[Path | None, typer.Option(help="A local MNIST, in place of the download.")] = None,
    seeds: Annotated[int, typer.Option(help="Runs of each paper preset; 0 times the steps alone.")] = 3,
    device: Annotated[str, typer.Option(help="cpu rehearses this script.")] = "cuda",
    steps: Annotated[int | None, typer.Option(help="Steps a domain, to shorten a rehearsal.")] = None,
) -> None:
    where = ready_device(device)
    print(environment(where))
    jobs = {name: ready_step("udil", where, {"train.graphs": name == "graph"}) for name in ("graph", "eager")}
    times = side_by_side(jobs, where, calls=steps or 200, rounds=5)
    print(f"udil step: {1e3 * times['graph']:.3f} ms as a graph, {1e3 * times['eager']:.3f} ms eagerly")
    print(f"  {times['eager'] / times['graph']:.1f} times as fast (target 5)")

    with profile() as trace:
        side_by_side({"eager": jobs["eager"]}, where, calls=5, rounds=1)
    print("Kernels of 10 steps")
    print(trace.key_averages().table(sort_by=f"self_{where.type}_time_total", row_limit=25))

    local = ["--source", source] if source else []
    options = [*local, "--device", device, "--json", *(["--set", f"train.steps={steps}"] if steps else [])]
    for preset, published in PAPER.items() if seeds else []:
        timed_command("prepare", preset, *local)  # so that the runs are timed with their stream cached
        scores = []
        for seed in range(seeds):
            with TemporaryDirectory() as folder:
                run = timed_command(
                    "train", "udil", "--preset", preset, "--seed", seed, "--out", folder, *options
                )
            scores.append(run.result["acc"])
            print(
                f"{preset}, seed {seed}: ACC {scores[-1]:.2f} in {run.seconds:.0f} s, of which "
                f"{run.result['train_seconds']:.0f} s in {run.result['steps']:,} steps"
            )
        print(f"{preset}: ACC {fmean(scores):.2f} ± {pstdev(scores):.2f} (paper: {published})")


if __name__ == "__main__":
    typer.run(main)
