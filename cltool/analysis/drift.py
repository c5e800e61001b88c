"""How far new data is from each domain, and how well each checkpoint tells its domains apart."""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from cltool.analysis.columns import ColumnDrift, column_drifts
from cltool.analysis.h_divergence import (
    CONFIDENCE,
    HIDDEN_UNITS,
    STEPS,
    Discrimination,
    each_against_rest,
    pairwise,
)
from cltool.analysis.spaces import Space
from cltool.data.names import some
from cltool.data.own.new_data import as_learned
from cltool.data.texts import values_of
from cltool.errors import InputError
from cltool.evaluation.gates import Gate, Gated
from cltool.evaluation.scoring import decide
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
    """The mean calibrated confidence, in percent. None but for a run with calibrated classes."""


def discrimination_over_time(space: Space, kind: str, samples: int, seed: int) -> list[Discrimination]:
    assert space.loaded
    checkpoints, stages = (
        [each for each in space.loaded.checkpoints if len(space.numbers(each.record.learned)) > 1],
        [],
    )
    with progress_bar("Probing each checkpoint", len(checkpoints)) as advance:
        for checkpoint in checkpoints:
            with space.loaded.at(checkpoint):
                draws = space.train_and_test(learned := checkpoint.record.learned, samples, seed)
            figures = each_against_rest(*draws, HIDDEN_UNITS[kind], lambda steps: None)
            stages.append(Discrimination(learned, *figures.mean(0).tolist()))
            advance(1)
    return stages


def drift_of(
    space: Space, raw: NDArray[Any], kind: str, samples: int, seed: int, limit: float | None
) -> Drift:
    """`raw` holds new inputs as they were read."""
    names, count = space.manifest.names[: space.learned], len(raw)
    x = space.encode(as_learned(raw, space.manifest))
    new = list(map(space.place, halves(x, samples, seed)))
    figures: dict[int, list[float]] = {}
    few = []
    with progress_bar("Training discriminators", len(names) * STEPS) as advance:
        for number, name in enumerate(names):
            if old := space.draws(number, samples, seed):
                fitting, scoring = zip(old, new, strict=True)
                figures[number] = pairwise(fitting, scoring, HIDDEN_UNITS[kind], advance)[:, 0, 1].tolist()
                few += [name] if min(count, sum(map(len, old))) < FEW_SAMPLES else []
    if not figures:
        raise InputError(f"There are too few samples left of any domain. {NONE_KEPT}")
    if few:
        log.warning("There are few samples of %s, so drift may go unseen there.", some(few))
    nearest = min(figures, key=lambda number: figures[number][0])
    least = figures[nearest][0]
    gates = [] if limit is None else [Gate("max", limit, least, least <= limit + 1e-6)]  # float32's rounding
    values, lower, upper = (
        [figures[n][part] if n in figures else None for n in range(len(names))] for part in range(3)
    )
    against, columns = _columns(
        space, torch.cat(list(halves(torch.from_numpy(values_of(raw).copy()), samples, seed))), samples, seed
    )
    return Drift(
        gates, names, values, lower, upper, CONFIDENCE, names[nearest], count, space.name, kind,
        columns, against, _estimated_acc(space, x),
    )  # fmt: skip


def _columns(
    space: Space, raw: Tensor, samples: int, seed: int
) -> tuple[str | None, list[ColumnDrift] | None]:
    columns, by_domain = space.manifest.inputs.columns, {}
    for number in reversed(range(space.learned)):  # of equals, the newest
        if columns and (draws := space.eval_data.two_draws(number, samples, seed)):
            by_domain[space.manifest.names[number]] = column_drifts(columns, torch.cat(list(draws)), raw)
    if not by_domain:
        return None, None
    return min(by_domain.items(), key=lambda item: sum(each.drift for each in item[1]))


def _estimated_acc(space: Space, x: Tensor) -> float | None:
    if not space.loaded or space.manifest.tasks or space.manifest.target:
        return None
    if not space.loaded.trainer.is_calibrated:
        log.info(
            "Accuracy is not estimated, since this run's confidence is not calibrated: see train.calibration."
        )
        return None
    return 100 * float(decide(space.loaded.decision(), space.loaded.network.logits(x)).confidence.mean())
