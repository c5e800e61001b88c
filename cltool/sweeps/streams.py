"""This module prepares the streams of a sweep. Copies of the user's own data are deleted when it ends."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import count, product
from math import factorial
from pathlib import Path

import numpy as np

from cltool.continual.streams import Features
from cltool.data.manifest import PARTS
from cltool.data.own.frame import Sources
from cltool.data.reader import Stream, open_stream
from cltool.data.reordering import in_order_of_names
from cltool.data.settings import StreamSettings
from cltool.errors import InputError
from cltool.files import cache_home
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.request import Request
from cltool.schema import under
from cltool.seeds import derive_seed
from cltool.storage.run import Run
from cltool.storage.sealed_json import checksum
from cltool.sweeps.trial import Trial


class Streams(ExitStack):
    """Open each stream that a sweep needs once, and close them all when the sweep ends.

    Temporary copies of the user's data are named after `command`, so that no other sweep uses or deletes
    them.
    """

    def __init__(self, stream: str | Path | None, source: Sources, folder: Path, command: str = "") -> None:
        super().__init__()
        self.given = stream
        self.source = source
        self.folder = folder
        self._prefix = f"sweep-{checksum({'out': str(folder), 'command': command})[:8]}"
        self._prepared: dict[tuple[StreamSettings | None, Path | None], Stream] = {}
        self._of_source: dict[Path, Stream] = {}
        """This holds each stream that was made only for --source."""

    def of(self, request: Request) -> Stream:
        """Return the open stream that the request trains on, and prepare it first if need be."""
        if request.earlier_stream and request.earlier_stream.name.startswith("sweep-"):
            request = replace(request, earlier_stream=None)
        if (key := (request.settings.stream, request.earlier_stream)) not in self._prepared:
            with ExitStack() as opened:
                stream = opened.enter_context(request.open_stream(self.given, self.source, Run(self.folder)))
                if stream.is_temporary:
                    stream = self.enter_context(
                        open_stream(stream.path.replace(self._temporary(stream.digest)))
                    )
                    self._of_source[stream.path.resolve()] = stream
                else:
                    self.enter_context(opened.pop_all())
            self._prepared[key] = stream
        return self._prepared[key]

    def delete_features(self, trials: Sequence[Trial]) -> None:
        """Delete the encoder features that these trials have cached of the user's --source data."""
        cached = {}
        for trial in trials:
            if (path := trial.info.stream_path) in self._of_source and trial.needs_torch:
                stream = self._of_source[path]
                key = checksum(under("model", trial.info.settings) | {"stream": stream.digest})
                with suppress(InputError):  # A failed trial may not open.
                    if key not in cached:
                        cached[key] = _cached_features(trial.run, stream)
        for features in filter(None, cached.values()):
            features.delete_files()

    def _temporary(self, digest: str) -> Path:
        path = cache_home() / "streams" / f"{self._prefix}-{digest[:16]}.h5"
        self.callback(path.unlink, missing_ok=True)
        return path


def _cached_features(run: Run, stream: Stream) -> Features | None:
    """Return the run's cache of features with all its files located, or None if the run has no cache.

    A chunk's file is only known once a row of that chunk has been read.
    """
    if not (featurizer := LoadedRun.open(run).learner.featurizer):
        return None
    features = Features(stream, featurizer, is_cached=True)
    for position, part in product(range(len(stream.manifest.domains)), PARTS):
        features.read(position, part, slice(None, None, featurizer.chunk_rows))
    return features


def in_random_orders(stream: Stream, orders: int) -> list[Stream]:
    """Return the stream in distinct random orders of its domains. Those that are only tested on stay last."""
    names = stream.manifest.names
    learned = len(stream.manifest.to_learn)
    return [
        in_order_of_names(stream, [*(names[index] for index in order), *names[learned:]])
        for order in seeded_orders(learned, orders)
    ]


def seeded_orders(domains: int, orders: int) -> list[list[int]]:
    """Return distinct random orders of the domains. Asking for more orders extends the same list."""
    if orders > (possible := factorial(domains)):
        raise InputError(f"{domains} domain(s) have only {possible} order(s). Lower --orders.")
    found: list[list[int]] = []
    draws = count()
    while len(found) < orders:
        order = (
            np.random.default_rng(derive_seed(0, "domain order", next(draws))).permutation(domains).tolist()
        )
        if order not in found:
            found.append(order)
    return found
