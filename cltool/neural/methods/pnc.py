"""Progress and compress (Schwarz et al., ICML 2018)."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from cltool.config.methods import PncSettings
from cltool.neural.encoders.learners import GroupedLinear
from cltool.neural.methods.base import Method, Pass, Setup
from cltool.neural.methods.ewc import Ewc
from cltool.neural.methods.parts.samples import Domain
from cltool.neural.networks.units import Layer, layers_of, visiting


class Pnc(Ewc[PncSettings]):
    """Progress: an active column learns the domain by CE(B), drawing on the frozen knowledge base.
    Compress: the knowledge base, which is the model, learns KD(B) from that column under EWC's penalty.
    """

    def __init__(self, setup: Setup[PncSettings]) -> None:
        super().__init__(setup)
        self.setup = setup
        self.progress: list[Method[Any]] = []
        """In a list, the column stays out of the checkpoint."""

    @property
    def forerunner(self) -> Method[Any]:
        return self.progress[0]

    def begin(self, domain: Domain) -> None:
        super().begin(domain)
        column = deepcopy(self.model)
        if layers_of(column.encoder):
            column.encoder = Connected(column.encoder, self.settings.restart).to(column.head.weight.device)
        self.progress = [Method(replace(self.setup, model=column))]

    def loss(self, step: Pass) -> Tensor:
        return self.objective.distillation(
            step.out.logits, self.forerunner.model.logits(step.x, step.task), 1
        )

    def end(self, domain: Domain) -> None:
        self.progress = []
        super().end(domain)


class Connected(nn.Module):
    """Each layer but the first also gets, through an adaptor, what the knowledge base's layer gets."""

    def __init__(self, encoder: nn.Module, restart: bool) -> None:
        super().__init__()
        self.base, self.active = deepcopy(encoder).requires_grad_(False), encoder
        self.base_layers, self.layers = layers_of(self.base)[1:], layers_of(encoder)[1:]
        self.adaptors = nn.ModuleList(map(Adaptor, self.layers))
        for layer in layers_of(encoder) if restart else ():
            layer.set_rows(layer.fresh_rows())

    def forward(self, x: Tensor) -> Tensor:
        known: list[Tensor] = []
        with visiting(self.base_layers, lambda _, inputs, output: known.append(inputs)), torch.no_grad():
            self.base.eval()(x)
        with visiting(self.layers, lambda number, _, output: output + self.adaptors[number](known[number])):
            return self.active(x)


class Adaptor(nn.Module):
    """α ⊙ U ReLU(V h + c). In a convolution's, U and V see one pixel at a time."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        module, learners, units = layer.module, layer.learners, layer.units
        self.layer, self.alpha = layer, nn.Parameter(0.1 * torch.rand(1, units))
        self.v: nn.Module
        self.u: nn.Module
        if isinstance(module, nn.Conv2d):
            self.v, self.u = (
                nn.Conv2d(inputs, units, 1, groups=learners) for inputs in (module.in_channels, units)
            )
        elif isinstance(module, GroupedLinear):
            width = units // learners
            self.v, self.u = (GroupedLinear(learners, inputs, width) for inputs in (layer.fan_in, width))
        else:
            self.v, self.u = nn.Linear(layer.fan_in, units), nn.Linear(units, units)
        nn.init.zeros_(self.u.get_parameter("bias")).requires_grad_(False)

    def forward(self, known: Tensor) -> Tensor:
        output = self.u(self.v(known).relu_())
        return self.layer.over_output(self.alpha).to(output.dtype) * output
