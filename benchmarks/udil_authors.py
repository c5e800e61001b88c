"""Run UDIL's step beside that of its authors' code, and compare the weights and the time.

Both start from the same weights and memory, and take the same batches of the next domain. The
authors' code (github.com/Wang-ML-Lab/unified-continual-learning, commit b631651) is only imported and run.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import chdir
from copy import deepcopy
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any
from unittest.mock import Mock

import torch
import typer
from common import ready_device, side_by_side
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader, TensorDataset

from cltool.config.presets import load_preset, resolve
from cltool.config.registry import find_method
from cltool.config.settings import RunSettings
from cltool.data.reader import open_stream
from cltool.neural.training.data import DomainData, load_domain
from cltool.neural.training.device import environment
from cltool.neural.training.flops import FlopCounter
from cltool.neural.training.products import prefers_onednn, prefers_sparse
from cltool.neural.training.trainer import Trainer
from cltool.runs.loaded_run import LoadedRun

COMPARED_STEPS = 20
FIRST_DOMAIN_STEPS = 300
"""At 30 times the preset's learning rate, these give a model that is worth distilling."""
VARIANTS = {"bfloat16": (True, True), "float32": (True, False), "one update": (False, False)}
"""For each of our steps, this says whether it takes two updates, and whether it has products in bfloat16."""

Step = Callable[[Tensor], object]


def trained_on_old_domains(stream_path: Path, settings: RunSettings) -> tuple[Trainer, DomainData]:
    """Return a trainer that has briefly learned all but the stream's last domain, and that last domain."""
    cpu = torch.device("cpu")
    with open_stream(stream_path) as stream:
        manifest = stream.manifest
        trainer = Trainer(find_method("udil"), settings, manifest.inputs, len(manifest.classes), 0, cpu)
        trainer.settings = settings.train.model_copy(update={"lr": 30 * settings.train.lr})
        last = len(manifest.domains) - 1
        for number in range(last):
            domain = load_domain(stream, [number], settings.train, cpu)
            trainer.learn_domain(replace(domain, steps=2 if number else FIRST_DOMAIN_STEPS))
        trainer.settings = settings.train
        return trainer, load_domain(stream, [last], settings.train, cpu)


def resumed(run: Path, stream_path: Path) -> tuple[Trainer, DomainData]:
    """Return the trainer of an unfinished run, and the stream's domain that it would learn next."""
    loaded = LoadedRun.open(run, to_learn=True)
    learner: Any = loaded.learner
    trainer = learner.trainer
    trainer.method.discriminator.moments = nn.ModuleList()  # The authors' Adam starts without them too.
    with open_stream(stream_path) as stream:
        return trainer, load_domain(stream, [loaded.learned], trainer.settings, trainer.device)


def begin_domain(trainer: Trainer, domain: DomainData) -> None:
    torch.manual_seed(0)  # for the discriminator's new output
    trainer.method.begin(domain)


def our_step(
    trainer: Trainer, domain: DomainData, two_updates: bool, bfloat16_products: bool
) -> tuple[Step, nn.Module]:
    """Begin the domain with one variant of our step, and return that step and its network."""
    method: Any = trainer.method
    method.two_updates = two_updates
    method.bfloat16_products = bfloat16_products
    begin_domain(trainer, domain)
    return trainer.loop.step_function(domain, torch.zeros(())), method.model


def import_authors_code(checkout: Path, domain: DomainData) -> tuple[Any, Any]:
    """Return the authors' classes for the method and the network, without their data sets or debugger."""
    data_set = SimpleNamespace(
        N_CLASSES_PER_TASK=domain.classes,
        N_TASKS=domain.number + 1,
        MAX_N_SAMPLES_PER_TASK=len(domain.samples),
        INDIM=(domain.samples.x[0].numel(),),
    )
    for unused in ("ipdb", "datasets.utils.validation"):
        sys.modules[unused] = Mock()
    sys.modules["datasets"] = Mock(get_dataset=lambda _: data_set)
    sys.path.insert(0, str(checkout.resolve()))
    with chdir(checkout):  # It finds its modules by listing the working directory.
        return import_module("models.udil").UDIL, import_module("backbones.mnistmlp").MNISTMLP


def authors_arguments(settings: RunSettings) -> SimpleNamespace:
    """Return the flags of the authors' scripts, with the values that the preset has for them."""
    method: Any = settings.method
    return SimpleNamespace(
        opt="adam",
        lr=settings.train.lr,
        buffer_size=settings.memory.size,
        buffer_batch_size=settings.memory.size,
        discriminator="mnistmlp",
        disc_hiddim=method.discriminator_width,
        disc_lr=method.discriminator_lr,
        disc_k=1,
        train_disc_inadv=False,
        task_weight_k=1,
        task_weight_lr=method.coefficient_lr,
        loop_k=1,
        encoder_lambda=method.adversarial,
        encoder_mu=method.feature_anchor,
        C=method.complexity,
        kd_loss_form="ce",
        kd_threshold=method.kd_threshold,
        loss_form="sum",
        supcon_lambda=method.contrastive,
        supcon_temperature=0.07,
        supcon_sim="l2",
        supcon_normed=False,
        supcon_first_domain=True,
        supcon_cross_domain=False,
    )


def authors_step(
    checkout: Path, trainer: Trainer, domain: DomainData, settings: RunSettings
) -> tuple[Step, nn.Module]:
    """Give the authors' method our weights and memory, and return its step and its network."""
    udil, mlp = import_authors_code(checkout, domain)
    ours: Any = trainer.method
    x = ours.model.preprocess(domain.samples.x).flatten(1)
    arguments = authors_arguments(settings)
    network = mlp(x.shape[1], settings.model.units, domain.classes, arguments)
    theirs = udil(network, F.cross_entropy, arguments, None)
    for source, target in [(ours.model, network), (ours.discriminator, theirs.disc)]:
        for given, taken in zip(source.parameters(), target.parameters(), strict=True):
            taken.data.copy_(given)
    for number in range(domain.number):
        is_of_domain = ours.memory.domain == number
        stored = ours.model.preprocess(ours.memory.x[is_of_domain]).flatten(1)
        labels = ours.memory.y[is_of_domain]
        with torch.no_grad():
            logits, _, features = network(stored, returnt="all")
        theirs.memory.update(stored, labels=labels, preds=logits, feats=features)
        theirs.past_errs.append((logits.argmax(1) != labels).float().mean().item())
    theirs.current_task = domain.number
    theirs.begin_task(DataLoader(TensorDataset(x, domain.samples.y, domain.samples.index), 1000), None)
    theirs.opt.zero_grad = partial(theirs.opt.zero_grad, set_to_none=False)  # as in their torch 1.12
    return lambda rows: theirs.observe((x[rows], domain.samples.y[rows], rows), None), network


def movement(step: Step, network: nn.Module, batches: list[Tensor]) -> Tensor:
    """Take a step on each batch, and return the change in the network's weights as one vector."""
    before = parameters_to_vector(network.parameters()).detach()
    for rows in batches:
        step(rows)
    return (parameters_to_vector(network.parameters()).detach() - before).double()


def on_next_batch(step: Step, batches: Iterator[Tensor]) -> None:
    step(next(batches))


def main(
    checkout: Annotated[Path, typer.Argument(help="A clone of the authors' repository.")],
    stream: Annotated[Path, typer.Argument(help="The first domains of the preset's stream.")],
    preset: Annotated[str, typer.Option(help="rmnist or pmnist.")] = "pmnist",
    run: Annotated[Path | None, typer.Option(help="An unfinished run of the preset to start from.")] = None,
    rounds: Annotated[int, typer.Option(help="How often each code is timed. 0 skips the timing.")] = 9,
) -> None:
    cpu = ready_device("cpu")
    print(environment(cpu) | {"sparse products": prefers_sparse(), "oneDNN": prefers_onednn()})
    settings = resolve(load_preset(preset), find_method("udil"), {"method.discriminator_restart": True})
    trainer, domain = resumed(run, stream) if run else trained_on_old_domains(stream, settings)

    jobs = {name: our_step(deepcopy(trainer), domain, *variant) for name, variant in VARIANTS.items()}
    begin_domain(trainer, domain)
    jobs["authors"] = authors_step(checkout, trainer, domain, settings)

    batches = list(islice(trainer.batches(domain), COMPARED_STEPS))
    moved = {name: movement(*job, batches) for name, job in jobs.items()}
    print(
        f"The weights' change in {COMPARED_STEPS} steps of domain {domain.number + 1}, beside the authors':"
    )
    reference = moved.pop("authors")
    for name, change in moved.items():
        length = change.norm() / reference.norm()
        print(f"  {name}: {length:.4f} times as long, cosine {F.cosine_similarity(change, reference, 0):.4f}")
    if not rounds:
        return
    if not torch.cpu.get_capabilities().get("avx512_bf16"):
        del jobs["bfloat16"]  # The time of emulated bfloat16 says nothing about the native speed.

    calls = {name: partial(on_next_batch, step, trainer.batches(domain)) for name, (step, _) in jobs.items()}
    times = side_by_side(calls, cpu, calls=3, rounds=rounds)
    print("A step:")
    for name, seconds in times.items():
        with (counter := FlopCounter()):
            calls[name]()
        speed = times["authors"] / seconds
        print(
            f"  {name}: {counter.total / 1e9:.1f} GFLOP in {1e3 * seconds:.0f} ms, {speed:.2f} times as fast"
        )


if __name__ == "__main__":
    typer.run(main)
