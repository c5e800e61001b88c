"""From users' images to a stream, and from later images to what that stream's model takes."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from numpy.typing import NDArray

from cltool.errors import InputError
from cltool.files import cache_home
from cltool.progress import progress_bar
from cltool.streams.manifest import Inputs, Manifest, Origin
from cltool.streams.names import Vocabulary, some, tidy
from cltool.streams.settings import Dialect, ImagesSettings
from cltool.streams.user.images.files import list_images, read_files
from cltool.streams.user.images.pixels import decode_all
from cltool.streams.user.new_data import UserData
from cltool.streams.user.paths import in_order, stem
from cltool.streams.user.splits import rows_by_code, split_domain
from cltool.streams.writer import StreamData

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Picture:
    source: Path
    name: str
    domain: str
    label: str


class Images(UserData[ImagesSettings]):
    def build(self, files: list[Path]) -> StreamData:
        """One source holds domain/class/file. Of several, each may be a domain of class/file."""
        settings, sources = self.settings, files
        pictures = [
            picture for source in in_order(sources) for picture in _pictures(source, len(sources) > 1)
        ]
        kept = set(list(dict.fromkeys(picture.domain for picture in pictures))[: settings.domains])
        inputs = Inputs(kind="image", shape=(settings.size, settings.size, 3), dtype="uint8")
        origin = Origin(seed=settings.seed, test_share=settings.test_share)
        return self.resources.enter_context(
            _built([each for each in pictures if each.domain in kept], inputs, Vocabulary(), origin, 0)
        )

    @staticmethod
    @contextmanager
    def read_domain(source: Path, manifest: Manifest, name: str, dialect: Dialect) -> Iterator[StreamData]:
        """A folder of class/file as the domain after those of `manifest`."""
        assert manifest.origin
        pictures = _pictures(source, alone=True)
        if len(domains := dict.fromkeys(picture.domain for picture in pictures)) > 1:
            raise InputError(
                f"{source} holds the domains {some(domains)}. Give one at a time, as class/file."
            )
        pictures = [replace(picture, domain=name) for picture in pictures]
        with _built(
            pictures, manifest.inputs, Vocabulary(manifest.classes), manifest.origin, len(manifest.domains)
        ) as result:
            yield result

    @staticmethod
    def read_inputs(
        source: Path, manifest: Manifest, dialect: Dialect
    ) -> Iterator[tuple[list[str], NDArray[np.uint8]]]:
        """File names and inputs, of all images at any depth."""
        return decode_all(read_files(source, list_images(source)), manifest.inputs.shape)


def _pictures(source: Path, alone: bool) -> list[Picture]:
    """`alone` says that the source is expected to be one domain."""
    paths = {name: name.split("/") for name in list_images(source)}
    depth = Counter(map(len, paths.values())).most_common(1)[0][0]
    if loose := [name for name, parts in paths.items() if len(parts) < depth]:
        log.warning("Left out of %s, as they lie in no class's folder: %s.", source, some(loose, 4))
    paths = {name: parts for name, parts in paths.items() if len(parts) >= depth}
    layout = "class/file" if alone else "domain/class/file"
    wrappers = {tuple(parts[:-3]) for parts in paths.values()}  # an archive often has a folder around it all
    if depth < 2 or len(wrappers) > 1 or any(len(parts) > depth for parts in paths.values()):
        raise InputError(
            f"{source} should hold {layout}, but has {max(paths, key=lambda name: len(paths[name]))}."
        )
    if depth == 2 and not alone:
        log.warning("%s holds class/file, not domain/class/file, so it makes one domain.", source)
    return [
        Picture(source, name, tidy(parts[-3]) if depth > 2 else stem(source), tidy(parts[-2]))
        for name, parts in paths.items()
    ]


@contextmanager
def _built(
    pictures: Sequence[Picture], inputs: Inputs, classes: Vocabulary, origin: Origin, first_number: int
) -> Iterator[StreamData]:
    domains = Vocabulary()
    numbers = np.array([domains.code(picture.domain) for picture in pictures])
    y = np.array([classes.code(picture.label) for picture in pictures])
    classes.warn_of_variants("the classes' folders", "rename one")
    y = np.take(classes.sort(), y)
    # The pixels wait on disk, since files come in their archive's order and may not fit in memory.
    cache_home().mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=cache_home()) as file:
        sample_bytes = int(np.prod(inputs.shape))
        with progress_bar("Decoding", len(pictures)) as advance:
            for source in dict.fromkeys(picture.source for picture in pictures):
                rows = {picture.name: row for row, picture in enumerate(pictures) if picture.source == source}
                for names, pixels in decode_all(read_files(source, rows), inputs.shape):
                    for name, sample in zip(names, pixels, strict=True):
                        file.seek(rows[name] * sample_bytes)
                        file.write(sample.data)
                    advance(len(names))
        file.flush()
        x = np.memmap(file, np.uint8, "r", shape=(len(pictures), *inputs.shape))
        cut = enumerate(zip(domains.names, rows_by_code(numbers, 0), strict=True), first_number)
        yield StreamData(
            classes.names,
            inputs,
            [split_domain(name, n, rows, x, y, origin) for n, (name, rows) in cut],
            origin,
        )
