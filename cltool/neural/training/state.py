"""Loading saved tensors into a module whose state may have grown."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor, nn

from cltool.data.names import natural, some
from cltool.neural.pretrained.base import Pretrained

if TYPE_CHECKING:
    from cltool.neural.featurizers.base import Featurizer

Tensors = Mapping[str, Tensor]
BASE = "base."


class StateMismatch(Exception):
    """Its message names the keys."""


@dataclass(frozen=True)
class FixedState:
    """What no domain changes, and a run stores once: the featurizer, and the weights beneath adapters."""

    featurizer: "Featurizer | None"
    encoder: Pretrained | None

    def tensors(self) -> dict[str, Tensor]:
        return (self.featurizer.module.state_dict() if self.featurizer else {}) | self._base()

    def load(self, saved: Tensors) -> None:
        for key, weight in (base := self._base()).items():
            if key not in saved or saved[key].shape != weight.shape:
                raise StateMismatch(f"It lacks '{key}' of the shape {list(weight.shape)}.")
            weight.copy_(saved[key])
        rest = {key: tensor for key, tensor in saved.items() if key not in base}
        load_state(self.featurizer.module if self.featurizer else nn.Module(), rest)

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
