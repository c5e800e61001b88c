"""This module loads saved tensors into modules whose state may have grown, and stores frozen weights once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cltool.data.names import natural, some
from cltool.errors import StateMismatch
from cltool.neural.pretrained.base import Pretrained

Tensors = Mapping[str, Tensor]
BASE = "base."
"""The keys of a pretrained backbone's fixed weights have this prefix."""
FROZEN = "frozen."
"""The keys of pretrained weights that a plugin has frozen have this prefix."""
NO_GRADIENT = "no_gradient."
"""Keys with this prefix name the frozen entries of parameter lists and dicts."""


class FrozenWeights:
    """Track the pretrained weights that a plugin has frozen, so that checkpoints need not repeat them.

    The plugin may still unfreeze or overwrite a weight, so one is left out only while it equals its original.
    """

    def __init__(self, encoder: Pretrained | None) -> None:
        named = encoder.body.named_parameters() if encoder and not encoder.fixed else ()
        frozen = {name: weight for name, weight in named if not weight.requires_grad}
        self.weights = encoder.as_published(frozen) if encoder else {}
        self.record_originals()

    def record_originals(self) -> None:
        """Copy the weights' current values, as the originals that checkpoints are compared with."""
        self.originals = {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}

    def originals_in(self, module: nn.Module) -> dict[str, Tensor]:
        """Return the original values of the frozen weights, by their keys in the module's state dict."""
        originals = {id(weight): self.originals[name] for name, weight in self.weights.items()}
        state = module.state_dict(keep_vars=True) if originals else {}
        return {key: originals[id(tensor)] for key, tensor in state.items() if id(tensor) in originals}

    def load(self, saved: Tensors) -> None:
        """Load the original values. A weight that a checkpoint has already changed stays as it is."""
        for name, weight in self.weights.items():
            is_unchanged = torch.equal(weight.cpu(), self.originals[name])
            original = saved.get(FROZEN + name)
            if original is not None and original.shape == weight.shape:
                self.originals[name] = original.clone()
                if is_unchanged:
                    weight.detach().copy_(original)
            elif is_unchanged:
                raise StateMismatch(f"It lacks '{FROZEN + name}' of the shape {list(weight.shape)}.")


@dataclass(frozen=True)
class FixedState:
    """Hold the weights that no domain changes and that a run stores once: the frozen pretrained ones."""

    featurizer: nn.Module
    """This is the frozen encoder that computes features for the model, or an empty module."""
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
    """Load the saved tensors into the module, or raise StateMismatch if the keys differ.

    Tensors that have grown, such as a memory or a head, are resized, and parameter lists and dicts are
    extended.
    """
    restore_optional_buffers(module, saved)
    for path, child in module.named_modules():
        if isinstance(child, Pretrained):
            saved = child.as_published(saved, f"{path}.body.")
        if isinstance(child, nn.ParameterList | nn.ParameterDict):
            keys = [key.rpartition(".") for key in saved]
            _add_entries(child, {name: saved[f"{owner}.{name}"] for owner, _, name in keys if owner == path})
    state = module.state_dict(keep_vars=True)
    lacking = sorted(state.keys() - saved.keys())
    surplus = sorted(saved.keys() - state.keys())
    faults = [f"It lacks {some(lacking)}."] if lacking else []
    faults += [f"There is no place for its {some(surplus)}."] if surplus else []
    if faults:
        raise StateMismatch(" ".join(faults))
    for key, tensor in state.items():
        if tensor.shape != saved[key].shape:
            tensor.data = tensor.new_empty(saved[key].shape)
    module.load_state_dict(saved)


def restore_buffer_types(module: nn.Module, saved: Tensors) -> None:
    """Give each buffer the type of its saved value, which loading would otherwise convert."""
    for key, buffer in module.named_buffers():
        if key in saved and saved[key].dtype != buffer.dtype:
            buffer.data = buffer.to(saved[key].dtype)


def frozen_entry_keys(module: nn.Module) -> dict[str, Tensor]:
    """Return an empty tensor for each entry of a parameter list or dict that takes no gradient.

    Loading creates such entries from their saved values alone, which do not say whether they still learn.
    """
    return {NO_GRADIENT + key: torch.empty(0) for key, entry in _entries(module) if not entry.requires_grad}


def freeze_saved_entries(module: nn.Module, saved: Tensors) -> None:
    """Freeze the entries of parameter lists and dicts that were frozen when the state was saved."""
    for key, entry in _entries(module):
        if NO_GRADIENT + key in saved:
            entry.requires_grad_(False)


def _entries(module: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    for path, child in module.named_modules():
        if isinstance(child, nn.ParameterList | nn.ParameterDict):
            yield from child.named_parameters(path, recurse=False)


def restore_optional_buffers(module: nn.Module, saved: Tensors) -> None:
    """Set each of the modules' `optional_buffers` to its saved value, or to None if it was not saved."""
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
