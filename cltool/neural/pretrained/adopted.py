"""A classifier that was trained elsewhere, up to its last linear layer. That layer becomes the head."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.config.networks import ModelSettings
from cltool.errors import InputError
from cltool.neural.pretrained import hub
from cltool.neural.pretrained.base import read_weights
from cltool.neural.pretrained.own_models import own_model
from cltool.neural.pretrained.processors import HubPixels
from cltool.neural.pretrained.text import by_length, model_inputs

SIDE_GAIN = 4
"""Lets the new layer learn quickly at a rate that is low enough for trained weights."""


class Adopted(hub.HubModel):
    """Without `outputs` in its architecture it is good only for `original`, by which those are found.

    A trained model's features have lost what its classes did not need. So on a table, a layer on the scaled
    columns adds features for new classes and new rules. The head starts with no weight on them.
    """

    keeps_statistics = True

    def __init__(self, shape: tuple[int, ...], settings: ModelSettings) -> None:
        super().__init__(settings)
        self.plan = plan = self.architecture
        if plan.config:
            self.build_body(f"AutoModelFor{'Sequence' if plan.tokens else 'Image'}Classification")
        else:
            self.body = own_model(plan.name).build()
        if not isinstance(self.body, nn.Module):
            raise InputError(f"The model '{plan.name}' is a {type(self.body).__name__}, not a torch module.")
        self.adapt: nn.Module = nn.Identity()
        if plan.pixels:
            self.adapt = HubPixels(plan.pixels, shape[:2])
        elif plan.columns is not None:
            self.adapt = OwnColumns(plan.columns, plan.codes)
        self.side = (
            nn.Linear(shape[0] - len(plan.columns or ()), plan.side_width) if plan.side_width else None
        )
        self.float().train()
        self.width = plan.outputs.width + plan.side_width if plan.outputs else 0
        if self.last:
            self.last.requires_grad_(False)  # the head learns in its place
        if plan.outputs and (settings.adapter or settings.frozen):
            self.fix(spared=self.last)

    @property
    def last(self) -> nn.Linear | None:
        name = self.plan.outputs.layer if self.plan.outputs else None
        return None if name is None else self.layer(name)

    def layer(self, published_name: str) -> nn.Linear:
        own = [key for key, name in self.published.items() if name == f"{published_name}.weight"]
        return self.body.get_submodule(own[0].removesuffix(".weight") if own else published_name)

    def fetch(self) -> None:
        """A plugin's model without a file has whatever weights the plugin gave it."""
        if self.plan.config:
            super().fetch()
        elif file := self.weights_file():
            self.load_weights(read_weights(file))

    def own_head(self) -> tuple[Tensor, Tensor]:
        """The weight and bias that give the original's logits, in the order of the run's classes."""
        assert self.plan.outputs
        weight = self.last.weight if self.last else torch.eye(self.plan.outputs.width)
        bias = self.last.bias if self.last and self.last.bias is not None else weight.new_zeros(len(weight))
        order = self.plan.outputs.order
        return F.pad(as_logits(weight.T).T[order], (0, self.plan.side_width)), as_logits(bias[None])[0, order]

    def original(self, x: Tensor) -> Tensor:
        """The model's own output."""
        if self.plan.tokens:
            return self.body(**model_inputs(x, self.body.config, self.plan.reading)).logits
        output = self.body(self.adapt(x.permute(0, 3, 1, 2).contiguous() if x.dim() == 4 else x))
        return getattr(output, "logits", output)

    def forward(self, x: Tensor) -> Tensor:
        if not x.shape[0]:  # which not every model takes
            return torch.zeros(0, self.width, device=x.device)
        features = by_length(self._features, x) if self.plan.tokens else self._features(x)
        if not self.side:
            return features
        return torch.cat([features, SIDE_GAIN * self.side(x[:, -self.side.in_features :]).relu()], 1)

    def _features(self, x: Tensor) -> Tensor:
        assert self.plan.outputs
        if not self.last:
            return as_logits(self.original(x), self.plan.outputs.are_probabilities)
        seen: list[Tensor] = []
        with self.last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            self.original(x)
        return seen[-1]


def as_logits(outputs: Tensor, are_probabilities: bool = False) -> Tensor:
    """A single output is for the second of two classes."""
    outputs = outputs.reshape(outputs.shape[0], -1)
    if outputs.shape[1] == 1:
        outputs = torch.cat([1 - outputs if are_probabilities else torch.zeros_like(outputs), outputs], 1)
    return outputs.clamp(min=1e-30).log() if are_probabilities else outputs


def require_finite(outputs: Tensor) -> None:
    if not outputs.isfinite().all():
        raise InputError(
            "The model's outputs are not finite for some rows. It gets a missing value, and a category that "
            "it does not know, as NaN.\nFill those in, in the data or in the model."
        )


class OwnColumns(nn.Module):
    """The model's columns, with its codes for categories. A category that it lacks is a missing value."""

    is_category: Tensor
    codes: Tensor

    def __init__(self, columns: list[int], codes: dict[int, list[int | None]]) -> None:
        super().__init__()
        table = torch.full([1 + max(map(len, codes.values()), default=0), len(columns)], torch.nan)
        for number, place in enumerate(columns):
            known = [torch.nan if code is None else code for code in codes.get(place, ())]
            table[: len(known), number] = torch.tensor(known)
        self.register_buffer("codes", table, persistent=False)
        self.register_buffer(
            "is_category", torch.tensor([place in codes for place in columns]), persistent=False
        )

    def forward(self, x: Tensor) -> Tensor:
        x, unknown = x[:, : len(self.is_category)], len(self.codes) - 1
        rows = torch.where(self.is_category & (x >= 0) & (x < unknown), x, unknown).long()
        return torch.where(self.is_category, self.codes.gather(0, rows), x)
