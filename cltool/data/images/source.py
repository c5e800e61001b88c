"""From users' images to a stream, and from new images to what that stream's model takes."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from numpy.typing import NDArray

from cltool.data.images.files import SUFFIXES, list_files, read_files
from cltool.data.images.layouts import find_pictures
from cltool.data.images.picture import Picture, is_index
from cltool.data.images.pixels import decode_all
from cltool.data.manifest import Inputs, Manifest, Origin
from cltool.data.names import Vocabulary, some
from cltool.data.own.known_rows import KnownRows, row_hashes
from cltool.data.own.new_data import Batches, LabelledBatches, UserData
from cltool.data.own.paths import lineage
from cltool.data.own.splits import FREE, TEST, VALIDATION, split_domain
from cltool.data.settings import Dialect, ImagesSettings
from cltool.data.writer import StreamData
from cltool.errors import InputError
from cltool.files import cache_home
from cltool.progress import progress_bar

log = logging.getLogger(__name__)

REMEMBERED = {"bit_depth", "path", "label", "split"}
SLAB_IMAGES = 256


class Images(UserData[ImagesSettings]):
    def locate(self, paths: list[Path]) -> list[Path]:
        """With the images that a list or a table names."""
        self.paths, indexes = paths, list(filter(is_index, paths))
        named = find_pictures(indexes, self.settings).values() if indexes else ()
        return [*paths, *(picture.source for pictures in named for picture in pictures)]

    def context_of(self, file: Path) -> str:
        """Sources of one name take their domains' names from the folders above."""
        is_namesake = file in self.paths and sum(path.name == file.name for path in self.paths) > 1
        return "/".join(lineage(file)) if is_namesake else ""

    def build(self, files: list[Path]) -> StreamData:
        settings = self.settings
        if (settings.label or settings.domain or settings.split) and not any(map(is_index, self.paths)):
            raise InputError(
                "--label, --domain and --split name columns, so they need a table of images as --source."
            )
        domains = dict(list(find_pictures(self.paths, settings).items())[: settings.domains])
        if len(labels := {picture.label for pictures in domains.values() for picture in pictures}) < 2:
            raise InputError(
                f"The images have the one class {some(labels)}, which leaves nothing to learn.\n"
                "Give a folder of domain/class/file, or a table of paths with --label."
            )
        inputs = Inputs(kind="image", shape=(settings.size, settings.size, 3), dtype="uint8")
        origin = Origin(
            seed=settings.seed, test_share=settings.test_share, images=settings.model_dump(include=REMEMBERED)
        )
        return self.resources.enter_context(_built(domains, inputs, Vocabulary(), origin))

    @staticmethod
    @contextmanager
    def read_domain(
        path: Path, manifest: Manifest, name: str, dialect: Dialect, known: KnownRows | None
    ) -> Iterator[StreamData]:
        assert manifest.origin
        if len(domains := find_pictures([path], _settings(manifest, dialect))) > 1:
            raise InputError(f"{path} holds the domains {some(domains)}. Give one at a time, as class/file.")
        (pictures,), classes = domains.values(), Vocabulary(manifest.classes)
        with _built(
            {name: pictures}, manifest.inputs, classes, manifest.origin, len(manifest.domains), known
        ) as data:
            yield data

    @staticmethod
    def read_inputs(path: Path, manifest: Manifest, dialect: Dialect) -> Batches:
        """All images at any depth, or those that a list or a table names."""
        settings = _settings(manifest, dialect)
        if is_index(path):
            named = find_pictures([path], settings, labelled=False).values()
            files = (
                (each.name, data)
                for pictures in named
                for each in pictures
                for _, data in read_files(each.source, [each.source.name])
            )
            return decode_all(files, manifest.inputs.shape, settings.bit_depth)
        names, others = list_files(path)
        if others:
            log.warning("Left out of %s, as no image files: %s.", path, some(others, 4))
        return decode_all(read_files(path, names), manifest.inputs.shape, settings.bit_depth)

    @staticmethod
    def read_labelled(
        path: Path, manifest: Manifest, dialect: Dialect, classes: Vocabulary
    ) -> LabelledBatches:
        settings = _settings(manifest, dialect)
        pictures = [picture for each in find_pictures([path], settings).values() for picture in each]
        y = np.array([classes.code(picture.label) for picture in pictures], np.int64)
        with _decoded(pictures, manifest.inputs, settings.bit_depth) as x:
            for start in range(0, len(y), SLAB_IMAGES):
                yield np.array(x[start : start + SLAB_IMAGES]), y[start : start + SLAB_IMAGES]


def _settings(manifest: Manifest, dialect: Dialect) -> ImagesSettings:
    remembered = manifest.origin.images if manifest.origin else {}
    return ImagesSettings.read("stream", {"kind": "images", "encoding": dialect.encoding, **remembered})


@contextmanager
def _built(
    domains: Mapping[str, Sequence[Picture]],
    inputs: Inputs,
    classes: Vocabulary,
    origin: Origin,
    first_number: int = 0,
    known: KnownRows | None = None,
) -> Iterator[StreamData]:
    pictures = [picture for each in domains.values() for picture in each]
    y = np.array([classes.code(picture.label) for picture in pictures])
    classes.warn_of_variants("the classes' names", "rename one")
    y = np.take(classes.sort(), y)
    cut = dict(
        zip(
            domains,
            np.split(np.arange(len(y)), np.cumsum(list(map(len, domains.values())))[:-1]),
            strict=True,
        )
    )
    sides = np.array([picture.side for picture in pictures], np.int8)
    for name, rows in cut.items():
        if len(set(sides[rows])) == 1 and sides[rows[0]] != FREE:
            log.info("The domain '%s' has only one part of a split, so it is split at random.", name)
            sides[rows] = FREE
    with _decoded(pictures, inputs, int(origin.images.get("bit_depth", 0)) or None) as x:
        hashes, built = row_hashes(x), []
        sides = known.constrain(x, sides) if known else sides
        for number, (name, rows) in enumerate(cut.items(), first_number):
            # A file that repeats one of a given split, or of an earlier domain, goes to that one's side.
            placed, free = (
                KnownRows(hashes[sides <= VALIDATION], hashes[sides == TEST]),
                rows[sides[rows] == FREE],
            )
            sides[free] = placed.sides(hashes[free])
            built.append(split_domain(name, number, rows, x, y, origin, sides, hashes))
        if leaks := np.count_nonzero(np.isin(hashes[sides == TEST], hashes[sides <= VALIDATION])):
            log.warning(
                "In the given split, %d test image(s) repeat a training image, which flatters the scores.",
                leaks,
            )
        if repeats := len(hashes) - len(np.unique(hashes)):
            log.info("%d image(s) repeat others.", repeats)
        yield StreamData(classes.names, inputs, built, origin)


@contextmanager
def _decoded(
    pictures: Sequence[Picture], inputs: Inputs, bit_depth: int | None
) -> Iterator[NDArray[np.uint8]]:
    """The pixels wait on disk, since files come in their archive's order and may not fit in memory."""
    rows: dict[Path, dict[str, list[int]]] = {}
    for row, picture in enumerate(pictures):
        name = picture.source.name if picture.source.suffix.lower() in SUFFIXES else picture.name
        rows.setdefault(picture.source, {}).setdefault(name, []).append(row)
    waiting = deque[list[int]]()

    def files() -> Iterator[tuple[str, bytes]]:
        for source, names in rows.items():
            for name, data in read_files(source, names):
                waiting.append(names[name])
                yield name, data

    cache_home().mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=cache_home()) as file:
        with progress_bar("Decoding", len(pictures)) as advance:
            for _, pixels in decode_all(files(), inputs.shape, bit_depth):
                for sample in pixels:
                    for row in waiting.popleft():
                        file.seek(row * sample.nbytes)
                        file.write(sample.data)
                advance(len(pixels))
        file.flush()
        yield np.memmap(file, np.uint8, "r", shape=(len(pictures), *inputs.shape))
