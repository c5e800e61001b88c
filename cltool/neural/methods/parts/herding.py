"""Herding (Welling 2009): storing the samples that best keep the mean feature of a domain and class."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from cltool.neural.methods.parts.memory import Memory
from cltool.neural.methods.parts.samples import Domain
from cltool.neural.networks.network import Network

CANDIDATES = 8192


def renew_by_herding(memory: Memory, domain: Domain, model: Network) -> None:
    room, samples = memory.room, domain.samples
    if not room:
        return
    pool = samples.shuffled(max(CANDIDATES, room))
    rows, features, labels = pool.index, F.normalize(model.features(pool.x)), pool.strata
    picks = [rows[labels == label][herd(features[labels == label], room)] for label in labels.unique()]
    memory.renew(replace(domain, samples=samples.take(torch.cat(picks))), earliest=True)


def herd(features: Tensor, count: int) -> list[int]:
    """Rows in the order that keeps the mean of those picked so far nearest to the mean of all."""
    mean, costs = features.mean(0), features.square().sum(1)
    shortfall = torch.zeros_like(mean)
    picks = []
    for _ in range(min(count, len(features))):
        shortfall += mean
        picks.append(int((costs - 2 * (features @ shortfall)).argmin()))
        shortfall -= features[picks[-1]]
        costs[picks[-1]] = torch.inf
    return picks
