"""The `divergence` stage: how far domains are from each other, or new data is from each of them."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import torch
from torch import Tensor

from cltool.analysis.h_divergence import CONFIDENCE, HIDDEN_UNITS, STEPS, Divergence, estimate, pairwise
from cltool.errors import InputError, unknown
from cltool.files import Paths
from cltool.loading import load_plugins
from cltool.models.preprocess import Columns
from cltool.progress import progress_bar
from cltool.streams import later
from cltool.streams.manifest import Manifest
from cltool.streams.names import some
from cltool.streams.reader import open_stream
from cltool.streams.settings import Dialect
from cltool.training.data import read_part
from cltool.training.device import choose_device, seeded
from cltool.training.evidence import Evidence, halves
from cltool.training.gates import Gate
from cltool.training.trained import Trained

log = logging.getLogger(__name__)

FEWEST_SAMPLES, FEW_SAMPLES = 10, 60
NONE_KEPT = "Pass the run's --stream, or train with train.keep_test above 0."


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


@dataclass(frozen=True)
class Space:
    """A stream's inputs or a run's features."""

    name: str
    manifest: Manifest
    learned: int
    evidence: Evidence
    encoded: Callable[[Tensor], Tensor]
    """From stored samples to the form that `evidence` has."""
    place: Callable[[Tensor], Tensor]
    """From that form to a point."""

    def draws(self, number: int, most: int, seed: int) -> list[Tensor] | None:
        draws = self.evidence.two_samples(number, most, seed)
        return list(map(self.place, draws)) if draws else None


@overload
def divergence(target: str | Path, *, against: None = None, **options: Any) -> Divergence: ...
@overload
def divergence(target: str | Path, *, against: str | Path, **options: Any) -> Drift: ...
def divergence(
    target: str | Path,
    *,
    against: str | Path | None = None,
    max: float | None = None,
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
    Discriminators learn from up to `samples` rows a side and are scored on as many others.
    """
    where, kind, dialect = (
        choose_device(device),
        discriminator.strip().lower(),
        Dialect.read("stream", reading),
    )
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
    load_plugins(plugin)
    with _space(Path(target), stream, where, seed) as space, seeded(where, seed, "discriminators"):
        if against is None:
            return _among(space, kind, samples, seed)
        new = later.sample(Path(against), space.manifest, dialect, 2 * samples, seed)
        if len(new) < FEWEST_SAMPLES:
            raise InputError(
                f"{against} has {len(new)} sample(s). An estimate needs {FEWEST_SAMPLES} or more."
            )
        draws = [space.place(space.encoded(x)) for x in halves(torch.from_numpy(new), samples, seed)]
        return _against(space, draws, kind, samples, seed, max)


@contextmanager
def _space(path: Path, stream: str | Path | None, device: torch.device, seed: int) -> Iterator[Space]:
    if not path.exists():
        raise InputError(f"There is no stream or run at {path}.")
    if path.is_dir():
        trained = Trained(path, device)
        features = trained.learner.deployed.features
        with trained.evidence(stream) as evidence:
            yield Space(
                "features",
                trained.manifest,
                trained.learned,
                evidence,
                trained.encoded,
                lambda x: features(x.to(device)),
            )
        return
    if stream is not None:
        raise InputError(f"{path} is a stream itself. --stream only tells where the stream of a run is.")
    with open_stream(path) as data:
        manifest, origin = data.manifest, data.manifest.origin
        flatten: torch.nn.Module = torch.nn.Flatten()
        if manifest.inputs.kind == "table":
            with seeded(device, seed, "codes"):
                flatten = Columns(manifest.inputs)
            flatten.fit(read_part(data, 0, "train")[0])
        evidence = Evidence(data, by_time=bool(origin and origin.by_time))
        yield Space(
            "inputs", manifest, len(manifest.domains), evidence, lambda x: x, lambda x: flatten(x).to(device)
        )


def _among(space: Space, kind: str, samples: int, seed: int) -> Divergence:
    names, fitting, scoring = space.manifest.names, [], []
    for number, name in enumerate(names):
        if not (draws := space.draws(number, samples, seed)):
            raise InputError(f"There are too few samples left of the domain '{name}'. {NONE_KEPT}")
        fitting.append(draws[0])
        scoring.append(draws[1])
    return estimate(names, fitting, scoring, kind, space.name)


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
