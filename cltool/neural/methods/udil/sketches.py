"""Sketches: each old domain as a mixture of Gaussians in its own subspace, within a budget of bytes."""

import logging
from math import ceil, prod

import torch
from torch import Tensor, nn

from cltool.config.methods import UdilPlusSettings
from cltool.data.alignment import FEWEST_ROWS
from cltool.data.people import people_needed
from cltool.errors import InputError
from cltool.neural.methods.base import Setup
from cltool.neural.methods.parts.kmeans import clusters
from cltool.neural.methods.parts.samples import Domain, Samples
from cltool.neural.methods.udil.sketch_tables import LEVELS, Parts, Subspaces
from cltool.neural.methods.udil.subspace import UNPROJECTED, FlatRows, Subspace

log = logging.getLogger(__name__)
AUTO_MB, JITTER = 3, 1e-6


class Sketches(nn.Module):
    """All have as many axes as the budget allows. Below half of those asked for, the oldest sketch goes."""

    discrete: Tensor
    """A table's columns that have categories or gaps."""

    def __init__(self, setup: Setup[UdilPlusSettings]) -> None:
        super().__init__()
        model, settings = setup.model, setup.settings
        self.settings, values = settings, prod(model.inputs.shape)
        self.is_auto = settings.sketch_mb == "auto"
        self.megabytes = AUTO_MB if settings.sketch_mb == "auto" else settings.sketch_mb
        # What lacks a sketch that nobody asked for is still held by the memory.
        self.log_level = logging.DEBUG if self.is_auto and setup.memory.size else logging.WARNING
        columns = enumerate(model.inputs.columns or [] if model.inputs.kind == "table" else [])
        discrete = [place for place, column in columns if column.gaps or model.inputs.is_category[place]]
        self.register_buffer("discrete", torch.tensor(discrete, dtype=torch.long), persistent=False)
        self.subspaces, self.parts = Subspaces(values), Parts(model.objective.dtype, len(discrete))
        most = min(settings.sketch_directions, values)
        self.ranks = range(most, ceil(most / 2) - 1, -1)

    def __len__(self) -> int:
        return len(self.subspaces.domain)

    def subspace_for(self, domain: Domain, flat_rows: FlatRows) -> Subspace | None:
        """That of the sketch which `domain` will get, unless it has too few samples or no room for one."""
        wanted = self._wanted(domain)
        if few := wanted.count(0):
            log.log(
                self.log_level,
                "Domain %d goes without a sketch%s: method.sketch_least_rows is %d.",
                domain.number + 1,
                f" of {few} of its classes" if any(wanted) else "",
                self.settings.sketch_least_rows,
            )
        if not any(wanted):
            return None
        if (least := self._megabytes_of([sum(wanted)], self.ranks[-1])) <= self.megabytes:
            return Subspace(flat_rows, domain.samples, self._room_for(domain)[0])
        fault = (
            f"method.sketch_mb = {self.megabytes:g} is too small: one domain's sketch takes {least:.2g} MB. "
            "Raise it, or lower method.sketch_directions or method.sketch_parts."
        )
        if not self.is_auto:
            raise InputError(fault)
        log.log(self.log_level, "Domain %d goes without a sketch. %s", domain.number + 1, fault)
        return None

    def add(self, domain: Domain, subspace: Subspace) -> None:
        samples = domain.samples
        (rank, dropped), z = self._room_for(domain), subspace.coordinates(samples.x)
        groups = [
            rows[cluster]
            for rows, most in zip(_strata(samples), self._wanted(domain), strict=True)
            for cluster in clusters(
                z[rows], most, self.settings.sketch_least_rows, *_people_among(domain, rows)
            )
        ]
        for oldest in self.subspaces.domain[:dropped].tolist():
            self.forget(oldest)
            log.log(
                self.log_level,
                "method.sketch_mb = %g cannot hold a sketch of every domain: that of domain %d is dropped.",
                self.megabytes,
                oldest + 1,
            )
        self.subspaces.resize(rank)
        self.parts.resize(rank)
        deviations = z.square().mean(0).clamp(min=torch.finfo().tiny).sqrt()  # squares can underflow
        axes, scale = _in_8_bits(subspace.directions * deviations[:, None])
        shared = {"domain": samples.index.new_tensor(domain.number)}
        own = {"centre": subspace.centre, "residual": subspace.residual, "axes": axes, "scale": scale}
        _append(self.subspaces, [shared | own])
        fitted = (self._part(samples.take(rows), z[rows] / deviations, subspace.flat_rows) for rows in groups)
        _append(self.parts, [shared | part for part in fitted])

    def forget(self, domain: int) -> None:
        for table in (self.subspaces, self.parts):
            kept = table.domain != domain
            for name, column in table.named_buffers():
                setattr(table, name, column[kept])

    def _wanted(self, domain: Domain) -> list[int]:
        """Return the most parts for each class."""
        wanted = []
        for rows in _strata(domain.samples):
            people, least_people = _people_among(domain, rows)
            most = self.settings.sketch_parts if people is None else len(people.unique()) // least_people
            wanted.append(min(len(rows) // self.settings.sketch_least_rows, self.settings.sketch_parts, most))
        return wanted

    def _room_for(self, domain: Domain) -> tuple[int, int]:
        """The axes that every sketch can have once theirs is in, and how many old sketches must go."""
        held = [*self.parts.domain.unique(return_counts=True)[1].tolist(), sum(self._wanted(domain))]
        return next(
            (rank, dropped)
            for dropped in range(len(held))
            for rank in self.ranks
            if self._megabytes_of(held[dropped:], rank) <= self.megabytes
        )

    def _megabytes_of(self, parts: list[int], rank: int) -> float:
        """Of sketches with so many parts each."""
        return (len(parts) * self.subspaces.row_bytes(rank) + sum(parts) * self.parts.row_bytes(rank)) / 1e6

    def _part(self, samples: Samples, z: Tensor, flat_rows: FlatRows) -> dict[str, Tensor]:
        rank, y = z.shape[1], samples.y
        covariance = z.T.double().cov(correction=0).view(rank, rank)
        factor = torch.linalg.cholesky(covariance + JITTER * torch.eye(rank, device=z.device))
        factor, scale = _in_8_bits(factor[*torch.tril_indices(rank, rank)].float())
        levels = samples.x.flatten(1)[:, self.discrete].float()
        levels = torch.where(flat_rows.is_category[self.discrete], levels, levels * 0).sort(0).values
        quantiles = ((torch.arange(LEVELS) + 0.5) * (len(z) / LEVELS)).long()
        return {
            "y": y.mean() if y.is_floating_point() else y[0],
            "count": samples.index.new_tensor(len(z)),
            "mean": z.mean(0).half(),
            "factor": factor,
            "scale": scale,
            "levels": levels[quantiles].T,
        }


def sketches_for(setup: Setup[UdilPlusSettings]) -> Sketches | None:
    """With auto, where they take nothing from the current batch, or where no memory holds old domains."""
    kind, wish = setup.model.inputs.kind, setup.settings.sketch_mb
    is_weighed = setup.settings.coefficients != "off"
    is_suitable = kind in UNPROJECTED or not (setup.memory.size or setup.model.trained)
    if not wish or (wish == "auto" and (is_weighed or not is_suitable)):
        return None
    if is_weighed:
        raise InputError(
            "method.coefficients weigh stored samples, and need method.sketch_mb=0 and a memory.size."
        )
    if kind == "tokens":
        raise InputError(
            "Sketches need numbers, and a learning encoder takes tokens. Set method.sketch_mb=0."
        )
    return Sketches(setup)


def _strata(samples: Samples) -> list[Tensor]:
    return [(samples.strata == stratum).nonzero()[:, 0] for stratum in samples.strata.unique()]


def _people_among(domain: Domain, rows: Tensor) -> tuple[Tensor | None, int]:
    """Return the people of some rows, if they are known, and how many of them a Gaussian must describe."""
    if domain.people is None:
        return None, 0
    return domain.people[rows], people_needed(FEWEST_ROWS, domain.people.cpu().numpy())


def _append(table: nn.Module, rows: list[dict[str, Tensor]]) -> None:
    for name, column in table.named_buffers():
        setattr(table, name, torch.cat([column, torch.stack([row[name] for row in rows])]))


def _in_8_bits(x: Tensor) -> tuple[Tensor, Tensor]:
    """Integers, and the scale of each row."""
    scale = x.abs().amax(-1) / 127
    return (x / scale[..., None]).nan_to_num().round().clamp(-127, 127).to(torch.int8), scale
