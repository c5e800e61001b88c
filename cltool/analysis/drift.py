"""How far new data is from each domain, and how well each checkpoint tells its domains apart."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from cltool.analysis.h_divergence import (
    CONFIDENCE,
    HIDDEN_UNITS,
    STEPS,
    Discrimination,
    each_against_rest,
    pairwise,
)
from cltool.analysis.spaces import Space
from cltool.errors import InputError
from cltool.evaluation.gates import Gate
from cltool.progress import progress_bar
from cltool.runs.eval_data import NONE_KEPT
from cltool.streams.names import some

log = logging.getLogger(__name__)

FEW_SAMPLES = 60


@dataclass(frozen=True)
class Drift:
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
    gates: list[Gate]

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)


def discrimination_over_time(space: Space, kind: str, samples: int, seed: int) -> list[Discrimination]:
    assert space.loaded
    checkpoints, stages = [each for each in space.loaded.checkpoints if each.record.learned > 1], []
    with progress_bar("Probing each checkpoint", len(checkpoints)) as advance:
        for checkpoint in checkpoints:
            with space.loaded.at(checkpoint):
                draws = space.train_and_test(learned := checkpoint.record.learned, samples, seed)
            figures = each_against_rest(*draws, HIDDEN_UNITS[kind], lambda steps: None)
            stages.append(Discrimination(learned, *figures.mean(0).tolist()))
            advance(1)
    return stages


def drift_of(
    space: Space, new: Sequence[Tensor], kind: str, samples: int, seed: int, limit: float | None
) -> Drift:
    names, count = space.manifest.names[: space.learned], sum(map(len, new))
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
    return Drift(names, values, lower, upper, CONFIDENCE, names[nearest], count, space.name, kind, gates)
