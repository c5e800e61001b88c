"""Where domains are compared: among a stream's inputs, or a run's features."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from cltool.config.networks import ModelSettings
from cltool.data.manifest import Manifest
from cltool.data.reader import open_stream
from cltool.errors import InputError
from cltool.neural.featurizers.base import Raw
from cltool.neural.featurizers.texts import Words
from cltool.neural.networks.predictor import Predictor
from cltool.neural.networks.preprocess import preprocess_for
from cltool.neural.training.data import read_samples
from cltool.neural.training.device import seeded
from cltool.runs.eval_data import NONE_KEPT, EvalData
from cltool.runs.features import encoded_stream
from cltool.runs.loaded_run import LoadedRun


@dataclass(frozen=True)
class Space:
    """A stream's inputs or a run's features."""

    name: str
    manifest: Manifest
    learned: int
    eval_data: EvalData
    place: Callable[[Tensor], Tensor]
    """From the samples of `eval_data` to points."""
    encode: Callable[[Raw], Tensor]
    """From raw inputs to such samples."""
    loaded: LoadedRun | None = None

    @classmethod
    def of_run(cls, loaded: LoadedRun, eval_data: EvalData) -> Self:
        """It follows whichever checkpoint is loaded."""
        return cls(
            "features",
            loaded.manifest,
            loaded.learned,
            eval_data,
            lambda x: loaded.network.features(x),
            lambda x: _told(loaded.predictor, x),
            loaded,
        )

    def draws(self, number: int, most: int, seed: int) -> list[Tensor] | None:
        draws = self.eval_data.two_draws(number, most, seed)
        return list(map(self.place, draws)) if draws else None

    def numbers(self, domains: int) -> list[int]:
        """Of the first `domains`, those that were not forgotten."""
        return [number for number in range(domains) if number not in self.eval_data.forgotten]

    def train_and_test(self, domains: int, most: int, seed: int) -> tuple[list[Tensor], list[Tensor]]:
        """The two draws of each of those."""
        fitting, scoring = [], []
        for number in self.numbers(domains) or [0]:
            if not (draws := self.draws(number, most, seed)):
                name = self.manifest.names[number]
                raise InputError(f"There are too few samples left of the domain '{name}'. {NONE_KEPT}")
            fitting.append(draws[0])
            scoring.append(draws[1])
        return fitting, scoring


@contextmanager
def open_space(path: Path, stream: str | Path | None, device: torch.device, seed: int) -> Iterator[Space]:
    if not path.exists():
        raise InputError(f"There is no stream or run at {path}.")
    if path.is_dir():
        loaded = LoadedRun(path, device)
        with loaded.eval_data(stream) as eval_data:
            yield Space.of_run(loaded, eval_data)
        return
    if stream is not None:
        raise InputError(f"{path} is a stream itself. --stream only tells where the stream of a run is.")
    with open_stream(path) as raw:
        manifest, origin = raw.manifest, raw.manifest.origin
        words = Words(manifest.inputs) if manifest.inputs.texts else None
        with encoded_stream(raw, words) as data:
            flatten: torch.nn.Module = torch.nn.Flatten()
            if manifest.inputs.kind == "table":
                with seeded(device, seed, "codes"):
                    flatten = preprocess_for(ModelSettings.read("model", {}), data.manifest.inputs)
                flatten.fit(read_samples(data, 0, "train").x)
            eval_data = EvalData(data, by_time=bool(origin and origin.by_time))
            count, encode = len(manifest.domains), words or torch.as_tensor
            yield Space("inputs", manifest, count, eval_data, lambda x: flatten(x).to(device), encode)


def _told(predictor: Predictor, x: Raw) -> Tensor:
    encoded = predictor.encoded(x).cpu()
    predictor.warn_if_truncated()
    return encoded
