"""The `divergence` stage: how far domains are from each other, or new data is from each of them."""

from dataclasses import replace
from pathlib import Path
from typing import Any, overload

from cltool.analysis.drift import LINEAR_AND_TREES, Drift, discrimination_over_time, drift_of
from cltool.analysis.h_divergence import (
    HIDDEN_UNITS,
    Divergence,
    estimate,
)
from cltool.analysis.spaces import open_space
from cltool.data.own.frame import Data, as_source
from cltool.data.own.new_data import sample_inputs
from cltool.data.settings import Dialect
from cltool.errors import InputError, unknown
from cltool.files import Paths
from cltool.loading import load_plugins

FEWEST_SAMPLES = 10


@overload
def divergence(target: str | Path, *, against: None = None, **options: Any) -> Divergence: ...
@overload
def divergence(target: str | Path, *, against: Data, **options: Any) -> Drift: ...
def divergence(
    target: str | Path,
    *,
    against: "Data | None" = None,
    max: float | None = None,
    over_time: bool = False,
    stream: str | Path | None = None,
    discriminator: str = "auto",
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
    The `discriminator` "auto" is a linear one, which boosted trees join against new data.
    Discriminators learn from up to `samples` rows a side and are scored on as many others.
    """
    kind, dialect = discriminator.strip().lower(), Dialect.read("stream", reading)
    if kind == "auto":
        kind = "linear" if against is None else LINEAR_AND_TREES
    elif kind not in HIDDEN_UNITS:
        raise unknown("discriminator", discriminator, ["auto", *HIDDEN_UNITS])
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
    with open_space(Path(target), stream, device, seed, by_columns=kind == LINEAR_AND_TREES) as space:
        if against is None:
            names, fitting, scoring = space.train_and_test(len(space.manifest.to_learn), samples, seed)
            result = estimate(names, fitting, scoring, kind, space.name, seed)
            return (
                replace(result, over_time=discrimination_over_time(space, kind, samples, seed))
                if over_time
                else result
            )
        new, inputs = sample_inputs(place := as_source(against), space.manifest, dialect, 2 * samples, seed)
        if len(new) < FEWEST_SAMPLES:
            raise InputError(f"{place} has {len(new)} sample(s). An estimate needs {FEWEST_SAMPLES} or more.")
        return drift_of(space, new, inputs, kind, samples, seed, max)
