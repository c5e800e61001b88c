"""Several narrow learners that run as one grouped network (CoSCL, Wang et al., ECCV 2022).

Such an encoder returns (learners, rows, `width`) features. With one learner it is the plain network.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class GroupedLinear(nn.Module):
    """A linear layer for each learner, from (learners, rows, inputs), initialised as if it were alone."""

    def __init__(self, learners: int, inputs: int, outputs: int, xavier: bool = False) -> None:
        super().__init__()
        bound = (6 / (inputs + outputs) if xavier else 1 / inputs) ** 0.5
        bias_bound = 0 if xavier else bound
        self.weight = nn.Parameter(torch.empty(learners, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(learners, outputs).uniform_(-bias_bound, bias_bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias[:, None], x, self.weight.mT)


class Chain(nn.Module):
    """An encoder whose layers follow one another in the order of `modules`, each with a bias and a ReLU."""

    width: int
    learners = 1


class GroupedMLP(Chain):
    def __init__(self, inputs: int, width: int, depth: int, learners: int, leak: float = 0) -> None:
        super().__init__()
        self.width, self.learners, self.leak = width, learners, leak
        self.first = nn.Linear(inputs, learners * width)
        nn.init.xavier_uniform_(
            self.first.weight, gain=((inputs + learners * width) / (inputs + width)) ** 0.5
        )
        nn.init.zeros_(self.first.bias)
        self.layers = nn.ModuleList(
            GroupedLinear(learners, width, width, xavier=True) for _ in range(depth - 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = by_learner(F.leaky_relu_(self.first(x.flatten(1)), self.leak), self.learners)
        for layer in self.layers:
            x = F.leaky_relu_(layer(x), self.leak)
        return x


def by_learner(x: Tensor, learners: int) -> Tensor:
    return x.unflatten(1, (learners, -1)).transpose(0, 1)
