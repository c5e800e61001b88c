"""Adapt the neural network trainer and its methods to the `Learner` interface that runs use."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import wraps
from threading import RLock
from time import perf_counter
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cltool.arrays import MODEL, TRAINING, ArrayGroups, Arrays
from cltool.config.architecture import Architecture, described
from cltool.config.networks import ModelSettings
from cltool.config.registry import find_method
from cltool.config.settings import RunSettings
from cltool.continual.streams import LearnableStream
from cltool.data.manifest import DomainInfo, Inputs
from cltool.data.own.hashing import byte_hashes
from cltool.data.people import People, count_of
from cltool.learners.base import (
    Abilities,
    DomainToLearn,
    EncodedStream,
    Learner,
    LearnerSetup,
    Outcome,
    Predictor,
    evenly_spaced,
)
from cltool.neural.featurizers.base import TorchFeaturizer
from cltool.neural.featurizers.build import featurizer_for, require_readable_inputs
from cltool.neural.methods.base import Method
from cltool.neural.methods.parts.reservoir import Reservoir
from cltool.neural.networks.network import Network
from cltool.neural.networks.self_supervised import SelfSupervisedNetwork
from cltool.neural.pretrained import hub
from cltool.neural.pretrained.images import image_architecture
from cltool.neural.size_guard import SizeGuard
from cltool.neural.training.data import DomainData, load_domain
from cltool.neural.training.device import choose_device, environment, seeded, using_device
from cltool.neural.training.forecast import time_steps
from cltool.neural.training.switches import configure_gpu
from cltool.neural.training.trainer import Trainer
from cltool.progress import Advance

if TYPE_CHECKING:
    from cltool.onnx_graph import Graph

P = ParamSpec("P")
R = TypeVar("R")

FLOP_SAMPLES = 8
"""A frozen encoder's cost is measured on this many samples of a domain. Images all cost the same, and texts
differ by their length. The number was chosen by judgement."""

_ONE_THREAD = RLock()
"""Only one thread may use a network at a time, since all share torch's generators and global flags."""


def abilities_of(method: type[Method[Any]]) -> Abilities:
    """Return the kinds of data and model that a neural network method can learn with."""
    return Abilities(
        targets=method.objectives,
        inputs=("table", "numbers", "features", "image", "tokens"),
        tasks=method.learns_tasks,
        adopts=method.adopts,
        pools_domains=method.pools_domains,
    )


def hub_architecture(model: ModelSettings, inputs: Inputs) -> Architecture:
    """Fetch the architecture of the text or image encoder that `model` names on the Hugging Face Hub."""
    require_readable_inputs(model, inputs)
    name = str(model.hub_name)
    return hub.text_model(name, model.max_tokens) if inputs.texts else image_architecture(name)


def frozen_featurizer(setup: LearnerSetup) -> TorchFeaturizer | None:
    """Build the frozen encoder through which a learner that is no network gets its images or text."""
    return featurizer_for(_described(setup).model, setup.manifest.inputs, choose_device(setup.device))


def _described(setup: LearnerSetup) -> RunSettings:
    """Return the run's settings, with the architecture of any pretrained or adopted model attached."""
    settings = setup.settings
    return (
        replace(settings, model=described(settings.model, setup.architecture))
        if setup.architecture
        else settings
    )


def _on_its_device(
    call: Callable[Concatenate["NetworkLearner", P], R],
) -> Callable[Concatenate["NetworkLearner", P], R]:
    """Decorate a method of `NetworkLearner` so that it runs with torch set up for the learner's device."""

    @wraps(call)
    def wrapped(self: "NetworkLearner", /, *args: P.args, **options: P.kwargs) -> R:
        with self.running():
            return call(self, *args, **options)

    return wrapped


class NetworkLearner(Learner):
    """Learn domains with a neural network and a continual learning method, and exchange its state as
    arrays."""

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        self.device = choose_device(setup.device)
        with self.running(), SizeGuard(setup.stored_bytes) if setup.stored_bytes else nullcontext():
            self.trainer = self._new_trainer()
        self.featurizer = self.trainer.featurizer
        self._learning: DomainData | None = None
        self._trial_seconds = 0.0

    def _new_trainer(self) -> Trainer:
        setup = self.setup
        return Trainer(
            find_method(setup.method),
            _described(setup),
            setup.manifest.inputs,
            len(setup.manifest.classes),
            setup.seed,
            self.device,
            setup.manifest.task_classes,
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Set torch up for this learner's device inside the block, and keep other threads out of it."""
        with _ONE_THREAD, using_device(str(self.device)):
            if self.device.type == "cuda":
                configure_gpu(self.setup.settings.train)
            yield

    def training_rows(self, domain: DomainInfo) -> int:
        return self.trainer.settings.training_rows(domain)

    def work(self, domain: DomainToLearn) -> int:
        return sum(map(self.trainer.settings.steps_for, domain.counts.values()))

    @_on_its_device
    def fetch(self) -> None:
        self.trainer.fetch_weights()

    def time_steps(self, domains: int, max_seconds: float) -> list[float]:
        """Return the seconds per step on two or more of the first `domains`, or [] if they cannot be timed.

        Call this between two steps of `learn`. A plugin's code is never run for a trial, since it may keep
        state outside its objects.
        """
        settings = self.setup.settings
        has_plugin = self.trainer.entry.is_plugin or settings.model.entry.is_plugin or self.trainer.is_adopted
        if has_plugin or not self._learning:
            return []
        start = perf_counter()
        tasks = self.setup.manifest.task_classes
        seconds = time_steps(
            self.trainer, self._new_trainer, self._learning, tasks, settings.memory.size, domains, max_seconds
        )
        self._trial_seconds += perf_counter() - start
        return seconds

    @_on_its_device
    def start(self, first: DomainToLearn) -> None:
        if self.trainer.deployed.needs_fitting:
            self.trainer.fit_preprocessing(self._on_device(first).samples)

    def use_stream(self, stream: EncodedStream) -> None:
        """Give a self-supervised model the stream's labelled training samples, by which it is scored."""

        def labelled(task: int) -> tuple[Tensor, Tensor]:
            x, y = stream.read(task, "train", slice(self.training_rows(stream.manifest.domains[task])))
            return torch.from_numpy(x), torch.from_numpy(y)

        if isinstance(self.trainer.deployed, SelfSupervisedNetwork):
            self.trainer.deployed.labelled = labelled

    @_on_its_device
    def learn(self, domain: DomainToLearn, advance: Advance) -> Outcome:
        trainer = self.trainer
        learn = trainer.adopt_domain if trainer.is_adopted and not domain.is_update else trainer.learn_domain
        self._learning = replace(self._on_device(domain), people=self._people_of(domain))
        self._trial_seconds = 0
        try:
            result = learn(self._learning, advance)
        finally:
            self._learning = None
        seconds = result.seconds - self._trial_seconds
        flops = result.flops + self._featurizer_flops(domain)
        return Outcome(
            result.steps, result.losses, seconds, result.details, flops, trainer.trainable_parameters
        )

    def _featurizer_flops(self, domain: DomainToLearn) -> float:
        """Estimate the cost of one pass of a frozen encoder over the training samples, cached or not."""
        featurizer = self.trainer.featurizer
        if not (featurizer and isinstance(domain.stream, LearnableStream)):
            return 0
        total = 0.0
        for position, count in domain.counts.items():
            x, _ = domain.stream.raw.read(position, "train", evenly_spaced(count, FLOP_SAMPLES))
            total += count * featurizer.flops_per_sample(x)
        return total

    def predictor(self) -> "NetworkPredictor":
        return NetworkPredictor(self, self.trainer.deployed)

    def state(self) -> ArrayGroups:
        return dict(zip((MODEL, TRAINING), map(_arrays, self.trainer.split_state()), strict=True))

    @_on_its_device
    def load(self, state: ArrayGroups, learned: int) -> None:
        self.trainer.restore(
            _tensors(state[MODEL]) | _tensors(state.get(TRAINING, {})), learned, TRAINING in state
        )

    def fixed_state(self) -> Arrays:
        return _arrays(self.trainer.fixed.tensors())

    def load_fixed(self, state: Arrays) -> None:
        self.trainer.fixed.load(_tensors(state))

    def forgetter(self, number: int, before: ArrayGroups, after: ArrayGroups) -> Callable[[], None]:
        """Return a function that erases the stored samples of the domain `number`.

        A reservoir stores no domain numbers, so the domain's samples are those that the state `after` it has
        and the state `before` it lacks.
        """
        paths = [
            f"{path}.x" for path, module in self.trainer.named_modules() if isinstance(module, Reservoir)
        ]

        def stored(state: ArrayGroups) -> NDArray[np.uint64]:
            arrays = {**state[MODEL], **state[TRAINING]}
            return np.concatenate([np.empty(0, np.uint64), *(byte_hashes(arrays[path]) for path in paths)])

        own = np.setdiff1d(stored(after), stored(before))

        def is_of_domain(x: Tensor) -> Tensor:
            return torch.from_numpy(np.isin(byte_hashes(x.cpu().numpy()), own))

        def forget() -> None:
            with seeded(self.device, self.setup.seed, "forget", number):
                self.trainer.method.forget(number, is_of_domain)

        return forget

    def disclosure(self) -> str | None:
        return self.trainer.method.disclosure()

    def stored_samples(self) -> int:
        return self.trainer.method.stored_samples()

    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.trainer.deployed.parameters())

    def environment(self) -> dict[str, str | int]:
        with self.running():
            return environment(self.device)

    def _people_of(self, domain: DomainToLearn) -> Tensor | None:
        """Return a number for each training row's person, if some people have several rows of a user's
        table."""
        if not (self.setup.manifest.origin and domain.inputs.kind == "table"):
            return None
        rows = domain.train
        owners = min(People.find(rows.x, domain.inputs, rows.people).owners(), key=count_of, default=None)
        return None if owners is None else torch.from_numpy(owners).to(self.device)

    def _on_device(self, domain: DomainToLearn) -> DomainData:
        loaded = load_domain(domain.stream, list(domain.counts), self.trainer.settings, self.device)
        return replace(loaded, number=domain.number, classes=len(domain.classes))


class NetworkPredictor(Predictor):
    """Predict with a network: calibrated logits for classes, or numbers in the target's own unit."""

    def __init__(self, learner: NetworkLearner, network: Network) -> None:
        self.learner = learner
        self.network = network
        self.calibration = learner.trainer.calibration
        self.is_calibrated = learner.trainer.is_calibrated
        self.in_float64 = False
        self.has_classifier = not isinstance(network, SelfSupervisedNetwork)
        self.is_number = network.objective.kind == "numbers"
        if self.calibration and self.calibration.offsets.any():
            self.class_bias = -self.calibration.offsets.double().cpu().numpy()

    def __call__(self, x: NDArray[Any], inputs: Inputs, task: int | None = None) -> NDArray[np.float64]:
        with self.learner.running():
            rows = torch.from_numpy(x).double() if self.in_float64 else torch.from_numpy(x)
            logits = self.network.logits(rows, None if task is None else torch.full([len(x)], task))
            return self.finished(logits if self.is_number else logits.double()).double().cpu().numpy()

    def finished(self, logits: Tensor) -> Tensor:
        """Turn the network's raw outputs into calibrated logits, or into numbers in the target's unit."""
        if self.is_number:
            return self.network.objective.decode(logits)
        return self.calibration(logits) if self.calibration else logits

    def precise(self) -> Predictor:
        if self.network.trained:  # a pretrained encoder is too slow in float64
            return self
        predictor = NetworkPredictor(self.learner, deepcopy(self.network).double())
        predictor.in_float64 = True
        return predictor

    def onnx_nodes(self, graph: "Graph", x: str, inputs: Inputs) -> str:
        from cltool.neural.export import network_nodes

        return network_nodes(graph, self.network, self.calibration, self.finished, x, inputs)


def _arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {key: tensor.detach().cpu().numpy() for key, tensor in tensors.items()}


def _tensors(arrays: Arrays) -> dict[str, Tensor]:
    return {key: torch.from_numpy(array) for key, array in arrays.items()}
