"""The `divergence` stage: how far domains are from each other, or new data is from each of them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import torch
from torch import Tensor

from cltool.analysis.h_divergence import (
    CONFIDENCE,
    HIDDEN_UNITS,
    STEPS,
    Discrimination,
    Divergence,
    each_against_rest,
    estimate,
    pairwise,
)
from cltool.analysis.spaces import Space, open_space
from cltool.errors import InputError, unknown
from cltool.evaluation.gates import Gate
from cltool.files import Paths
from cltool.loading import load_plugins
from cltool.progress import progress_bar
from cltool.runs.eval_data import NONE_KEPT, halves
from cltool.streams.names import some
from cltool.streams.settings import Dialect
from cltool.streams.user import new_data
from cltool.training.device import seeded, using_device

log = logging.getLogger(__name__)

FEWEST_SAMPLES, FEW_SAMPLES = 10, 60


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


@overload
def divergence(target: str | Path, *, against: None = None, **options: Any) -> Divergence: ...
@overload
def divergence(target: str | Path, *, against: str | Path, **options: Any) -> Drift: ...
def divergence(
    target: str | Path,
    *,
    against: str | Path | None = None,
    max: float | None = None,
    over_time: bool = False,
    stream: str | Path | None = None,
    discriminator: str = "linear",
    samples: int = 2000,
    seed: int = 0,
    device: str = "auto",
    plugin: Paths = (),
    **reading: Any,
) -> Divergence | Drift:
    """Compare the domains of a stream file by their inputs, or of a run folder by its last model's features.

    With `against`, a table or images without labels, compare that data with each domain. `max` is a gate on
    the nearest, and `reading` takes a table's encoding, decimal, missing and sheet.
    `over_time` adds how well each checkpoint's features tell apart the domains that it has learned.
    Discriminators learn from up to `samples` rows a side and are scored on as many others.
    """
    kind, dialect = discriminator.strip().lower(), Dialect.read("stream", reading)
    if kind not in HIDDEN_UNITS:
        raise unknown("discriminator", discriminator, HIDDEN_UNITS)
    if samples < FEWEST_SAMPLES:
        raise InputError(
            f"--samples {samples} is too few to estimate anything. Use {FEWEST_SAMPLES} or more."
        )
    if max is not None and (against is None or not 0 <= max <= 2):
        raise InputError(
            "--max takes a divergence from 0 to 2, and is a gate on the data given with --against."
        )
    if over_time and (against is not None or Path(target).is_file()):
        raise InputError(
            "--over-time follows the checkpoints of a run. It takes neither a stream nor --against."
        )
    load_plugins(plugin)
    with (
        using_device(device) as where,
        open_space(Path(target), stream, where, seed) as space,
        seeded(where, seed, "discriminators"),
    ):
        if against is None:
            names = space.manifest.names
            result = estimate(names, *space.fitting_and_scoring(len(names), samples, seed), kind, space.name)
            return replace(result, over_time=_over_time(space, kind, samples, seed)) if over_time else result
        new = new_data.sample(Path(against), space.manifest, dialect, 2 * samples, seed)
        if len(new) < FEWEST_SAMPLES:
            raise InputError(
                f"{against} has {len(new)} sample(s). An estimate needs {FEWEST_SAMPLES} or more."
            )
        draws = [space.place(space.encoded(x)) for x in halves(torch.from_numpy(new), samples, seed)]
        return _against(space, draws, kind, samples, seed, max)


def _over_time(space: Space, kind: str, samples: int, seed: int) -> list[Discrimination]:
    assert space.trained
    checkpoints, stages = [each for each in space.trained.checkpoints if each.record.learned > 1], []
    with progress_bar("Probing each checkpoint", len(checkpoints)) as advance:
        for checkpoint in checkpoints:
            with space.trained.at(checkpoint):
                draws = space.fitting_and_scoring(learned := checkpoint.record.learned, samples, seed)
            figures = each_against_rest(*draws, HIDDEN_UNITS[kind], lambda steps: None)
            stages.append(Discrimination(learned, *figures.mean(0).tolist()))
            advance(1)
    return stages


def _against(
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
        log.warning("Few samples are at hand for %s, so drift may go unseen there.", some(few))
    nearest = min(figures, key=lambda number: figures[number][0])
    least = figures[nearest][0]
    gates = [] if limit is None else [Gate("max", limit, least, least <= limit + 1e-6)]  # float32's rounding
    values, lower, upper = (
        [figures[n][part] if n in figures else None for n in range(len(names))] for part in range(3)
    )
    return Drift(names, values, lower, upper, CONFIDENCE, names[nearest], count, space.name, kind, gates)
