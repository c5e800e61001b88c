"""What a method is: a loss, the state behind it, and what happens when a domain begins and ends."""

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
    model: Network
    settings: S
    memory: MemorySettings
    augment: Callable[[Tensor], Tensor] | None = None


@dataclass(frozen=True)
class Pass:
    """A step's one run of the model, over the current batch followed by the replay batch."""

    batch: Samples
    replay: Samples | None
    x: Tensor
    """The inputs as the model saw them, after augmentation."""
    y: Tensor
    out: Output
    task: Tensor | None = None
    """Each row's task, on a stream of tasks. Any other model that is run on these rows needs it too."""

    def split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The current batch's and the replay batch's part of anything that has a row per sample."""
        current, replayed = rows.split([len(self.batch), len(rows) - len(self.batch)])
        return current, replayed

    def replayed_by(self, model: Network) -> Tensor:
        """Another model's logits for the replayed rows."""
        return model(self.split(self.x)[1], None if self.task is None else self.split(self.task)[1]).logits

    @property
    def aux(self) -> Tensor:
        """The model's own loss."""
        return self.out.aux[: len(self.batch)].mean()


class Method(nn.Module, Generic[S]):
    """The base of all methods. By itself it minimises the objective's loss on all rows of a pass.

    Parameters, buffers and submodules outlive a domain: they are the checkpoint. Other attributes do not.

    On a GPU, `step` is recorded once per domain and replayed. So within a domain it keeps its shapes, changes
    state in place and never reads a tensor's value in Python. It draws from torch's default generators, which
    the loop seeds for each hook and domain.
    """

    objectives: ClassVar[tuple[str, ...]] = ("classes",)
    """What it can learn: classes, numbers, or representations, which need no labels."""
    pools_domains: ClassVar[bool] = False
    """Whether the whole stream arrives as one domain."""
    takes_steps: ClassVar[bool] = True
    """If not, the method learns a domain in `end`."""
    calibrates: ClassVar[bool] = False
    """Whether it calibrates its logits itself."""
    adopts: ClassVar[bool] = True
    """Whether it can protect a model that it has not seen learn."""
    needs_tasks: ClassVar[bool] = False
    learns_tasks: ClassVar[bool] = True
    needs_backbone: ClassVar[bool] = False
    """Whether it runs a pretrained or adopted encoder itself, and so takes no frozen features."""

    @classmethod
    def model_settings(cls, given: ModelSettings) -> ModelSettings:
        """The settings from which its model is built. It refuses those that would have no effect."""
        return given

    @classmethod
    def of(cls, setup: Setup[S]) -> "Method[Any]":
        """The method in the form that suits the model."""
        return cls(setup)

    def __init__(self, setup: Setup[S]) -> None:
        super().__init__()
        self.model, self.objective = setup.model, setup.model.objective
        self.settings = setup.settings
        self.augment = setup.augment

    @property
    def deployed(self) -> nn.Module:
        """What is scored and shipped: a copy of the model, or any module from stored samples to logits."""
        return self.model

    @property
    def probes_first(self) -> bool:
        """Whether the head is fitted to a pretrained encoder's features before that takes its first step."""
        is_shared = self.takes_steps and not self.needs_backbone and not self.model.tasks
        return is_shared and self.model.trained is not None

    @property
    def steady(self) -> bool:
        """Whether the shapes of a step are final for this domain. It is recorded only once they are."""
        return True

    @property
    def forerunner(self) -> "Method[Any] | None":
        """Another method, with a model of its own, that takes as many steps before this one's first."""
        return None

    def add_classes(self, classes: int) -> None:
        """Extend any state that has an entry per class. Every network's head has grown already."""

    def grow(self, number: int) -> None:
        """Add the modules of domain `number`. It is called before `begin`, and to load a checkpoint."""

    def takes_steps_in(self, domain: Domain) -> bool:
        return self.takes_steps

    def begin(self, domain: Domain) -> None:
        """Get ready for a domain's steps."""

    def begin_epoch(self, domain: Domain, batches: Sequence[Tensor], optimizer: Optimizer) -> None:
        """Called with the rows of each step to come. It is not recorded, but must change state in place."""

    def end_epoch(self, optimizer: Optimizer) -> None:
        """Called before any validation. It too must change state in place."""

    def replay(self, batch: Samples | None = None) -> Samples | None:
        """Return old samples to run beside the current `batch`."""
        return None

    def run_with_replay(self, batch: Samples) -> Pass:
        return self.run_model(batch, self.replay(batch))

    def loss(self, step: Pass) -> Tensor:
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
        """Any penalty that `update` puts straight into the gradient, for the plateau schedule."""
        return 0

    def end(self, domain: Domain) -> None:
        """Keep what later domains will need."""

    def adopt(self, domain: Domain) -> None:
        """Keep what later domains will need of one that the model knows already. No weight may change."""
        self.begin(domain)
        self.end(domain)

    def forget(self, domain: int, is_of_domain: Callable[[Tensor], Tensor]) -> None:
        """Erase the stored samples of `domain`, from 0. `is_of_domain` tells them among stored inputs."""

    def stored_samples(self) -> int:
        """How many real samples its state holds."""
        return 0

    def disclosure(self) -> str | None:
        """A sentence, if its state holds real samples or can give them away."""
        return None

    def details(self) -> dict[str, Any]:
        """JSON values about the domain just learned, for its checkpoint."""
        return {}

    def run_model(self, batch: Samples, replay: Samples | None) -> Pass:
        x, y = batch.x, batch.y
        if replay:
            x, y = torch.cat([x, replay.x]), torch.cat([y, replay.y])
        if self.augment:
            x = self.augment(x)
        task = self._tasks([batch, replay] if replay else [batch]) if self.model.tasks else None
        return Pass(batch, replay, x, y, self.model(x, task), task)

    def _tasks(self, parts: Sequence[Samples]) -> Tensor:
        """Samples that a plugin has made itself may carry no task."""
        tasks = (self.model.tasks_of(part.y) if part.task is None else part.task for part in parts)
        return torch.cat([task for task in tasks if task is not None])


def without_learning(given: ModelSettings, method: str) -> ModelSettings:
    """For a method that trains no encoder. Its MLP has no layers, which would only lose information."""
    if given.adapter or not given.frozen or given.learners > 1:
        raise Unsuited(
            f"{method} trains no encoder. Set model.adapter=none, model.frozen=true and model.learners=1."
        )
    return given.model_copy(update={"depth": 0, "embeddings": None})
