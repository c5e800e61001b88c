"""The base of the encoders that come with weights."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from hashlib import sha256
from pathlib import Path
from typing import Any, Self, TypeVar

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from cltool.config.networks import ModelSettings
from cltool.data.names import some
from cltool.errors import InputError, describe
from cltool.neural.pretrained.lora import add_adapters

Named = TypeVar("Named")
ADAPTED_KEY = re.compile(r"(.*)\.parametrizations\.(\w+)(\..*)")
COMPILED = "_orig_mod."
"""What torch.compile adds to the names of a module's weights."""


class Pretrained(nn.Module, ABC):
    """Its weights are random until `fetch` or a checkpoint gives it some.

    Weights that `fix` has fixed are shared by all copies, and are no part of `state_dict`: a run stores
    them once. All are stored under the names that the model's published files have, which outlast the
    names that one version of a library gives its modules.
    """

    body: Any
    width: int
    keeps_statistics = False
    """Whether BatchNorm stays in eval mode."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        super().__init__()
        self.name, self.settings = name, settings
        self.fixed: dict[str, nn.Parameter] = {}
        """By their published names."""
        self.published: dict[str, str] = {}
        """The published name of each of the body's tensors that has another here."""

    @abstractmethod
    def fetch(self) -> None:
        """Load the weights that it comes with."""

    def fix(self, spared: nn.Module | None = None) -> None:
        """Stop all weights from learning, and give any layer but `spared` the adapter of the settings."""
        weights = dict(self.body.requires_grad_(False).named_parameters(remove_duplicate=False))
        self.fixed = self.as_published(weights)
        if self.settings.adapter:
            add_adapters(self.body, self.settings, spared)
        self.keeps_statistics = True
        self.train()

    def weights_file(self) -> Path | None:
        file = Path(self.settings.weights).expanduser() if self.settings.weights else None
        if file and not file.is_file():
            raise InputError(f"model.weights names {file}, which is not a file.")
        return file

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """By the names that they have without adapters."""
        state, weights = self.as_published(self.body.state_dict(keep_vars=True)), self.as_published(weights)
        own = self.fixed | {
            key: tensor
            for key, tensor in state.items()
            if not (self.fixed and isinstance(tensor, nn.Parameter))
        }
        given = {id(own[key]) for key in own.keys() & weights.keys()}  # a tied weight is stored once
        faults = {
            "it lacks": [key for key in own if id(own[key]) not in given],
            "the model has no": [key for key in weights if key not in own],
            "the shape differs in": [
                key for key in weights if key in own and own[key].shape != weights[key].shape
            ],
        }
        if found := "; ".join(f"{fault} {some(keys, 3)}" for fault, keys in faults.items() if keys):
            raise InputError(
                f"{self.settings.weights or self.name} does not hold weights for {self.name}: {found}."
            )
        for key, weight in weights.items():
            own[key].detach().copy_(weight)

    def as_published(self, tensors: Mapping[str, Named], prefix: str = "") -> dict[str, Named]:
        """Rename the body's tensors, which are those under `prefix`. They may have either name."""
        return {_renamed(key, prefix, self.published): tensor for key, tensor in tensors.items()}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules() if self.keeps_statistics else ():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self

    def state_dict(self, *args: Any, prefix: str = "", **options: Any) -> Any:
        state = super().state_dict(*args, prefix=prefix, **options)
        for key in self._fixed_by_key(prefix):
            del state[key]
        _rename(state, f"{prefix}body.", self.published)
        return state

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        _rename(state, f"{prefix}body.", {published: own for own, published in self.published.items()})
        state.update(self._fixed_by_key(prefix))
        super()._load_from_state_dict(state, prefix, *args)

    def _fixed_by_key(self, prefix: str) -> dict[str, nn.Parameter]:
        fixed = set(self.fixed.values())
        return {
            prefix + key: weight
            for key, weight in self.named_parameters(remove_duplicate=False)
            if weight in fixed
        }

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo.update({id(weight): weight for weight in self.fixed.values()})
        twin = memo[id(self)] = type(self).__new__(type(self))
        vars(twin).update(deepcopy(vars(self), memo))
        return twin


def _renamed(key: str, prefix: str, names: Mapping[str, str]) -> str:
    """An adapter follows the weight that it changes."""
    if not names or not key.startswith(prefix):
        return key
    name = key.removeprefix(prefix)
    if (adapted := ADAPTED_KEY.fullmatch(name)) and (weight := names.get(f"{adapted[1]}.{adapted[2]}")):
        layer, _, attribute = weight.rpartition(".")
        return f"{prefix}{layer}.parametrizations.{attribute}{adapted[3]}"
    return prefix + names.get(name, name)


def _rename(state: dict[str, Any], prefix: str, names: Mapping[str, str]) -> None:
    state.update({_renamed(key, prefix, names): state.pop(key) for key in list(state) if names})


def read_weights(file: Path) -> Mapping[str, Tensor]:
    """Of safetensors, or of `torch.save`, in which only tensors and plain values are unpickled."""
    remedy = "Save the model's state_dict() alone, with safetensors or torch.save."
    try:
        is_safe = file.suffix.lower() == ".safetensors"
        weights = load_file(file) if is_safe else torch.load(file, "cpu", weights_only=True)
    except Exception as error:  # safetensors, pickle and torch each have their own
        cause = "It holds more than weights." if "weights_only" in str(error) else describe(error)
        raise InputError(
            f"{file} cannot be read without running code, or is damaged. {cause}\n{remedy}"
        ) from error
    if not isinstance(weights, Mapping) or not all(isinstance(value, Tensor) for value in weights.values()):
        raise InputError(f"{file} holds something other than weights by name.\n{remedy}")
    return {str(key).replace(COMPILED, ""): weight for key, weight in weights.items()}


def digest_of(module: nn.Module, recipe: str = "") -> str:
    digest = sha256(recipe.encode())
    for tensor in module.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()
