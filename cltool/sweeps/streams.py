"""The streams that a sweep trains on. A copy of the user's own data lasts only as long as the sweep."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import count
from math import factorial, prod
from pathlib import Path

import numpy as np

from cltool.data.manifest import PARTS, Part
from cltool.data.own.frame import Sources
from cltool.data.reader import Stream, open_stream
from cltool.data.settings import StreamSettings
from cltool.data.stream_data import SLAB_BYTES, DomainRows, Rows, StreamData
from cltool.data.writer import save_stream
from cltool.errors import InputError
from cltool.files import cache_home
from cltool.runs.features import Features
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.request import Request
from cltool.runs.run import Run
from cltool.runs.sealed_json import checksum
from cltool.schema import under
from cltool.seeds import derive_seed


class Streams(ExitStack):
    def __init__(self, stream: str | Path | None, source: Sources, folder: Path) -> None:
        super().__init__()
        self.given, self.source, self.folder = stream, source, folder
        self._prepared: dict[tuple[StreamSettings | None, Path | None], Stream] = {}
        self._orders: dict[tuple[str, int], list[Stream]] = {}
        self._temporary: dict[Path, Stream] = {}

    def of(self, request: Request) -> Stream:
        if (key := (request.settings.stream, request.earlier_stream)) not in self._prepared:
            opened = request.open_stream(self.given, self.source, for_run=Run(self.folder))
            self._prepared[key] = stream = self.enter_context(opened)
            if stream.is_temporary:
                self._temporary[stream.path.resolve()] = stream
        return self._prepared[key]

    def in_orders(self, stream: Stream, orders: int) -> list[Stream]:
        """Copies of the stream, each as it would be with another stream.order."""
        if (key := (stream.digest, orders)) not in self._orders:
            places = seeded_orders(len(stream.manifest.to_learn), orders)
            self._orders[key] = [self._reordered(stream, order) for order in places]
        return self._orders[key]

    def delete_features(self, runs: Sequence[Run]) -> None:
        """Those that these runs have cached of a temporary stream. Any order of it has the same ones."""
        alike = {}
        for run in runs:
            if run.exists() and run.versions[1:] and (stream := self._temporary.get(run.info.stream_path)):
                contents = sorted(domain.content for domain in stream.manifest.domains)
                alike[
                    checksum(
                        under("model", run.info.settings)
                        | {"domains": contents, "seed": stream.recipe["settings"]["seed"]}
                    )
                ] = run, stream
        cached = []
        for run, stream in alike.values():
            if featurizer := LoadedRun.open(run).learner.featurizer:
                cached.append(features := Features(stream, featurizer, is_cached=True))
                for position in range(len(run.info.manifest.domains)):
                    for part in PARTS:
                        features.read(
                            position, part, slice(None, None, featurizer.slab_rows)
                        )  # names the files
        for features in cached:
            features.delete_files()

    def _reordered(self, stream: Stream, order: Sequence[int]) -> Stream:
        key = checksum({"stream": stream.digest, "order": order})[:16]
        path, is_own = cache_home() / "streams" / f"order-{key}.h5", stream.manifest.origin is not None
        if is_own:
            self.callback(path.unlink, missing_ok=True)
        if not path.exists():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            save_stream(path, _rearranged(stream, order), stream.recipe, is_private=is_own)
        copy = self.enter_context(open_stream(path))
        if stream.is_temporary:
            self._temporary[path.resolve()] = copy
        return copy


def seeded_orders(domains: int, orders: int) -> list[list[int]]:
    """All different. More orders begin with the same ones."""
    if orders > (most := factorial(domains)):
        raise InputError(f"{domains} domain(s) have only {most} order(s). Lower --orders.")
    found: list[list[int]] = []
    draws = count()
    while len(found) < orders:
        order = (
            np.random.default_rng(derive_seed(0, "domain order", next(draws))).permutation(domains).tolist()
        )
        if order not in found:
            found.append(order)
    return found


def _rearranged(stream: Stream, order: Sequence[int]) -> StreamData:
    """The domains that are only tested on stay last."""
    manifest = stream.manifest
    slab_rows = max(1, SLAB_BYTES // (4 * max(1, prod(manifest.inputs.shape))))

    def rows(position: int, part: Part) -> Rows:
        y = stream.labels(position, part)
        starts = range(0, len(y), slab_rows)
        return Rows(y, (stream.read(position, part, slice(start, start + slab_rows))[0] for start in starts))

    def domains() -> Iterator[DomainRows]:
        for position in [*order, *range(len(order), len(manifest.domains))]:
            domain = manifest.domains[position]
            yield DomainRows(
                domain.name,
                rows(position, "train"),
                rows(position, "test"),
                domain.validation,
                is_split_given=domain.is_split_given,
                days=(domain.first_day, domain.last_day),
            )

    shared = {
        name: getattr(manifest, name) for name in ("origin", "tasks", "table", "target", "target_offset")
    }
    return StreamData(manifest.classes, manifest.inputs, list(domains()), **shared)
