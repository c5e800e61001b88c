"""Where domains are compared: among a stream's inputs, or a network's features."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cltool.analysis.networks import network_of
from cltool.config.networks import ModelSettings
from cltool.data.alignment import aligned
from cltool.data.manifest import Inputs, Manifest
from cltool.data.reader import open_stream
from cltool.errors import InputError
from cltool.neural.featurizers.texts import Words
from cltool.neural.learner import NetworkLearner
from cltool.neural.networks.preprocess import preprocess_for
from cltool.neural.training.device import seeded
from cltool.runs.eval_data import NONE_KEPT, EvalData, draws_of, open_eval_data
from cltool.runs.features import LearnableStream
from cltool.runs.loaded_run import LoadedRun

Rows = NDArray[Any]


@dataclass(frozen=True)
class Space:
    name: str
    manifest: Manifest
    learned: int
    inputs: Inputs
    """The form of its rows, which have been through any featurizer."""
    two_draws: Callable[[int, int, int], Sequence[Rows] | None]
    """From a domain's number, the most rows and a seed."""
    to_points: Callable[[Tensor], Tensor]
    encode: Callable[[Rows, Inputs], Rows]
    """From rows as they were read."""
    forgotten: Container[int] = ()
    eval_data: EvalData | None = None

    @classmethod
    def of_run(cls, eval_data: EvalData, device: torch.device, seed: int = 0) -> Self:
        """A network's features follow whichever version is loaded. Any other learner has its inputs."""
        loaded = eval_data.loaded
        if isinstance(loaded.learner, NetworkLearner):
            name, to_points = "features", lambda x: network_of(loaded).features(x)
        else:
            draws = filter(
                None, (eval_data.two_draws(number, 200, seed) for number in range(loaded.learned)[-12:])
            )
            name, to_points = "inputs", _scaling(eval_data.inputs, [draw[0] for draw in draws], device, seed)
        parts = (
            eval_data.inputs,
            eval_data.two_draws,
            to_points,
            loaded.model.encode,
            eval_data.forgotten,
            eval_data,
        )
        return cls(name, loaded.manifest, loaded.learned, *parts)

    def place(self, x: Rows) -> Tensor:
        """A date's month tells every period from the next, and is no drift."""
        months = [
            n
            for n, column in enumerate(self.inputs.columns or ())
            if column.calendar and column.calendar.part == "month"
        ]
        if months:
            x = x.copy()
            x[:, months] = np.nan
        return self.to_points(torch.from_numpy(x))

    def draws(self, number: int, most: int, seed: int) -> list[Tensor] | None:
        draws = self.two_draws(number, most, seed)
        return list(map(self.place, draws)) if draws else None

    def numbers(self, domains: int) -> list[int]:
        """Of the first `domains`, those that were not forgotten."""
        return [number for number in range(domains) if number not in self.forgotten]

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
        with open_eval_data(LoadedRun.open(path, str(device)), stream) as eval_data:
            yield Space.of_run(eval_data, device, seed)
        return
    if stream is not None:
        raise InputError(f"{path} is a stream itself. --stream only tells where the stream of a run is.")
    with open_stream(path) as raw:
        manifest = raw.manifest
        data = LearnableStream(
            raw, words := Words(manifest.inputs) if manifest.inputs.texts else None, is_cached=False
        )

        def encode(x: Rows, inputs: Inputs) -> Rows:
            x = aligned(x, inputs, manifest.inputs)
            return words.encode(x) if words else x

        first = [data.read(0, "train")[0]] if manifest.inputs.kind == "table" else []
        to_points = _scaling(data.inputs, first, device, seed)
        yield Space(
            "inputs",
            manifest,
            len(manifest.to_learn),
            data.inputs,
            partial(draws_of, data),
            to_points,
            encode,
        )


def _scaling(
    inputs: Inputs, rows: Sequence[Rows], device: torch.device, seed: int
) -> Callable[[Tensor], Tensor]:
    """A table is scaled and coded as a network would have it."""
    if not rows or inputs.kind not in ("table", "features"):
        return lambda x: x.flatten(1).to(device)
    with seeded(device, seed, "codes"):
        preprocess = preprocess_for(ModelSettings.read("model", {}), inputs)
    preprocess.fit(torch.from_numpy(np.concatenate(rows)))
    return lambda x: preprocess(x).to(device)
