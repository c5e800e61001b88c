"""The one loop. Learning one domain is the basic operation; a run is a series of them."""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import ceil
from time import perf_counter

import torch
from torch import Tensor, nn

from cltool.config.settings import RunSettings
from cltool.errors import InputError
from cltool.methods.base import Setup
from cltool.methods.parts.augment import flipped
from cltool.methods.parts.average import MovingAverage
from cltool.methods.parts.optimizers import Adam, Optimizer, Sgd
from cltool.methods.parts.samples import Domain
from cltool.methods.registry import Entry
from cltool.models.encoders.pretrained import Backbone, FrozenEncoder
from cltool.models.network import Network
from cltool.progress import Advance
from cltool.seeds import derive_seed
from cltool.streams.manifest import Inputs
from cltool.training.cuda_graph import CudaRecorder, GraphedStep, Step
from cltool.training.device import seeded, uses_bfloat16
from cltool.training.loss_log import Lesson, LossLog, diverged
from cltool.training.plateau import Plateau
from cltool.training.switches import configure_gpu


class Learner(nn.Module):
    """A method with its model. Its `state_dict` is all that the next domain needs."""

    def __init__(
        self,
        method: Entry,
        settings: RunSettings,
        inputs: Inputs,
        classes: int,
        seed: int,
        device: torch.device,
        tasks: Sequence[Sequence[int]] = (),
    ) -> None:
        super().__init__()
        self.settings, self.seed, self.device = settings.train, seed, device
        if self.settings.flip and (inputs.kind != "image" or settings.model.on_features):
            raise InputError(
                "train.flip needs a stream of images and an encoder that is not frozen. Set train.flip=false."
            )
        if device.type == "cuda":
            configure_gpu(self.settings)
        with seeded(device, seed, "weights"):
            self.frozen = (
                FrozenEncoder(settings.model, inputs, device) if settings.model.on_features else None
            )
            inputs = self.frozen.outputs if self.frozen else inputs
            model = Network(settings.model, inputs, classes, uses_bfloat16(device, settings), tasks)
            augment = flipped if self.settings.flip else None
            self.method = method.load()(Setup(model, settings.method, settings.memory, augment))
        decay = self.settings.average
        self.average = (
            MovingAverage(self.method.deployed, decay) if decay and self.method.takes_steps else None
        )
        self.recorder = CudaRecorder() if device.type == "cuda" and self.settings.graphs else None
        self.to(device)

    @property
    def deployed(self) -> Network:
        return self.average.model if self.average else self.method.deployed

    @property
    def networks(self) -> list[Network]:
        """The model, and the copies of it that outlive a domain."""
        return [module for module in self.modules() if isinstance(module, Network)]

    def fetch_weights(self) -> None:
        """Give a pretrained encoder its weights. Only a new run does this, and then it holds them."""
        for module in self.frozen.module.modules() if self.frozen else self.modules():
            if isinstance(module, Backbone):
                module.fetch()

    def add_classes(self, classes: int) -> None:
        if classes > len(self.deployed.head):
            for network in self.networks:
                network.head.add_classes(classes)
            self.method.add_classes(classes)

    def learn(
        self,
        domain: Domain,
        advance: Advance = lambda steps: None,
        held_out: tuple[Tensor, Tensor] | None = None,
    ) -> Lesson:
        """With `held_out` inputs and labels, the steps follow the plateau schedule."""
        with seeded(self.device, self.seed, "begin", domain.number):
            self.method.begin(domain)
        with seeded(self.device, self.seed, "steps", domain.number):
            lesson = self._take_steps(domain, advance, held_out) if self.method.takes_steps else None
        start = perf_counter()
        with seeded(self.device, self.seed, "end", domain.number):
            self.method.end(domain)
        if not lesson:
            lesson = Lesson(0, perf_counter() - start, [])
            advance(domain.steps)
        if not all(tensor.isfinite().all() for tensor in self.parameters()):
            raise diverged("A weight", domain, domain.steps)
        return lesson

    def step_function(self, domain: Domain, loss_sum: Tensor, optimizer: Optimizer | None = None) -> Step:
        """The step for a domain that has begun: one function for a CPU, a GPU and a graph."""
        optimizer = optimizer or self._optimizer()
        steps_left = torch.tensor(domain.steps, device=self.device)

        def step(rows: Tensor) -> None:
            self.zero_grad()  # a capture that failed half-way leaves gradients behind
            loss_sum.add_(self.method.step(domain.samples.take(rows), optimizer))
            if self.average:
                self.average.update(self.method.deployed)
            if self.settings.schedule == "linear":
                optimizer.lr.copy_(steps_left.sub_(1) * (self.settings.lr / domain.steps))

        if not self.recorder or self.recorder.has_failed:
            return step
        return GraphedStep(step, self.recorder, lambda: self.method.steady)

    def _take_steps(self, domain: Domain, advance: Advance, held_out: tuple[Tensor, Tensor] | None) -> Lesson:
        start, log, optimizer = perf_counter(), LossLog(domain, self.device), self._optimizer()
        step = self.step_function(domain, log.total, optimizer)
        plateau = Plateau(self.method, optimizer, held_out, self.settings.patience) if held_out else None
        batches = islice(self.batches(domain), domain.steps)
        while epoch := list(islice(batches, ceil(len(domain.samples) / domain.batch_size))):
            self.method.begin_epoch(domain, epoch, optimizer)
            for rows in epoch:
                step(rows)
                advance(1)
                log.count_step()
            if plateau:
                plateau.review()
        if plateau:
            plateau.restore_best()
        return Lesson(domain.steps, perf_counter() - start, log.means)

    def batches(self, domain: Domain) -> Iterator[Tensor]:
        """Rows for each step. A batch runs on into the next shuffled epoch, so none is short."""
        generator = torch.Generator(self.device).manual_seed(derive_seed(self.seed, "order", domain.number))
        queue = torch.empty(0, dtype=torch.long, device=self.device)
        while True:
            while len(queue) < domain.batch_size:
                epoch = torch.randperm(len(domain.samples), generator=generator, device=self.device)
                queue = torch.cat([queue, epoch])
            yield queue[: domain.batch_size]
            queue = queue[domain.batch_size :]

    def _optimizer(self) -> Optimizer:
        settings, parameters = self.settings, self.method.model.parameters()
        if settings.optimizer == "sgd":
            return Sgd(parameters, settings.lr, settings.weight_decay, settings.momentum)
        return Adam(parameters, settings.lr, settings.weight_decay)
