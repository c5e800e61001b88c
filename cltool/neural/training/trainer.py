"""Learning one domain is the basic operation; a run is a series of them."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from time import perf_counter
from typing import Any

import torch
from torch import Tensor, nn

from cltool.config.networks import ModelSettings
from cltool.config.registry import MethodEntry
from cltool.config.settings import RunSettings
from cltool.data.manifest import Inputs
from cltool.errors import InputError, StateMismatch, Unsuited
from cltool.neural.featurizers.build import featurizer_for
from cltool.neural.methods.base import Method, Setup
from cltool.neural.methods.parts.average import MovingAverage
from cltool.neural.methods.parts.probe import fit_model_head
from cltool.neural.methods.parts.samples import Domain, Samples
from cltool.neural.networks.backbone import Backbone
from cltool.neural.networks.calibration import Calibration
from cltool.neural.networks.deployed import Deployed
from cltool.neural.networks.network import Network, padded
from cltool.neural.networks.objectives import Regression
from cltool.neural.networks.self_supervised import SelfSupervisedNetwork
from cltool.neural.training.augmentation import Augmentation
from cltool.neural.training.cuda_graph import CudaRecorder
from cltool.neural.training.data import DomainData, batch_rows, exact_batch_rows
from cltool.neural.training.device import seeded, uses_bfloat16
from cltool.neural.training.flops import FlopCounter
from cltool.neural.training.growth import REMEDY, requiring_loadable_state
from cltool.neural.training.loop import Loop
from cltool.neural.training.loss_log import DomainResult, diverged
from cltool.neural.training.state import (
    NO_GRADIENT,
    FixedState,
    FrozenWeights,
    Tensors,
    freeze_marked_entries,
    frozen_entry_marks,
    load_state,
    restore_optional_buffers,
)
from cltool.neural.training.switches import configure_gpu
from cltool.progress import Advance
from cltool.seeds import derive_seed


class Trainer(nn.Module):
    """A method with its model. Its `state_dict` is all that the next domain needs, beside what is `fixed`.

    Without `classes`, the target is a number.
    """

    optional_buffers = ("unseen",)
    unseen: Tensor | None
    """Marks the classes of which no sample has been learned, if there are any. They are never predicted."""

    def __init__(
        self,
        method: MethodEntry,
        settings: RunSettings,
        inputs: Inputs,
        classes: int,
        seed: int,
        device: torch.device,
        tasks: Sequence[Sequence[int]] = (),
    ) -> None:
        super().__init__()
        self.settings, self.seed, self.device = settings.train, seed, device
        self.entry, self.is_fitted, self.is_adopted = method, False, settings.model.is_adopted
        if not classes:
            if self.settings.is_balanced:
                raise InputError("train.class_weights is about classes, not a numeric target.")
            self.settings = self.settings.model_copy(update={"calibration": 0})  # a number has no confidence
        if self.settings.exact_epochs and self.settings.is_balanced:
            raise InputError("train.class_weights repeats rare samples, which train.exact_epochs forbids.")
        settings = replace(settings, model=method.load().model_settings(settings.model))
        self.augment = Augmentation.of(settings, inputs)
        if device.type == "cuda":
            configure_gpu(self.settings)
        self.featurizer = featurizer_for(settings.model, inputs, device)
        inputs = self.featurizer.outputs if self.featurizer else inputs
        has_fixed_shapes = inputs.kind != "tokens"
        has_graphs = device.type == "cuda" and self.settings.graphs and has_fixed_shapes
        self.recorder = CudaRecorder() if has_graphs else None
        self._blueprint = settings, inputs, classes, tasks
        self.register_buffer("unseen", None)
        self.trainable_parameters = 0
        """The numbers that the last domain's steps trained, or those of the head where it took none."""
        self._build()

    def _build(self) -> None:
        """The untrained model, and the method around it."""
        settings, inputs, classes, tasks = self._blueprint
        with seeded(self.device, self.seed, "weights"):
            network = SelfSupervisedNetwork if settings.model.objective else Network
            model = network(settings.model, inputs, classes, uses_bfloat16(self.device, settings), tasks)
            if isinstance(model.objective, Regression):
                model.objective.aims_at_mean = self.settings.statistic == "mean"
            self.method: Method[Any] = self.entry.load().of(
                Setup(model, settings.method, settings.memory, self.augment)
            )
        decay = self.settings.average if self.method.takes_steps else 0
        deployed = self.method.deployed
        has_plateau = self.settings.schedule == "plateau" and self.method.takes_steps
        if not isinstance(deployed, Network) and (decay or has_plateau):
            raise Unsuited(
                f"{self.entry.name} deploys a module of its own, which train.average and "
                "train.schedule = plateau cannot follow. Set train.average=0 and another schedule."
            )
        self.average = MovingAverage(deployed, decay) if decay and isinstance(deployed, Network) else None
        self.domains_grown = 0
        self.frozen = FrozenWeights(model.trained if self.entry.is_plugin and not self.is_adopted else None)
        self.calibration = (
            Calibration(classes) if self.settings.calibration or self.settings.is_balanced else None
        )
        self.to(self.device)

    @property
    def deployed(self) -> Network:
        module, unseen = self.average.model if self.average else self.method.deployed, self.unseen
        if isinstance(module, Network):
            return module if unseen is None else Deployed(module, module, unseen)
        return Deployed(self.method.model, module, unseen) if self.domains_grown else self.method.model

    @property
    def is_calibrated(self) -> bool:
        return self.method.calibrates or bool(self.calibration and self.calibration.is_fitted)

    def split_state(self) -> tuple[Tensors, Tensors]:
        """What predictions need, and what only further training does."""
        modules = filter(None, [self.deployed, self.calibration])
        shipped = {id(tensor) for module in modules for tensor in module.state_dict(keep_vars=True).values()}
        keys = {key for key, tensor in self.state_dict(keep_vars=True).items() if id(tensor) in shipped}
        state = self.state_dict()
        for key, original in self.frozen.originals_in(self).items():
            if torch.equal(state[key].cpu(), original):
                del state[key]
        of_training = {key: state.pop(key) for key in state.keys() - keys}
        if self.entry.is_plugin:
            of_training |= frozen_entry_marks(self)
        return state, of_training

    @property
    def networks(self) -> list[Network]:
        """The model, and the copies of it that outlive a domain."""
        return [module for module in self.modules() if isinstance(module, Network)]

    def fetch_weights(self) -> None:
        """Give a trained model its weights. Only a new run does this, and then it holds them."""
        self._refuse_idle_settings()
        for part in filter(None, [self.featurizer, *self.networks]):
            part.fetch()
        self.frozen.note_originals()
        self._check_prompts()

    def _check_prompts(self) -> None:
        if isinstance(backbone := getattr(self.method, "backbone", None), Backbone):
            backbone.check_prompts()

    def _refuse_idle_settings(self) -> None:
        """A stored run may have them, and still opens."""
        model = self._blueprint[0].model
        has_adapters = model.adapter or getattr(self.method, "uses_adapters", False)
        if not has_adapters and model.rank != ModelSettings.model_fields["rank"].default:
            raise Unsuited(
                f"model.rank has no effect, since {self.entry.name} has no adapter here. See model.adapter."
            )

    @property
    def fixed(self) -> FixedState:
        featurizer = self.featurizer.module if self.featurizer else nn.Module()
        return FixedState(featurizer, self.method.model.trained, self.frozen)

    def fit_preprocessing(self, samples: Samples) -> None:
        for network in self.networks:
            network.fit(samples.x, samples.y)
        self.is_fitted = True

    def adopt_domain(self, domain: DomainData, advance: Advance = lambda steps: None) -> DomainResult:
        """Take a domain as learned: the method keeps what it needs of it, and no prediction changes."""
        start = perf_counter()
        self._grow(domain.number)
        with seeded(self.device, self.seed, "adopt", domain.number), self._checking_state():
            self.method.adopt(domain)
        self.to(self.device)
        advance(domain.steps)
        return DomainResult(0, perf_counter() - start, [])

    def learn_domain(self, domain: DomainData, advance: Advance = lambda steps: None) -> DomainResult:
        """Fit the preprocessing if this is the first domain, give new classes their outputs, and learn."""
        if isinstance(self.deployed, SelfSupervisedNetwork):
            blank = self.deployed.blank_labels(domain.samples.task)
            domain = replace(domain, samples=replace(domain.samples, y=blank))
        if not self.is_fitted:
            self.fit_preprocessing(domain.samples)
        for network in self.networks:
            network.preprocess.extend(domain.samples.x)
        targets = self.deployed.objective.without_outliers(domain.samples.y)
        domain = replace(domain, samples=replace(domain.samples, y=targets))
        self._mark_unseen(domain)
        if domain.classes > len(self.deployed.head):
            for network in self.networks:
                network.head.add_classes(domain.classes)
            self.method.add_classes(domain.classes)
            if self.calibration:
                self.calibration.add_classes(domain.classes)
        self._grow(domain.number)
        self._check_prompts()  # a plugin may add its first prompt as it grows
        with self._checking_state():
            result = self._run_method(domain, advance)
        self.trainable_parameters = result.trainable_parameters
        if not all(tensor.isfinite().all() for tensor in self.parameters()):
            raise diverged("A weight", domain, domain.steps)
        self._calibrate(domain)
        return result

    def _run_method(self, domain: DomainData, advance: Advance) -> DomainResult:
        """Call the method's `begin`, take its steps and call its `end`."""
        hooks = FlopCounter()
        if not domain.number and self.method.probes_first:
            with seeded(self.device, self.seed, "probe"), hooks:
                fit_model_head(self.method.model, domain)
            for network in self.networks:
                network.head.load_state_dict(self.method.model.head.state_dict())
        with seeded(self.device, self.seed, "begin", domain.number), hooks:
            self.method.begin(domain)
        self.to(self.device)  # for any state that `begin` has added
        with seeded(self.device, self.seed, "steps", domain.number):
            result = self._take_steps(domain, advance) if self.method.takes_steps_in(domain) else None
        start = perf_counter()
        with seeded(self.device, self.seed, "end", domain.number), hooks:
            self.method.end(domain)
        if not result:
            solved = sum(map(Tensor.numel, self.deployed.head.parameters()))
            result = DomainResult(0, perf_counter() - start, [], trainable_parameters=solved)
            advance(domain.steps)
        return replace(result, flops=result.flops + hooks.total)

    def _checking_state(self) -> AbstractContextManager[None]:
        """Refuse a plugin whose checkpoint would not load, before that is saved."""
        if self.entry.is_plugin:
            return requiring_loadable_state(self.method, self.entry.name)
        return nullcontext()

    def _grow(self, number: int) -> None:
        with seeded(self.device, self.seed, "grow", number):
            self.method.grow(number)
        self.domains_grown += 1
        self.to(self.device)

    def _mark_unseen(self, domain: DomainData) -> None:
        """An adopted model has seen its classes, and on a stream of tasks each task has its own."""
        model = self.method.model
        if model.objective.kind != "classes" or model.tasks:
            return
        is_untrained = not domain.number and not self.is_adopted
        before = torch.full([len(model.head)], is_untrained) if self.unseen is None else self.unseen
        unseen = padded(before.int().to(self.device), 0, max(domain.classes, len(before)), 1).bool()
        unseen[domain.samples.y] = False
        self.unseen = unseen if unseen.any() else None

    def _calibrate(self, domain: DomainData) -> None:
        if self.calibration and domain.class_weights is not None:
            self.calibration.undo(domain.class_weights)
        if not self.calibration or not (held_out := domain.calibration):
            return
        if self.unseen is not None:  # no temperature suits a class that is ruled out
            held_out = held_out.take(held_out.index[~self.unseen[held_out.y]])
            if not held_out or (~self.unseen).sum() < 2:
                return
        self.calibration.fit(self.deployed.logits(held_out.x, held_out.task), held_out.y)

    def restore(self, state: Tensors, learned: int, whole: bool = True) -> None:
        """Load the `state` that was saved after `learned` domains. Unless `whole`, it can only predict."""
        domains = min(learned, 1) if self.method.pools_domains else learned
        self._grow_to(domains)
        if self.entry.is_plugin and self._lacking(state, whole):  # its parameter lists have grown since
            self._rebuild()
            self._grow_to(domains)
        self.is_fitted = True
        restore_optional_buffers(self, state)
        unsaved = {} if whole else self.split_state()[1]
        tensors = {**unsaved, **self.frozen.originals_in(self), **state}
        try:
            load_state(self, {key: each for key, each in tensors.items() if not key.startswith(NO_GRADIENT)})
        except StateMismatch as error:
            if self.entry.is_plugin:
                raise StateMismatch(f"{error}\n{REMEDY}") from error
            raise
        freeze_marked_entries(self, state)
        self.to(self.device)

    def _grow_to(self, domains: int) -> None:
        """Give the method the modules that it has after so many domains."""
        if type(self.method).grow is not Method.grow:
            if self.domains_grown > domains:
                self._rebuild()
            for number in range(self.domains_grown, domains):
                self._grow(number)
        self.domains_grown = domains

    def _lacking(self, state: Tensors, whole: bool) -> set[str]:
        """Return the keys that the method has now and `state` has not."""
        restore_optional_buffers(self, state)
        needed = self.state_dict().keys() if whole else self.split_state()[0].keys()
        return needed - state.keys() - self.frozen.originals_in(self).keys()

    def _rebuild(self) -> None:
        """Start again from the untrained method, and keep the pretrained weights."""
        fixed = self.fixed.tensors()
        self._build()
        self.fixed.load(fixed)

    @property
    def loop(self) -> Loop:
        return Loop(self.method, self.settings, self.device, self.recorder, self.average)

    def _take_steps(self, domain: DomainData, advance: Advance) -> DomainResult:
        start, earlier_flops = perf_counter(), 0
        if forerunner := self.method.forerunner:
            loop = replace(self.loop, method=forerunner, average=None)
            earlier_flops = loop.run(domain, self.batches(domain), lambda steps: None).flops
        result = self.loop.run(domain, self.batches(domain), advance)
        return replace(result, seconds=perf_counter() - start, flops=earlier_flops + result.flops)

    def batches(self, domain: Domain) -> Iterator[Tensor]:
        rows = exact_batch_rows if self.settings.exact_epochs else batch_rows
        return rows(domain, derive_seed(self.seed, "order", domain.number))
