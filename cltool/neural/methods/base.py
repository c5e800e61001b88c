"""This module defines the base class of all methods that train a network, and what their hooks receive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from cltool.config.methods import MemorySettings, MethodSettings
from cltool.config.networks import ModelSettings
from cltool.errors import Unsuited
from cltool.neural.methods.parts.optimizers import Optimizer
from cltool.neural.methods.parts.samples import Domain, Samples
from cltool.neural.networks.network import Network, Output

CLASSES_AND_NUMBERS = ("classes", "numbers")
ANY_OBJECTIVE = (*CLASSES_AND_NUMBERS, "representations")

S = TypeVar("S", bound=MethodSettings)


@dataclass(frozen=True)
class Setup(Generic[S]):
    """Hold what a method is built from: the model, the method's own settings and the memory's settings."""

    model: Network
    settings: S
    memory: MemorySettings
    augment: Callable[[Tensor], Tensor] | None = None
    """This function augments a batch of images at random. It is None if augmentation is off."""
    bfloat16_products: bool = False
    """If this is true, the method may round its matrix products to bfloat16, which the CPU has natively."""


@dataclass(frozen=True)
class Pass:
    """Hold the inputs and outputs of one forward pass over a training batch and any replayed samples.

    In `x`, `y`, `task` and `out`, the rows of `batch` come first and the rows of `replay` follow.
    """

    batch: Samples
    replay: Samples | None
    x: Tensor
    """These are the inputs of all rows as the model received them, after any augmentation."""
    y: Tensor
    out: Output
    task: Tensor | None = None
    """This is each row's task on a stream of tasks. Pass it to any other model that you run on `x`."""

    def split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Split a tensor with one row for each sample into the current batch's rows and the replayed rows."""
        current, replayed = rows.split([len(self.batch), len(rows) - len(self.batch)])
        return current, replayed

    def replayed_by(self, model: Network) -> Tensor:
        """Run another model on the replayed rows, and return its logits."""
        return model(self.split(self.x)[1], None if self.task is None else self.split(self.task)[1]).logits

    @property
    def aux(self) -> Tensor:
        """Return the model's auxiliary loss, such as CoSCL's cooperation loss, over the current batch."""
        return self.out.aux[: len(self.batch)].mean()


class Method(nn.Module, Generic[S]):
    """Define a continual-learning method: its loss, its state, and what it does around each domain.

    The base class is plain fine-tuning, and a subclass overrides the hooks that it needs.

    Checkpoints hold the method's parameters, buffers and submodules. Any other attribute that changes must be
    assigned afresh in `begin`.

    On a GPU, `step` is recorded as a CUDA graph once for each domain and then replayed. So within a domain it
    must keep its shapes, change state in place and never read a tensor's value in Python. Random numbers must
    come from torch's default generators, which the trainer seeds for each hook and domain.
    """

    objectives: ClassVar[tuple[str, ...]] = ("classes",)
    """These are the targets that the method can learn: classes, numbers, or representations (no labels)."""
    pools_domains: ClassVar[bool] = False
    """If this is true, the method receives all domains of the stream together, as one domain."""
    takes_steps: ClassVar[bool] = True
    """If this is false, the method takes no gradient steps, and learns each domain in `end`."""
    calibrates: ClassVar[bool] = False
    """If this is true, the method calibrates its own logits."""
    adopts: ClassVar[bool] = True
    """If this is true, the method can continue from a model that was trained elsewhere (`cltool adopt`)."""
    needs_tasks: ClassVar[bool] = False
    """If this is true, the method works only on a stream of tasks, where test samples name their task."""
    learns_tasks: ClassVar[bool] = True
    """If this is false, the method cannot learn a stream of tasks."""
    needs_backbone: ClassVar[bool] = False
    """If this is true, the method runs a pretrained encoder itself, and cannot use cached features."""

    @classmethod
    def model_settings(cls, given: ModelSettings) -> ModelSettings:
        """Return the settings to build the model from, or raise an error for settings that do not suit."""
        return given

    @classmethod
    def of(cls, setup: Setup[S]) -> "Method[Any]":
        """Build the method. An override may return another implementation that suits the model better."""
        return cls(setup)

    def __init__(self, setup: Setup[S]) -> None:
        super().__init__()
        self.model = setup.model
        self.objective = setup.model.objective
        self.settings = setup.settings
        self.augment = setup.augment

    @property
    def deployed(self) -> nn.Module:
        """Return the module that is evaluated and exported, which maps raw samples to logits."""
        return self.model

    @property
    def probes_first(self) -> bool:
        """Tell whether the head is fitted to a pretrained encoder's features before fine-tuning starts."""
        is_shared = self.takes_steps and not self.needs_backbone and not self.model.tasks
        return is_shared and self.model.trained is not None

    @property
    def steady(self) -> bool:
        """Tell whether a step's tensor shapes are final for this domain, so that it can be recorded."""
        return True

    @property
    def forerunner(self) -> "Method[Any] | None":
        """Return another method, with its own model, that learns each domain before this one, or None."""
        return None

    def add_classes(self, classes: int) -> None:
        """Extend any state that has an entry for each class. The networks' heads have already grown."""

    def grow(self, number: int) -> None:
        """Add the modules of domain `number`. This is called before `begin`, and when a run is loaded."""

    def takes_steps_in(self, domain: Domain) -> bool:
        """Tell whether the method takes gradient steps in this domain."""
        return self.takes_steps

    def begin(self, domain: Domain) -> None:
        """Prepare for the training steps of a domain."""

    def begin_epoch(self, domain: Domain, batches: Sequence[Tensor], optimizer: Optimizer) -> None:
        """Prepare for an epoch, whose steps will train on the row indices in `batches`.

        Tensors that a step reads must be changed in place, because a CUDA graph keeps their addresses.
        """

    def end_epoch(self, optimizer: Optimizer) -> None:
        """Act after an epoch and before any validation. Tensors that a step reads must change in place."""

    def replay(self, batch: Samples | None = None) -> Samples | None:
        """Return samples of earlier domains to train on beside the current `batch`, or None."""
        return None

    def run_with_replay(self, batch: Samples) -> Pass:
        """Run the model once on the batch together with the samples that `replay` returns."""
        return self.run_model(batch, self.replay(batch))

    def loss(self, step: Pass) -> Tensor:
        """Return the loss of a forward pass. By default it is the objective's mean loss over all rows."""
        return self.objective.loss(step.out.logits, step.y)

    def step(self, batch: Samples, optimizer: Optimizer) -> Tensor:
        """Train on one batch, and return the loss."""
        step = self.run_with_replay(batch)
        loss = self.loss(step) + step.aux
        loss.backward()
        self.update(step, optimizer)
        return loss.detach()

    def update(self, step: Pass, optimizer: Optimizer) -> None:
        """Apply the loss's gradients. Override to change them first, or to act afterwards."""
        optimizer.step()

    def added_loss(self) -> Tensor | float:
        """Return the value of any penalty that `update` adds directly to the gradients.

        The plateau schedule adds this value to the validation loss.
        """
        return 0

    def end(self, domain: Domain) -> None:
        """Store what later domains will need, once the steps of a domain are done."""

    def adopt(self, domain: Domain) -> None:
        """Store what later domains will need of a domain that the model has already learned elsewhere.

        The model's weights must not change.
        """
        self.begin(domain)
        self.end(domain)

    def forget(self, domain: int, is_of_domain: Callable[[Tensor], Tensor]) -> None:
        """Erase the stored samples of the domain with this number, counted from 0.

        Given a batch of stored inputs, `is_of_domain` returns a mask of those that came from that domain.
        """

    def stored_samples(self) -> int:
        """Return the number of real training samples that the method's state holds."""
        return 0

    def disclosure(self) -> str | None:
        """Return a sentence that warns users if the state holds real samples or can reveal them."""
        return None

    def details(self) -> dict[str, Any]:
        """Return JSON values about the domain that was just learned, to be stored in its record."""
        return {}

    def run_model(self, batch: Samples, replay: Samples | None) -> Pass:
        """Augment the batch and the replayed samples, and run the model once on both."""
        x, y = batch.x, batch.y
        if replay:
            x, y = torch.cat([x, replay.x]), torch.cat([y, replay.y])
        if self.augment:
            x = self.augment(x)
        task = self._tasks([batch, replay] if replay else [batch]) if self.model.tasks else None
        return Pass(batch, replay, x, y, self.model(x, task), task)

    def _tasks(self, batches: Sequence[Samples]) -> Tensor:
        """Return each row's task. It is looked up by label for samples that a plugin built without one."""
        tasks = (self.model.tasks_of(each.y) if each.task is None else each.task for each in batches)
        return torch.cat([task for task in tasks if task is not None])


def without_learning(given: ModelSettings, method: str) -> ModelSettings:
    """Return the model settings for a method that trains no encoder, or refuse settings that would train one.

    The MLP is given no hidden layers, because untrained layers would only lose information.
    """
    if given.adapter or not given.frozen or given.learners > 1:
        raise Unsuited(
            f"{method} trains no encoder. Set model.adapter=none, model.frozen=true and model.learners=1."
        )
    return given.model_copy(update={"depth": 0, "embeddings": None})
