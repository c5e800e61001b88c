"""Where domains are compared: among a stream's inputs, or a network's features."""

import logging
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cltool.analysis.columns import names_the_domain
from cltool.analysis.probes import Points
from cltool.analysis.scaling import TableScaling
from cltool.config.registry import find_method
from cltool.continual.streams import LearnableStream
from cltool.data.alignment import aligned
from cltool.data.manifest import Inputs, Manifest
from cltool.data.reader import Stream, open_stream
from cltool.errors import InputError
from cltool.learners.registry import is_network
from cltool.runs.eval_data import NONE_KEPT, EvalData, draws_of, open_eval_data
from cltool.runs.loaded_run import LoadedRun

log = logging.getLogger(__name__)

# A table's scaling is fitted to a sample of a run's last domains, so that a long run costs no more.
SCALING_DOMAINS = 12
SCALING_ROWS = 200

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
    to_points: Callable[[Rows], Points]
    encode: Callable[[Rows, Inputs], Rows]
    """From rows as they were read."""
    forgotten: Container[int] = ()
    eval_data: EvalData | None = None

    @classmethod
    def of_run(cls, eval_data: EvalData, seed: int = 0, by_columns: bool = False) -> Self:
        """Compare a network by the features of whichever version is loaded, and others by their inputs.

        With `by_columns`, a table is compared by its inputs under any method.
        """
        loaded = eval_data.loaded
        is_table = eval_data.inputs.kind == "table"
        has_features = is_network(find_method(loaded.info.method)) and not (by_columns and is_table)
        to_points: Callable[[Rows], Points]
        if has_features:
            # Loaded by name, so that torch is imported only for a network.
            to_points = partial(resolve_name("cltool.analysis.networks:features_of"), loaded)
        else:
            recent = range(loaded.learned)[-SCALING_DOMAINS:]
            draws = [eval_data.two_draws(number, SCALING_ROWS, seed) for number in recent]
            to_points = _scaling(eval_data.inputs, [draw[0] for draw in draws if draw], seed)
        return cls(
            name="features" if has_features else "inputs",
            manifest=loaded.manifest,
            learned=loaded.learned,
            inputs=eval_data.inputs,
            two_draws=eval_data.two_draws,
            to_points=to_points,
            encode=loaded.model.encode,
            forgotten=eval_data.forgotten,
            eval_data=eval_data,
        )

    @classmethod
    def of_stream(cls, raw: Stream, seed: int) -> Self:
        """Compare a stream by its inputs. A text counts by the words that occur in it."""
        manifest = raw.manifest
        words = None
        if manifest.inputs.texts:
            words = resolve_name("cltool.neural.featurizers.texts:Words")(manifest.inputs)
        data = LearnableStream(raw, words, is_cached=False)

        def encode(x: Rows, inputs: Inputs) -> Rows:
            x = aligned(x, inputs, manifest.inputs)
            return words.encode(x) if words else x

        first = [data.read(0, "train")[0]] if manifest.inputs.kind == "table" else []
        return cls(
            name="inputs",
            manifest=manifest,
            learned=len(manifest.to_learn),
            inputs=data.inputs,
            two_draws=partial(draws_of, data),
            to_points=_scaling(data.inputs, first, seed),
            encode=encode,
        )

    def place(self, x: Rows) -> Points:
        """Turn rows into points, without the columns that name the domain."""
        hidden = [n for n, column in enumerate(self.inputs.columns or ()) if names_the_domain(column)]
        if hidden:
            x = x.copy()
            x[:, hidden] = np.nan
        return self.to_points(x)

    def draws(self, number: int, most: int, seed: int) -> list[Points] | None:
        draws = self.two_draws(number, most, seed)
        return list(map(self.place, draws)) if draws else None

    def numbers(self, domains: int) -> list[int]:
        """Of the first `domains`, those that were not forgotten."""
        return [number for number in range(domains) if number not in self.forgotten]

    def train_and_test(
        self, domains: int, most: int, seed: int
    ) -> tuple[list[str], list[Points], list[Points]]:
        """Return the names and the two draws of those. A domain that left too few samples is left out."""
        found = {self.manifest.names[n]: self.draws(n, most, seed) for n in self.numbers(domains) or [0]}
        drawn = {name: draws for name, draws in found.items() if draws}
        if missing := [name for name in found if name not in drawn]:
            problem = f"There are too few samples left of the domain '{missing[0]}'"
            if len(drawn) < 2:
                raise InputError(f"{problem}. {NONE_KEPT}")
            log.warning("%s. The comparison leaves out %d such domain(s).", problem, len(missing))
        fitting, scoring = map(list, zip(*drawn.values(), strict=True))
        return list(drawn), fitting, scoring


@contextmanager
def open_space(
    path: Path, stream: str | Path | None, device: str, seed: int, by_columns: bool = False
) -> Iterator[Space]:
    """Open a run folder or a stream file. Only a network's features are computed on the `device`."""
    if not path.exists():
        raise InputError(f"There is no stream or run at {path}.")
    if path.is_dir():
        with open_eval_data(LoadedRun.open(path, device), stream) as eval_data:
            yield Space.of_run(eval_data, seed, by_columns)
        return
    if stream is not None:
        raise InputError(f"{path} is a stream itself. --stream only tells where the stream of a run is.")
    with open_stream(path) as raw:
        yield Space.of_stream(raw, seed)


def _scaling(inputs: Inputs, rows: Sequence[Rows], seed: int) -> Callable[[Rows], Points]:
    """Fit the scaling of a table or of frozen features to `rows`. Other samples are only flattened."""
    if not rows or inputs.kind not in ("table", "features"):
        return lambda x: x.reshape(len(x), -1)
    return TableScaling.fit(np.concatenate(rows), inputs, seed)
