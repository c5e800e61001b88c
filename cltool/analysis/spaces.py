"""Where domains are compared: among a stream's inputs, or a run's features."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cltool.errors import InputError
from cltool.models.preprocess import Columns
from cltool.runs.eval_data import NONE_KEPT, Evidence
from cltool.runs.loaded_run import Trained
from cltool.streams.manifest import Manifest
from cltool.streams.reader import open_stream
from cltool.training.data import read_part
from cltool.training.device import seeded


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
    trained: Trained | None = None

    def draws(self, number: int, most: int, seed: int) -> list[Tensor] | None:
        draws = self.evidence.two_samples(number, most, seed)
        return list(map(self.place, draws)) if draws else None

    def fitting_and_scoring(self, domains: int, most: int, seed: int) -> tuple[list[Tensor], list[Tensor]]:
        """The two draws of each of the first `domains`."""
        fitting, scoring = [], []
        for number, name in enumerate(self.manifest.names[:domains]):
            if not (draws := self.draws(number, most, seed)):
                raise InputError(f"There are too few samples left of the domain '{name}'. {NONE_KEPT}")
            fitting.append(draws[0])
            scoring.append(draws[1])
        return fitting, scoring


@contextmanager
def open_space(path: Path, stream: str | Path | None, device: torch.device, seed: int) -> Iterator[Space]:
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
                trained,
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
