"""From settings and a source's files to a stream file, which is written only once."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from cltool import __version__
from cltool.errors import InputError
from cltool.files import Paths, as_paths, cache_home
from cltool.streams.reader import Stream, open_stream
from cltool.streams.settings import STREAMS, StreamSettings
from cltool.streams.source import STAND_IN, Source
from cltool.streams.user.paths import files_below
from cltool.streams.writer import save_stream

log = logging.getLogger(__name__)


@contextmanager
def prepared_stream(
    settings: StreamSettings, paths: Paths = (), out: Path | None = None, force: bool = False
) -> Iterator[Stream]:
    """Open the stream that `settings` and the user's --source `paths` define, writing it first if need be."""
    entry, given = STREAMS.find(settings.kind), as_paths(paths)
    source: Source[Any] = entry.load()(settings)
    for path in given:
        if not path.exists():
            raise InputError(f"--source {path} does not exist.")
    files = source.locate(given) if given else []
    origin = _content_hash(files, source.names_matter) if given else source.default_origin
    recipe = {"settings": settings.model_dump(mode="json"), "source": origin}
    if entry.is_plugin and (code := getattr(sys.modules[entry.code.__module__], "__file__", None)):
        recipe["plugin"] = _content_hash([Path(code)], names_matter=False)
    key = sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:16]
    path = out or cache_home() / "streams" / f"{settings.kind}-{key}.h5"
    if path.is_dir():
        raise InputError(f"{path} is a folder. --out names the stream's file, such as {path / 'stream.h5'}.")
    if origin == STAND_IN:
        log.warning("Using generated stand-in data, not the real data set. Pass --source for real data.")
    if force or not path.exists():
        log.info("Preparing %s", path)
        with source.resources:
            save_stream(path, source.build(files or source.fetch()), recipe | {"cltool": __version__})
    with open_stream(path) as stream:
        if any(stream.recipe.get(name) != value for name, value in recipe.items()):
            raise InputError(
                f"{path} holds another stream. Choose another --out, or replace it with --force."
            )
        yield stream


def _content_hash(places: list[Path], names_matter: bool) -> str:
    content = sha256()
    for place in places:
        for file in filter(Path.is_file, files_below(place) if place.is_dir() else [place]):
            with file.open("rb") as handle:
                content.update(file_digest(handle, "sha256").digest())
            if names_matter or len(places) > 1:
                content.update(bytes(file.relative_to(place.parent)))
    return f"sha256:{content.hexdigest()}"
