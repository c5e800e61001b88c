"""The UDIL step beside the machine's matrix product, and the ER step beside a plain loop and Avalanche."""

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import torch
import typer
from common import DOMAIN_ROWS, ready_device, ready_step, side_by_side
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from cltool.neural.training.device import environment


def plain_er_step(fused: bool) -> Callable[[], None]:
    """ER as anyone would write it, with float data already in a tensor."""
    model = nn.Sequential(nn.Linear(784, 800), nn.ReLU(), nn.Linear(800, 800), nn.ReLU(), nn.Linear(800, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5, fused=fused)
    x, y = torch.rand(DOMAIN_ROWS, 784), torch.randint(10, (DOMAIN_ROWS,))
    memory_x, memory_y = torch.rand(400, 784), torch.randint(10, (400,))

    def step() -> None:
        rows, slots = torch.randint(DOMAIN_ROWS, (128,)), torch.randint(400, (128,))
        logits = model(torch.cat([x[rows], memory_x[slots]]))
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, torch.cat([y[rows], memory_y[slots]])).backward()
        optimizer.step()

    return step


def main(
    avalanche: Annotated[
        Path | None, typer.Option(help="The Python of an environment with avalanche-lib.")
    ] = None,
) -> None:
    cpu = ready_device("cpu")
    print(environment(cpu))

    udil = ready_step("udil", cpu)
    with FlopCounterMode(display=False) as counter:
        udil()
    left, right, product = torch.randn(528, 800), torch.randn(800, 800), torch.empty(528, 800)
    times = side_by_side({"udil": udil, "matmul": lambda: torch.mm(left, right, out=product)}, cpu)
    work, speed = counter.get_total_flops(), 2 * 528 * 800 * 800 / times["matmul"]
    print(f"matmul, 528 x 800 x 800: {speed / 1e9:.0f} GFLOP/s")
    print(f"udil step, 128 + 400 rows: {work / 1e9:.2f} GFLOP in {1e3 * times['udil']:.1f} ms")
    print(f"  {times['udil'] * speed / work:.2f} times what matmul needs for that work (target 1.3)")

    steps = {
        "cltool": ready_step(
            "er", cpu, {"memory.batch_size": 128, "train.optimizer": "adam", "train.lr": 1e-5}
        ),
        "plain loop": plain_er_step(fused=False),
        "plain loop, fused Adam": plain_er_step(fused=True),
    }
    times = side_by_side(steps, cpu)
    if avalanche:
        script = Path(__file__).with_name("avalanche_er.py")
        output = subprocess.check_output([avalanche, script, str(torch.get_num_threads())], text=True)
        times |= {
            name: float(seconds) for name, _, seconds in (line.partition("=") for line in output.splitlines())
        }
    print("er step, 128 + 128 rows (targets: 1.15 of the plain loop, 0.25 of Avalanche)")
    for name, seconds in times.items():
        print(f"  {name}: {1e3 * seconds:.1f} ms; cltool takes {times['cltool'] / seconds:.2f} of that")


if __name__ == "__main__":
    typer.run(main)
