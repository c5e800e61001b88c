"""This module builds a method with its model, trains it on one domain at a time, and restores its state."""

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
from cltool.neural.training.device import allows_bfloat16_products, seeded, uses_bfloat16
from cltool.neural.training.flops import FlopCounter
from cltool.neural.training.growth import REMEDY, requiring_loadable_state
from cltool.neural.training.loop import Loop
from cltool.neural.training.loss_log import DomainResult, diverged
from cltool.neural.training.plain_attributes import FLAG, UNSAVED, PlainAttributes
from cltool.neural.training.state import (
    NO_GRADIENT,
    FixedState,
    FrozenWeights,
    Tensors,
    freeze_saved_entries,
    frozen_entry_keys,
    load_state,
    restore_buffer_types,
    restore_optional_buffers,
)
from cltool.neural.training.switches import configure_gpu
from cltool.progress import Advance
from cltool.seeds import derive_seed


class Trainer(nn.Module):
    """Hold a method and its model, and train them on one domain after another.

    The state dict and the weights in `fixed` are all that the next domain needs. If `classes` is 0, the
    target is a number.
    """

    optional_buffers = ("unseen",)
    unseen: Tensor | None
    """This mask marks the classes without a training sample so far, which are never predicted.

    It is None if there is no such class.
    """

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
        self.settings = settings.train
        self.seed = seed
        self.device = device
        self.entry = method
        self.is_fitted = False
        self.is_adopted = settings.model.is_adopted
        if not classes:
            if self.settings.is_balanced:
                raise InputError("train.class_weights is about classes, not a numeric target. Leave it out.")
            # Calibration applies to probabilities, and a predicted number has none.
            self.settings = self.settings.model_copy(update={"calibration": 0})
        if self.settings.exact_epochs and self.settings.is_balanced:
            raise InputError(
                "train.class_weights repeats rare samples, which train.exact_epochs forbids. Turn one off."
            )
        settings = replace(settings, model=method.load().model_settings(settings.model))
        self.augment = Augmentation.of(settings, inputs)
        if device.type == "cuda":
            configure_gpu(self.settings)
        self.featurizer = featurizer_for(settings.model, inputs, device)
        inputs = self.featurizer.outputs if self.featurizer else inputs
        has_fixed_shapes = inputs.kind != "tokens"
        has_graphs = device.type == "cuda" and self.settings.graphs and has_fixed_shapes
        self.recorder = CudaRecorder() if has_graphs else None
        self._model_arguments = settings, inputs, classes, tasks
        self.register_buffer("unseen", None)
        self.trainable_parameters = 0
        """This counts the weights that the last domain trained, or the head's if it took no steps."""
        self._build()

    def _build(self) -> None:
        """Create the untrained model and the method."""
        settings, inputs, classes, tasks = self._model_arguments
        with seeded(self.device, self.seed, "weights"):
            network = SelfSupervisedNetwork if settings.model.objective else Network
            model = network(settings.model, inputs, classes, uses_bfloat16(self.device, settings), tasks)
            if isinstance(model.objective, Regression):
                model.objective.aims_at_mean = self.settings.statistic == "mean"
            bfloat16_products = allows_bfloat16_products(self.device, settings)
            self.method: Method[Any] = self.entry.load().of(
                Setup(model, settings.method, settings.memory, self.augment, bfloat16_products)
            )
        decay = self.settings.average if self.method.takes_steps else 0
        deployed = self.method.deployed
        has_plateau = self.settings.schedule == "plateau" and self.method.takes_steps
        if not isinstance(deployed, Network) and (decay or has_plateau):
            raise Unsuited(
                f"{self.entry.name} deploys a module of its own in place of the model, so it cannot use "
                "train.average or train.schedule=plateau. Set train.average=0 and choose another schedule."
            )
        self.average = MovingAverage(deployed, decay) if decay and isinstance(deployed, Network) else None
        self.domains_grown = 0
        self.plain_attributes = PlainAttributes(self.entry.is_plugin)
        self.frozen = FrozenWeights(model.trained if self.entry.is_plugin and not self.is_adopted else None)
        self.calibration = (
            Calibration(classes) if self.settings.calibration or self.settings.is_balanced else None
        )
        self.to(self.device)

    @property
    def deployed(self) -> Network:
        """Return the network that is evaluated and exported, with any unseen classes ruled out."""
        module = self.average.model if self.average else self.method.deployed
        unseen = self.unseen
        if isinstance(module, Network):
            return module if unseen is None else Deployed(module, module, unseen)
        return Deployed(self.method.model, module, unseen) if self.domains_grown else self.method.model

    @property
    def is_calibrated(self) -> bool:
        return self.method.calibrates or bool(self.calibration and self.calibration.is_fitted)

    def split_state(self) -> tuple[Tensors, Tensors]:
        """Return the tensors that predictions need, and those that only further training needs."""
        modules = filter(None, [self.deployed, self.calibration])
        shipped = {id(tensor) for module in modules for tensor in module.state_dict(keep_vars=True).values()}
        keys = {key for key, tensor in self.state_dict(keep_vars=True).items() if id(tensor) in shipped}
        state = self.state_dict()
        for key, original in self.frozen.originals_in(self).items():
            if torch.equal(state[key].cpu(), original):
                del state[key]
        training_state = {key: state.pop(key) for key in state.keys() - keys}
        if self.entry.is_plugin:
            training_state |= frozen_entry_keys(self)
        return state, training_state | self.plain_attributes.state(self)

    @property
    def networks(self) -> list[Network]:
        """Return the model and every copy of it that the checkpoint holds."""
        return [module for module in self.modules() if isinstance(module, Network)]

    def fetch_weights(self) -> None:
        """Download or read the pretrained weights. Only a new run does this, and it then stores them."""
        self._refuse_unused_settings()
        for owner in filter(None, [self.featurizer, *self.networks]):
            owner.fetch()
        self.frozen.record_originals()
        self._check_prompts()

    def _check_prompts(self) -> None:
        if isinstance(backbone := getattr(self.method, "backbone", None), Backbone):
            backbone.check_prompts()

    def _refuse_unused_settings(self) -> None:
        """Refuse settings that would have no effect in a new run. Stored runs are not checked."""
        model = self._model_arguments[0].model
        has_adapters = model.adapter or getattr(self.method, "uses_adapters", False)
        if not has_adapters and model.rank != ModelSettings.model_fields["rank"].default:
            raise Unsuited(
                f"model.rank has no effect, since {self.entry.name} has no adapter with these settings. "
                "Leave model.rank out."
            )

    @property
    def fixed(self) -> FixedState:
        featurizer = self.featurizer.module if self.featurizer else nn.Module()
        return FixedState(featurizer, self.method.model.trained, self.frozen)

    def fit_preprocessing(self, samples: Samples) -> None:
        """Fit the scaling of inputs and targets to the samples, in every copy of the model."""
        for network in self.networks:
            network.fit(samples.x, samples.y)
        self.is_fitted = True

    def adopt_domain(self, domain: DomainData, advance: Advance = lambda steps: None) -> DomainResult:
        """Let the method store what it needs of a domain that the model already knows, without training."""
        start = perf_counter()
        self._grow(domain.number)
        with self.plain_attributes.tracking(self), self._checking_state():
            with seeded(self.device, self.seed, "adopt", domain.number):
                self.method.adopt(domain)
            details = self._details(domain.number)
        self.to(self.device)
        self.plain_attributes.forbid_reads(self)
        advance(domain.steps)
        return DomainResult(0, perf_counter() - start, [], details=details)

    def learn_domain(self, domain: DomainData, advance: Advance = lambda steps: None) -> DomainResult:
        """Train on a domain, after fitting any preprocessing and adding outputs for new classes."""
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
            with (
                self.plain_attributes.tracking(self),
                seeded(self.device, self.seed, "classes", domain.number),
            ):
                self.method.add_classes(domain.classes)
            if self.calibration:
                self.calibration.add_classes(domain.classes)
        self._grow(domain.number)
        self._check_prompts()  # A plugin may add its first prompt in `grow`.
        with self.plain_attributes.tracking(self), self._checking_state():
            result = self._run_method(domain, advance)
            details = self._details(domain.number)
        self.trainable_parameters = result.trainable_parameters
        if not all(tensor.isfinite().all() for tensor in self.parameters()):
            raise diverged("A weight", domain, domain.steps)
        self.plain_attributes.forbid_reads(self)
        self._calibrate(domain)
        return replace(result, details=details)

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
        self.to(self.device)  # `begin` may have added state.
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

    def _details(self, number: int) -> dict[str, Any]:
        with seeded(self.device, self.seed, "details", number):
            return self.method.details()

    def _checking_state(self) -> AbstractContextManager[None]:
        """Return a context that refuses a plugin whose checkpoint would not load, before that is saved."""
        if self.entry.is_plugin:
            return requiring_loadable_state(self.method, self.entry.name)
        return nullcontext()

    def _grow(self, number: int) -> None:
        with seeded(self.device, self.seed, "grow", number):
            self.method.grow(number)
        self.domains_grown += 1
        self.to(self.device)

    def _mark_unseen(self, domain: DomainData) -> None:
        """Update the mask of the classes that have had no training sample.

        An adopted model's own classes count as seen, and a stream of tasks needs no mask.
        """
        model = self.method.model
        if model.objective.kind != "classes" or model.tasks:
            return
        is_untrained = not domain.number and not self.is_adopted
        before = torch.full([len(model.head)], is_untrained) if self.unseen is None else self.unseen
        unseen = padded(before.int().to(self.device), 0, max(domain.classes, len(before)), 1).bool()
        unseen[domain.samples.y] = False
        self.unseen = unseen if unseen.any() else None

    def _calibrate(self, domain: DomainData) -> None:
        """Correct the probabilities for any class weights, and fit the temperature on held-out samples."""
        if self.calibration and domain.class_weights is not None:
            self.calibration.undo(domain.class_weights)
        if not self.calibration or not (held_out := domain.calibration):
            return
        if self.unseen is not None:  # No temperature suits a class that is ruled out.
            held_out = held_out.take(held_out.index[~self.unseen[held_out.y]])
            if not held_out or (~self.unseen).sum() < 2:
                return
        self.calibration.fit(self.deployed.logits(held_out.x, held_out.task), held_out.y)

    def restore(self, state: Tensors, learned: int, whole: bool = True) -> None:
        """Load the state that was saved after `learned` domains.

        Unless the state is `whole`, it holds only what predictions need, and training cannot continue.
        """
        domains = min(learned, 1) if self.method.pools_domains else learned
        self._grow_to(domains)
        if self.entry.is_plugin and self._missing_keys(state, whole):  # Its parameter lists are longer.
            self._rebuild()
            self._grow_to(domains)
        self.is_fitted = True
        restore_optional_buffers(self, state)
        if self.entry.is_plugin or self._model_arguments[0].model.entry.is_plugin:
            restore_buffer_types(self, state)
        unsaved = {} if whole else self.split_state()[1]
        tensors = {**unsaved, **self.frozen.originals_in(self), **state}
        annotations = NO_GRADIENT, UNSAVED, FLAG
        try:
            load_state(self, {key: each for key, each in tensors.items() if not key.startswith(annotations)})
        except StateMismatch as error:
            if self.entry.is_plugin:
                raise StateMismatch(f"{error}\n{REMEDY}") from error
            raise
        freeze_saved_entries(self, state)
        self.plain_attributes.load(self, tensors)
        self.to(self.device)

    def _grow_to(self, domains: int) -> None:
        """Give the method the modules that it has after so many domains."""
        if type(self.method).grow is not Method.grow:
            if self.domains_grown > domains:
                self._rebuild()
            for number in range(self.domains_grown, domains):
                self._grow(number)
        self.domains_grown = domains

    def _missing_keys(self, state: Tensors, whole: bool) -> set[str]:
        """Return the keys that the method has now and that `state` lacks."""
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
        start = perf_counter()
        earlier_flops = 0
        if forerunner := self.method.forerunner:
            loop = replace(self.loop, method=forerunner, average=None)
            earlier_flops = loop.run(domain, self.batches(domain), lambda steps: None).flops
        result = self.loop.run(domain, self.batches(domain), advance)
        return replace(result, seconds=perf_counter() - start, flops=earlier_flops + result.flops)

    def batches(self, domain: Domain) -> Iterator[Tensor]:
        """Return the row indices of the domain's batches, in an order that follows from the run's seed."""
        rows = exact_batch_rows if self.settings.exact_epochs else batch_rows
        return rows(domain, derive_seed(self.seed, "order", domain.number))
