"""The `prepare` stage: from settings and a source to a stream file, made once."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from cltool import __version__
from cltool.errors import InputError
from cltool.files import Paths, as_paths, cache_home
from cltool.schema import dotted, require_sections, under
from cltool.streams.benchmarks import cifar, cifar_files, core50, core50_files, hdballs, mnist, mnist_files
from cltool.streams.manifest import DomainInfo
from cltool.streams.reader import Stream, open_stream
from cltool.streams.settings import (
    BallsSettings,
    CifarSettings,
    Core50Settings,
    DatasetSettings,
    ImagesSettings,
    OwnDataSettings,
    StreamSettings,
    TableSettings,
    read_stream_settings,
)
from cltool.streams.user.images import build as images
from cltool.streams.user.paths import files_below
from cltool.streams.writer import Draft, write_stream

log = logging.getLogger(__name__)

GENERATED, STAND_IN, DOWNLOAD = "generated", "stand-in", "download"


@dataclass(frozen=True)
class Prepared:
    path: Path
    digest: str
    classes: list[str]
    domains: list[DomainInfo]


def prepare(
    kind: str,
    *,
    source: Paths = (),
    out: str | Path | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    force: bool = False,
    **flags: Any,
) -> Prepared:
    """Write a stream to `out`, or to the cache. `settings` has the keys of --set: {"stream.domains": 5}.

    Any setting of the stream may also be given as a flag is, by its short name: label="gas".
    """
    given = dotted(settings or {})
    flags = {key: value for key, value in (flags | {"kind": kind, "seed": seed}).items() if value is not None}
    chosen = read_stream_settings(under("stream", given) | flags)
    require_sections(given, {"stream": type(chosen)})
    with prepared_stream(chosen, source, None if out is None else Path(out), force) as stream:
        return Prepared(stream.path, stream.digest, stream.manifest.classes, stream.manifest.domains)


@contextmanager
def prepared_stream(
    settings: StreamSettings, source: Paths = (), out: Path | None = None, force: bool = False
) -> Iterator[Stream]:
    """Open the stream that `settings` and `source` define, writing it first if need be."""
    files, origin = _local_files(settings, as_paths(source))
    recipe = {"settings": settings.model_dump(mode="json"), "source": origin}
    key = sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:16]
    path = out or cache_home() / "streams" / f"{settings.kind}-{key}.h5"
    if path.is_dir():
        raise InputError(f"{path} is a folder. --out names the stream's file, such as {path / 'stream.h5'}.")
    if origin == STAND_IN:
        log.warning("Using generated stand-in data, not the real data set. Pass --source for real data.")
    if force or not path.exists():
        log.info("Preparing %s", path)
        with _draft(settings, _fetch(settings) if origin == DOWNLOAD else files) as draft:
            write_stream(path, draft, recipe | {"cltool": __version__})
    with open_stream(path) as stream:
        if any(stream.recipe.get(name) != value for name, value in recipe.items()):
            raise InputError(
                f"{path} holds another stream. Choose another --out, or replace it with --force."
            )
        yield stream


def _local_files(settings: StreamSettings, sources: list[Path]) -> tuple[list[Path], str]:
    """The files that `sources` stand for, and a name for their content or for the lack of them."""
    if isinstance(settings, BallsSettings):
        if sources:
            raise InputError(f"{settings.kind} is generated, and takes no --source.")
        return [], GENERATED
    if not sources:
        if not isinstance(settings, DatasetSettings):
            raise InputError(
                f"Say where your {settings.kind} data is with --source, or pass a prepared --stream."
            )
        return [], STAND_IN if settings.stand_in else DOWNLOAD
    for source in sources:
        if not source.exists():
            raise InputError(f"--source {source} does not exist.")
    files, content = _locate(settings, sources), sha256()
    for place in files:
        for file in filter(Path.is_file, files_below(place) if place.is_dir() else [place]):
            with file.open("rb") as handle:
                content.update(file_digest(handle, "sha256").digest())
            if len(files) > 1 or isinstance(settings, OwnDataSettings):  # names give labels and domains
                content.update(bytes(file.relative_to(place.parent)))
    return files, f"sha256:{content.hexdigest()}"


def _locate(settings: StreamSettings, sources: list[Path]) -> list[Path]:
    match settings:
        case TableSettings():
            from cltool.streams.user.tables import build as tables  # pandas is slow to import

            return tables.locate(sources)
        case ImagesSettings():
            return sources
        case Core50Settings():
            return core50_files.locate(sources)
        case CifarSettings():
            return cifar_files.locate(sources)
    return mnist_files.locate(sources)


def _fetch(settings: StreamSettings) -> list[Path]:
    match settings:
        case Core50Settings():
            return core50_files.fetch(settings.size)
        case CifarSettings():
            return cifar_files.fetch()
    return mnist_files.fetch()


@contextmanager
def _draft(settings: StreamSettings, files: list[Path]) -> Iterator[Draft]:
    match settings:
        case TableSettings():
            from cltool.streams.user.tables import build as tables

            yield tables.draft(settings, files)
        case ImagesSettings():
            with images.draft(settings, files) as draft:
                yield draft
        case BallsSettings():
            yield hdballs.draft(settings)
        case Core50Settings():
            with core50.draft(settings, files) as draft:
                yield draft
        case CifarSettings():
            yield cifar.draft(settings, files)
        case DatasetSettings():
            yield mnist.draft(settings, files)
