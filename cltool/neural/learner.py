"""The trainer and its methods as one kind of learner."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import wraps
from threading import RLock
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cltool.arrays import MODEL, TRAINING, Arrays, Parts
from cltool.config.architecture import Architecture, described
from cltool.config.networks import ModelSettings
from cltool.config.registry import find_method
from cltool.config.settings import RunSettings
from cltool.data.manifest import DomainInfo, Inputs
from cltool.data.own.hashing import byte_hashes
from cltool.data.people import People, count_of
from cltool.learners.base import (
    Abilities,
    Domain,
    Learner,
    Outcome,
    Predictor,
    Readable,
    Setup,
)
from cltool.neural.featurizers.base import Featurizer
from cltool.neural.featurizers.build import featurizer_for, require_fit
from cltool.neural.methods.base import Method
from cltool.neural.methods.parts.reservoir import Reservoir
from cltool.neural.networks.network import Network
from cltool.neural.networks.self_supervised import SelfSupervisedNetwork
from cltool.neural.pretrained import hub
from cltool.neural.pretrained.images import image_architecture
from cltool.neural.size_guard import SizeGuard
from cltool.neural.training.data import DomainData, load_domain
from cltool.neural.training.device import choose_device, environment, using_device
from cltool.neural.training.forecast import warn_if_long
from cltool.neural.training.switches import configure_gpu
from cltool.neural.training.trainer import Trainer
from cltool.progress import Advance

if TYPE_CHECKING:
    from cltool.onnx_graph import Graph

P = ParamSpec("P")
R = TypeVar("R")

_ONE_THREAD = RLock()
"""All threads share torch's generators and switches, so they take turns."""


def abilities_of(method: type[Method[Any]]) -> Abilities:
    return Abilities(
        targets=method.objectives,
        inputs=("table", "numbers", "features", "image", "tokens"),
        tasks=method.learns_tasks,
        adopts=method.adopts,
        pools_domains=method.pools_domains,
    )


def hub_architecture(model: ModelSettings, inputs: Inputs) -> Architecture:
    require_fit(model, inputs)
    name = str(model.hub_name)
    return hub.text_model(name, model.max_tokens) if inputs.texts else image_architecture(name)


def frozen_featurizer(setup: Setup) -> Featurizer | None:
    return featurizer_for(_described(setup).model, setup.manifest.inputs, choose_device(setup.device))


def _described(setup: Setup) -> RunSettings:
    settings = setup.settings
    return (
        replace(settings, model=described(settings.model, setup.architecture))
        if setup.architecture
        else settings
    )


def _on_its_device(
    call: Callable[Concatenate["NetworkLearner", P], R],
) -> Callable[Concatenate["NetworkLearner", P], R]:
    @wraps(call)
    def wrapped(self: "NetworkLearner", /, *args: P.args, **options: P.kwargs) -> R:
        with self.running():
            return call(self, *args, **options)

    return wrapped


class NetworkLearner(Learner):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.device, manifest = choose_device(setup.device), setup.manifest
        with self.running(), SizeGuard(setup.stored_bytes) if setup.stored_bytes else nullcontext():
            self.trainer = Trainer(
                find_method(setup.method),
                _described(setup),
                manifest.inputs,
                len(manifest.classes),
                setup.seed,
                self.device,
                manifest.task_classes,
            )
        self.featurizer = self.trainer.featurizer

    @contextmanager
    def running(self) -> Iterator[None]:
        with _ONE_THREAD, using_device(str(self.device)):
            if self.device.type == "cuda":
                configure_gpu(self.setup.settings.train)
            yield

    def training_rows(self, domain: DomainInfo) -> int:
        return self.trainer.settings.training_rows(domain)

    def work(self, domain: Domain) -> int:
        return sum(map(self.trainer.settings.steps_for, domain.counts.values()))

    @_on_its_device
    def fetch(self) -> None:
        self.trainer.fetch_weights()

    @_on_its_device
    def warn_if_long(self, work: int, fast_form: str | None) -> None:
        warn_if_long(self.trainer, work, fast_form)

    @_on_its_device
    def start(self, first: Domain) -> None:
        if self.trainer.deployed.needs_fitting:
            self.trainer.fit_preprocessing(self._on_device(first).samples)

    def use_stream(self, stream: Readable) -> None:
        """A model that learned without labels is scored by the stream's training samples."""

        def labelled(task: int) -> tuple[Tensor, Tensor]:
            x, y = stream.read(task, "train", slice(self.training_rows(stream.manifest.domains[task])))
            return torch.from_numpy(x), torch.from_numpy(y)

        if isinstance(self.trainer.deployed, SelfSupervisedNetwork):
            self.trainer.deployed.labelled = labelled

    @_on_its_device
    def learn(self, domain: Domain, advance: Advance) -> Outcome:
        trainer = self.trainer
        learn = trainer.adopt_domain if trainer.is_adopted and not domain.is_update else trainer.learn_domain
        result = learn(replace(self._on_device(domain), people=self._people_of(domain)), advance)
        details = trainer.method.details()
        return Outcome(
            result.steps, result.losses, result.seconds, details, result.flops, trainer.trainable_parameters
        )

    def predictor(self) -> "NetworkPredictor":
        return NetworkPredictor(self, self.trainer.deployed)

    def state(self) -> Parts:
        return dict(zip((MODEL, TRAINING), map(_arrays, self.trainer.split_state()), strict=True))

    @_on_its_device
    def load(self, state: Parts, learned: int) -> None:
        self.trainer.restore(
            _tensors(state[MODEL]) | _tensors(state.get(TRAINING, {})), learned, TRAINING in state
        )

    def fixed_state(self) -> Arrays:
        return _arrays(self.trainer.fixed.tensors())

    def load_fixed(self, state: Arrays) -> None:
        self.trainer.fixed.load(_tensors(state))

    def forgetter(self, number: int, before: Parts, after: Parts) -> Callable[[], None]:
        """A reservoir stores no domain IDs, so a sample belongs to the first checkpoint that contains it."""
        paths = [
            f"{path}.x" for path, module in self.trainer.named_modules() if isinstance(module, Reservoir)
        ]

        def stored(state: Parts) -> NDArray[np.uint64]:
            arrays = {**state[MODEL], **state[TRAINING]}
            return np.concatenate([np.empty(0, np.uint64), *(byte_hashes(arrays[path]) for path in paths)])

        own = np.setdiff1d(stored(after), stored(before))
        return lambda: self.trainer.method.forget(
            number, lambda x: torch.from_numpy(np.isin(byte_hashes(x.cpu().numpy()), own))
        )

    def disclosure(self) -> str | None:
        return self.trainer.method.disclosure()

    def stored_samples(self) -> int:
        return self.trainer.method.stored_samples()

    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.trainer.deployed.parameters())

    def environment(self) -> dict[str, str | int]:
        with self.running():
            return environment(self.device)

    def _people_of(self, domain: Domain) -> Tensor | None:
        if not (self.setup.manifest.origin and domain.inputs.kind == "table"):
            return None
        rows = domain.train
        owners = min(People.find(rows.x, domain.inputs, rows.people).owners(), key=count_of, default=None)
        return None if owners is None else torch.from_numpy(owners).to(self.device)

    def _on_device(self, domain: Domain) -> DomainData:
        loaded = load_domain(domain.stream, list(domain.counts), self.trainer.settings, self.device)
        return replace(loaded, number=domain.number, classes=len(domain.classes))


class NetworkPredictor(Predictor):
    def __init__(self, learner: NetworkLearner, network: Network) -> None:
        self.learner, self.network, self.calibration = learner, network, learner.trainer.calibration
        self.is_calibrated, self.in_float64 = learner.trainer.is_calibrated, False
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
        if self.is_number:
            return self.network.objective.decode(logits)
        return self.calibration(logits) if self.calibration else logits

    def precise(self) -> Predictor:
        if self.network.trained:  # for which float64 is too dear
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
