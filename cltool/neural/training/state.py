"""Loading saved tensors into a module whose state may have grown."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cltool.data.names import natural, some
from cltool.errors import StateMismatch
from cltool.neural.pretrained.base import Pretrained

Tensors = Mapping[str, Tensor]
BASE = "base."
FROZEN = "frozen."
NO_GRADIENT = "no_gradient."
"""The prefixes of keys: a backbone's fixed weights, those that a plugin froze, and `frozen_entry_marks`."""


class FrozenWeights:
    """The pretrained weights that a plugin has frozen by itself.

    It may still thaw or overwrite one, so a state leaves a weight out only while that equals its original.
    """

    def __init__(self, encoder: Pretrained | None) -> None:
        named = encoder.body.named_parameters() if encoder and not encoder.fixed else ()
        frozen = {name: weight for name, weight in named if not weight.requires_grad}
        self.weights = encoder.as_published(frozen) if encoder else {}
        self.note_originals()

    def note_originals(self) -> None:
        self.originals = {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}

    def originals_in(self, module: nn.Module) -> dict[str, Tensor]:
        """By their keys in the module's state."""
        originals = {id(weight): self.originals[name] for name, weight in self.weights.items()}
        state = module.state_dict(keep_vars=True) if originals else {}
        return {key: originals[id(tensor)] for key, tensor in state.items() if id(tensor) in originals}

    def load(self, saved: Tensors) -> None:
        """A weight that a state has given another value keeps that."""
        for name, weight in self.weights.items():
            is_unchanged, original = torch.equal(weight.cpu(), self.originals[name]), saved.get(FROZEN + name)
            if original is not None and original.shape == weight.shape:
                self.originals[name] = original.clone()
                if is_unchanged:
                    weight.detach().copy_(original)
            elif is_unchanged:
                raise StateMismatch(f"It lacks '{FROZEN + name}' of the shape {list(weight.shape)}.")


@dataclass(frozen=True)
class FixedState:
    """What no domain changes, and a run stores once: the featurizer, and the frozen pretrained weights."""

    featurizer: nn.Module
    """It is empty where there is no featurizer."""
    encoder: Pretrained | None
    frozen: FrozenWeights

    def tensors(self) -> dict[str, Tensor]:
        frozen = {FROZEN + name: weight for name, weight in self.frozen.originals.items()}
        return self.featurizer.state_dict() | self._base() | frozen

    def load(self, saved: Tensors) -> None:
        saved = self.encoder.as_published(saved, BASE) if self.encoder else saved
        for key, weight in (base := self._base()).items():
            if key not in saved or saved[key].shape != weight.shape:
                raise StateMismatch(f"It lacks '{key}' of the shape {list(weight.shape)}.")
            weight.copy_(saved[key])
        self.frozen.load(saved)
        rest = {
            key: tensor for key, tensor in saved.items() if key not in base and not key.startswith(FROZEN)
        }
        load_state(self.featurizer, rest)

    def _base(self) -> dict[str, Tensor]:
        return (
            {BASE + key: weight.detach() for key, weight in self.encoder.fixed.items()}
            if self.encoder
            else {}
        )


def load_state(module: nn.Module, saved: Tensors) -> None:
    """Tensors that grow, as a memory or a head does, are resized. So are lists and dicts of parameters."""
    restore_optional_buffers(module, saved)
    for path, child in module.named_modules():
        if isinstance(child, Pretrained):
            saved = child.as_published(saved, f"{path}.body.")
        if isinstance(child, nn.ParameterList | nn.ParameterDict):
            keys = [key.rpartition(".") for key in saved]
            _add_entries(child, {name: saved[f"{owner}.{name}"] for owner, _, name in keys if owner == path})
    state = module.state_dict(keep_vars=True)
    lacking, surplus = sorted(state.keys() - saved.keys()), sorted(saved.keys() - state.keys())
    faults = [f"It lacks {some(lacking)}."] if lacking else []
    faults += [f"There is no place for its {some(surplus)}."] if surplus else []
    if faults:
        raise StateMismatch(" ".join(faults))
    for key, tensor in state.items():
        if tensor.shape != saved[key].shape:
            tensor.data = tensor.new_empty(saved[key].shape)
    module.load_state_dict(saved)


def frozen_entry_marks(module: nn.Module) -> dict[str, Tensor]:
    """Return an empty tensor for each entry of a parameter list or dict that takes no gradient.

    Loading creates such entries from their saved values alone, which do not say whether they still learn.
    """
    return {NO_GRADIENT + key: torch.empty(0) for key, entry in _entries(module) if not entry.requires_grad}


def freeze_marked_entries(module: nn.Module, saved: Tensors) -> None:
    """Freeze the entries that `frozen_entry_marks` marked when the state was saved."""
    for key, entry in _entries(module):
        if NO_GRADIENT + key in saved:
            entry.requires_grad_(False)


def _entries(module: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    for path, child in module.named_modules():
        if isinstance(child, nn.ParameterList | nn.ParameterDict):
            yield from child.named_parameters(path, recurse=False)


def restore_optional_buffers(module: nn.Module, saved: Tensors) -> None:
    """Such a buffer is None, and so is not saved, until it is needed."""
    for path, child in module.named_modules():
        for name in getattr(child, "optional_buffers", ()):
            buffer = saved.get(f"{path}.{name}" if path else name)
            setattr(child, name, None if buffer is None else buffer.clone())


def _add_entries(container: nn.ParameterList | nn.ParameterDict, saved: Tensors) -> None:
    for name in sorted(saved.keys() - container.state_dict().keys(), key=natural):
        parameter = nn.Parameter(saved[name].clone(), saved[name].is_floating_point())
        if isinstance(container, nn.ParameterDict):
            container[name] = parameter
        else:
            container.append(parameter)
