"""Everything that needs a GPU, in parts that are each meant to take under ten minutes on a card.

No part but `paper` downloads anything. `--device cpu` rehearses a part.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from time import perf_counter
from typing import Annotated, Any

import pytest
import timm
import typer
from common import ready_device, ready_step, side_by_side, timed_command
from safetensors.torch import save_file
from torch.profiler import profile

import cltool
from cltool.config.networks import ENCODERS, GROUPED
from cltool.config.registry import METHODS
from cltool.errors import Unsuited, describe
from cltool.learners.registry import is_network
from cltool.neural.training.cuda_graph import WARM_UP_STEPS
from cltool.neural.training.device import environment

TESTS = Path(__file__).parents[1] / "tests"
PUBLISHED = {"rmnist": "86.64 ± 0.69, and our target is 30 s on an H100", "pmnist": "92.67 ± 0.11"}
BACKBONES = ("vit_tiny_patch16_224", "resnet18")
USES = {"frozen": {}, "adapters": {"model.adapter": "lora"}, "fine-tuned": {"model.frozen": False}}
# Enough steps to record a graph and replay it.
FEW_STEPS = {"train.steps": WARM_UP_STEPS + 2, "train.batch_size": 4, "memory.batch_size": 4}
FEW_SAMPLES = {"stream.domains": 2, "stream.max_train": 50, "stream.max_test": 10}

Device = Annotated[str, typer.Option(help="cpu rehearses this part.")]
app = typer.Typer(help=__doc__, add_completion=False)


@app.command()
def tests(jobs: int = 8) -> None:
    """Run the tests that are marked gpu, the slow ones too. Without a card they are skipped."""
    raise typer.Exit(pytest.main([str(TESTS), "-q", "-m", "gpu", f"--numprocesses={jobs}"]))


@app.command()
def step(
    device: Device = "cuda", calls: Annotated[int, typer.Option(help="Steps in a round.")] = 200
) -> None:
    """Time the UDIL step as a graph and eagerly, and list its costliest kernels."""
    where = ready_device(device)
    print(environment(where))
    jobs = {name: ready_step("udil", where, {"train.graphs": name == "graph"}) for name in ("graph", "eager")}
    times = side_by_side(jobs, where, calls=calls, rounds=5)
    print(f"udil step: {1e3 * times['graph']:.3f} ms as a graph, {1e3 * times['eager']:.3f} ms eagerly")
    print(f"  {times['eager'] / times['graph']:.1f} times as fast (target 5)")
    with profile() as trace:
        side_by_side({"eager": jobs["eager"]}, where, calls=5, rounds=1)
    print("Kernels of 10 steps")
    print(trace.key_averages().table(sort_by=f"self_{where.type}_time_total", row_limit=25))


@app.command()
def paper(
    preset: Annotated[str, typer.Argument(help=" or ".join(PUBLISHED))],
    source: Annotated[Path | None, typer.Option(help="A local MNIST, in place of the download.")] = None,
    seed: int = 0,
    device: Device = "cuda",
    steps: Annotated[int | None, typer.Option(help="Steps a domain, to shorten a rehearsal.")] = None,
) -> None:
    """Time one run of udil as published, with its stream prepared beforehand."""
    if preset not in PUBLISHED:
        raise typer.BadParameter(f"Choose from: {', '.join(PUBLISHED)}.")
    options = ["--preset", preset, "--seed", seed, "--device", device, "--json"]
    options += ["--source", source] if source else []
    with TemporaryDirectory() as folder:
        train = partial(timed_command, "train", "udil", *options, "--out", folder, "--force")
        train("--set", "train.steps=1", "--set", "train.scoring=final", "--stop-after", 1)  # fills the cache
        run = train(*(["--set", f"train.steps={steps}"] if steps else []))
    results = run.result
    print(f"{preset}, seed {seed}: ACC {results['acc']:.2f}, forgetting {results['forgetting']:.2f}")
    print(f"  {run.seconds:.0f} s, of which {results['train_seconds']:.0f} s in {results['steps']:,} steps")
    print(f"  The paper has {PUBLISHED[preset]}.")


@app.command()
def methods(device: Device = "cuda") -> None:
    """Take a few steps of each method for networks, on the first stream and model that it accepts."""
    with TemporaryDirectory() as folder:
        train = partial(train_briefly, Path(folder), device)
        backbone = random_backbone(BACKBONES[0], Path(folder)) | {"train.flip": False}
        forms = [("rmnist-tiny", {}), ("cifar100-sc-tiny", {}), ("core50-tiny", backbone)]

        def on_first_suited(method: str) -> None:
            for preset, settings in forms:
                try:
                    return train(method, preset, settings | FEW_SAMPLES)
                except Unsuited as error:
                    refusal = error
            raise refusal

        networks = [entry.name for entry in METHODS if is_network(entry)]
        run_all({name: partial(on_first_suited, name) for name in networks})


@app.command()
def encoders(device: Device = "cuda") -> None:
    """Take a few steps of udil-plus with every encoder, and with each use of a pretrained one."""
    with TemporaryDirectory() as folder:
        train = partial(train_briefly, Path(folder), device, "udil-plus")
        run_all({name: partial(train, *form) for name, *form in encoder_forms(Path(folder))})


def encoder_forms(folder: Path) -> Iterator[tuple[Any, ...]]:
    """A name for each, and the arguments of `train_briefly`."""
    pictures = FEW_SAMPLES | {"stream.size": 64, "model.channels": 16}
    for name in ENCODERS.names:
        for learners in (1, 5) if name in ("mlp", *GROUPED) else (1,):
            settings = pictures | {"model.encoder": name, "model.learners": learners}
            yield f"{name}, {learners} learner(s)", "core50-tiny", settings
    for name in BACKBONES:
        backbone = random_backbone(name, folder)
        for use, settings in USES.items():
            yield f"{name}, {use}", "core50-tiny", pictures | backbone | settings | {"train.flip": False}

    sys.path.append(str(TESTS))
    from hub_models import review_stream, text_encoder

    text_encoder(str(folder / "bert"))
    reviews = review_stream(out=folder / "reviews.h5")
    for use, settings in USES.items():
        yield f"BERT, {use}", "text", {"model.encoder": str(folder / "bert")} | settings, reviews


def random_backbone(name: str, folder: Path) -> dict[str, Any]:
    weights = folder / f"{name}.safetensors"
    save_file(timm.create_model(name).state_dict(), weights)
    return {"model.encoder": f"timm:{name}", "model.weights": str(weights)}


def train_briefly(
    folder: Path, device: str, method: str, preset: str, settings: dict[str, Any], stream: Path | None = None
) -> None:
    out = mkdtemp(dir=folder)
    cltool.train(method, preset, stream=stream, out=out, settings=FEW_STEPS | settings, device=device)


def run_all(jobs: dict[str, Callable[[], None]]) -> None:
    """A failure does not stop the others, since time on a card is short."""
    failed = []
    for name, job in jobs.items():
        start = perf_counter()
        try:
            job()
            print(f"{name}: {perf_counter() - start:.1f} s", flush=True)
        except Exception as error:
            failed.append(name)
            print(f"{name} FAILED: {describe(error)}", flush=True)
    print(f"{len(jobs) - len(failed)} of {len(jobs)} ran.")
    raise typer.Exit(1 if failed else 0)


if __name__ == "__main__":
    app()
