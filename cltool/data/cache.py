"""From settings and a source's files to a stream file, which is written only once."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from cltool.data.arrangement import arranged
from cltool.data.manifest import Manifest
from cltool.data.own.frame import DataSource, Frame, Sources, as_sources
from cltool.data.own.paths import STDIN, files_below
from cltool.data.reader import Stream, open_stream
from cltool.data.settings import STREAMS, OwnDataSettings, StreamSettings
from cltool.data.source import STAND_IN, Source
from cltool.data.writer import save_stream, stream_in_memory
from cltool.errors import InputError
from cltool.files import cache_home, require_no_input
from cltool.release import __version__

log = logging.getLogger(__name__)


@contextmanager
def prepared_stream(
    settings: StreamSettings,
    paths: Sources = (),
    out: Path | None = None,
    force: bool = False,
    earlier: Path | None = None,
    like: Manifest | None = None,
) -> Iterator[Stream]:
    """Open the stream that `settings` and the user's --source `paths` define, writing it first if need be.

    `earlier` is the cached stream of a run that is continued. It serves even under an older revision.
    Where that is gone, the run's manifest is given as `like`, and the source is read as it was then.
    """
    entry = STREAMS.find(settings.kind)
    source: Source[Any] = entry.load()(settings)
    with source.resources:
        files = _located(source, as_sources(paths), out)
        origin = _content_hash(files, source) if files else source.default_origin
        recipe: dict[str, Any] = {"settings": settings.model_dump(mode="json"), "source": origin}
        if entry.is_plugin and (code := getattr(sys.modules[entry.code.__module__], "__file__", None)):
            recipe["plugin"] = sha256(Path(code).read_bytes()).hexdigest()
        if like:
            recipe["like"] = sha256(like.model_dump_json().encode()).hexdigest()
        revision = {"revision": source.revision} if source.revision else {}
        path = out or _cached(settings.kind, recipe | revision)
        if earlier and earlier.is_file() and _is_older_stream(earlier, recipe, source.revision):
            path = earlier
        if path.is_dir():
            raise InputError(
                f"{path} is a folder. --out names the stream's file, such as {path / 'stream.h5'}."
            )
        if origin == STAND_IN:
            log.warning("Using generated stand-in data, not the real data set. Pass --source for real data.")
        is_private = out is None and isinstance(settings, OwnDataSettings)
        if is_new := force or not path.exists():
            log.info("Preparing %s", path)
            if out is None:
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
            files = files or source.fetch()
            data = arranged(source.build_like(files, like) if like else source.build(files), settings)
            save_stream(path, data, recipe | revision | {"cltool": __version__}, is_private)
    with open_stream(path) as stream:
        is_older = stream.recipe.get("revision", 0) < source.revision
        if not _follows(stream, recipe, is_older):
            raise InputError(
                f"{path} holds another stream. Choose another --out, or replace it with --force."
            )
        if is_older:
            log.warning("%s is kept as an older cltool read its source. --force reads that again.", path)
        yield replace(stream, is_temporary=is_new and is_private)


@contextmanager
def held_stream(settings: StreamSettings, frame: Frame) -> Iterator[Stream]:
    """As `prepared_stream`, with no file."""
    source: Source[Any] = STREAMS.find(settings.kind).load()(settings)
    with source.resources:
        data = arranged(source.build(_located(source, [frame], None)), settings)
        with stream_in_memory(data) as stream:
            yield stream


def _follows(stream: Stream, recipe: dict[str, Any], is_older: bool) -> bool:
    """Whether the stream was made of the source and with the settings in `recipe`."""
    stored = stream.recipe.get("settings", {})
    settings = recipe["settings"]
    if is_older and stored.get("merge_spellings") is False:  # the default then, so the stored value wins
        settings = settings | {"merge_spellings": False}
    return stream.recipe.items() >= (recipe | {"settings": settings}).items()


def _is_older_stream(path: Path, recipe: dict[str, Any], revision: int) -> bool:
    """Whether `path` holds what an earlier revision of the source made of this `recipe`."""
    with suppress(InputError), open_stream(path) as stream:
        return stream.recipe.get("revision", 0) < revision and _follows(stream, recipe, is_older=True)
    return False


def _cached(kind: str, recipe: dict[str, Any]) -> Path:
    key = sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:16]
    return cache_home() / "streams" / f"{kind}-{key}.h5"


def _located(source: Source[Any], paths: list[Any], out: Path | None) -> list[Any]:
    for path in paths:
        if isinstance(path, Frame) and not source.takes_frames:
            raise InputError(f"{source.settings.kind} data comes from files, not from a DataFrame.")
        if isinstance(path, Path) and path != STDIN and not path.exists():
            raise InputError(f"--source {path} does not exist.")
    files = source.locate(paths) if paths else []
    if out and out.exists():
        require_no_input(
            out,
            [file for place in files for file in _files_at(place) if file == place or file.suffix != ".h5"],
        )
    return files


def _content_hash(places: list[DataSource], source: Source[Any]) -> str:
    content = sha256()
    for place in places:
        if isinstance(place, Frame):
            content.update(place.digest())
            continue
        for file in _files_at(place):
            with file.open("rb") as handle:
                content.update(file_digest(handle, "sha256").digest())
            if source.names_matter or len(places) > 1:
                content.update(bytes(file.relative_to(place.parent)))
        content.update(source.context_of(place).encode(errors="surrogateescape"))
    return f"sha256:{content.hexdigest()}"


def _files_at(place: DataSource) -> Iterator[Path]:
    if isinstance(place, Frame):
        return iter(())
    return filter(Path.is_file, files_below(place) if place.is_dir() else [place])
