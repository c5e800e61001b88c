"""How far new data is from each domain, and how well each checkpoint tells its domains apart."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.analysis.accuracy import estimated_accuracy
from cltool.analysis.columns import ColumnDrift, column_drifts
from cltool.analysis.h_divergence import (
    CONFIDENCE,
    HIDDEN_UNITS,
    STEPS,
    Discrimination,
    each_against_rest,
    pairwise,
)
from cltool.analysis.networks import network_learner
from cltool.analysis.spaces import Space
from cltool.data.alignment import aligned, united, without_rare
from cltool.data.manifest import Inputs
from cltool.data.names import some
from cltool.data.texts import values_of
from cltool.errors import InputError
from cltool.evaluation.gates import Gate, Gated
from cltool.evaluation.uncertainty import Estimate
from cltool.progress import progress_bar
from cltool.runs.eval_data import NONE_KEPT, halves

log = logging.getLogger(__name__)

FEW_SAMPLES = 60


@dataclass(frozen=True)
class Drift(Gated):
    """New data against each domain. A domain of which no samples are left has None."""

    domains: list[str]
    divergence: list[float | None]
    lower: list[float | None]
    upper: list[float | None]
    confidence: float
    nearest: str
    samples: int
    """Of the new data."""
    space: str
    discriminator: str
    columns: list[ColumnDrift] | None
    """Of a table, the most drifted first."""
    columns_against: str | None
    """The domain that they are compared with: the one that they are most like."""
    estimated_acc: float | None
    """The mean calibrated confidence, in percent. None until the run knows how far off it tends to be."""
    estimated_acc_lower: float | None
    estimated_acc_upper: float | None
    """They should hold the accuracy in nine cases of ten."""


def discrimination_over_time(space: Space, kind: str, samples: int, seed: int) -> list[Discrimination]:
    assert space.eval_data
    loaded, stages = space.eval_data.loaded, []
    network_learner(loaded)
    versions = [version for version in loaded.run.versions if len(space.numbers(version.record.learned)) > 1]
    with progress_bar("Probing each checkpoint", len(versions)) as advance:
        for version in versions:
            with loaded.at(version):
                draws = space.train_and_test(learned := version.record.learned, samples, seed)
            figures = each_against_rest(*draws, HIDDEN_UNITS[kind], lambda steps: None)
            stages.append(Discrimination(learned, *figures.mean(0).tolist()))
            advance(1)
    return stages


def drift_of(
    space: Space, raw: NDArray[Any], inputs: Inputs, kind: str, samples: int, seed: int, limit: float | None
) -> Drift:
    """`raw` holds new rows as they were read, under `inputs`."""
    names, x = space.manifest.names[: space.learned], space.encode(raw, inputs)
    figures, few, columns = dict[int, Estimate](), [], dict[str, list[ColumnDrift]]()
    with progress_bar("Training discriminators", len(names) * STEPS) as advance:
        for number, name in enumerate(names):
            if not (old := space.two_draws(number, samples, seed)):
                continue
            known = _known_to(space, number)
            new = halves(aligned(aligned(x, space.inputs, known), known, space.inputs), samples, seed)
            fitting, scoring = zip(map(space.place, old), map(space.place, new), strict=True)
            figures[number] = Estimate(
                *pairwise(fitting, scoring, HIDDEN_UNITS[kind], advance)[:, 0, 1].tolist()
            )
            few += [name] if min(len(x), sum(map(len, old))) < FEW_SAMPLES else []
            if inputs.columns:
                columns[name] = _columns(np.concatenate(old), space.inputs, known, raw, inputs, seed)
    if not figures:
        raise InputError(f"There are too few samples left of any domain. {NONE_KEPT}")
    if few:
        log.warning("There are few samples of %s, so drift may go unseen there.", some(few))
    nearest = min(figures, key=lambda number: figures[number].value)
    against = min(
        reversed(columns), key=lambda name: sum(column.drift for column in columns[name]), default=None
    )
    values, lower, upper = (
        [figures[n][part] if n in figures else None for n in range(len(names))] for part in range(3)
    )
    accuracy = estimated_accuracy(space.eval_data.loaded, x) if space.eval_data else None
    return Drift(
        [] if limit is None else [_gate(limit, figures[nearest], names[nearest] in few)],
        names, values, lower, upper, CONFIDENCE, names[nearest], len(x), space.name, kind,
        columns.get(against or ""), against, *(accuracy or (None, None, None)),
    )  # fmt: skip


def _gate(limit: float, found: Estimate, has_few_samples: bool) -> Gate:
    gate = replace(
        Gate.of("max", "at-most", limit, found), passed=found.value <= limit + 1e-6
    )  # float32's rounding
    if gate.passed and has_few_samples and limit < 2:
        return replace(
            gate, passed=False, reason=f"fewer than {FEW_SAMPLES} samples on a side are too few to show it"
        )
    return gate


def _known_to(space: Space, number: int) -> Inputs:
    """The categories that a domain's draws can have. Stand-ins take its rare ones as missing."""
    data = space.eval_data
    stand_ins = data and not data.has_stream_with(number) and data.loaded.stand_ins(number)
    return stand_ins.inputs if stand_ins else space.inputs


def _columns(
    old: NDArray[Any], form: Inputs, known: Inputs, raw: NDArray[Any], inputs: Inputs, seed: int
) -> list[ColumnDrift]:
    """A category that the domain lacks counts as itself where it is common in the new rows."""
    new = np.random.default_rng(seed).permutation(values_of(raw))
    shared = united(known, without_rare(inputs, new))
    return column_drifts(shared.columns or [], aligned(old, form, shared), aligned(new, inputs, shared))
