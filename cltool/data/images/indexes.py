"""Lists and tables that name images."""

import logging
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cltool.data.images.files import SUFFIXES
from cltool.data.images.picture import CONTAINERS, Picture, is_index
from cltool.data.names import natural, some, tidy
from cltool.data.own.paths import lineage
from cltool.data.own.sides import SIDE_WORDS, sides_among
from cltool.data.settings import ImagesSettings
from cltool.errors import InputError

log = logging.getLogger(__name__)

LIST_LINE = re.compile(rf"(.+(?:{'|'.join(map(re.escape, SUFFIXES))}))(?:[\s,;]+(.+))?", re.IGNORECASE)


def by_lists(source: Path, lists: Mapping[str, str], names: Sequence[str]) -> list[Picture]:
    """Lists such as sketch_train.txt within a source. A path counts from its list, or from the top."""
    present = set(names)
    named = parse_list_names(list(lists))
    pictures = []
    for list_name in sorted(lists, key=natural):
        for picture in listed(source, list_name, named[list_name], lists[list_name], labelled=True):
            places = (
                posixpath.normpath(posixpath.join(folder, picture.name))
                for folder in (posixpath.dirname(list_name), "")
            )
            if not (name := next((place for place in places if place in present), None)):
                raise InputError(f"{list_name} in {source} names {picture.name}, which is not there.")
            pictures.append(replace(picture, name=name))
    if unlisted := sorted(present - {picture.name for picture in pictures}):
        log.warning(
            "Left out of %s, as no list names them: %d, such as %s.", source, len(unlisted), some(unlisted, 4)
        )
    return pictures


def listed(source: Path, list_name: str, named: tuple[str, int], text: str, labelled: bool) -> list[Picture]:
    """Lines of a path and perhaps a label. Folders that follow the labels give the classes their names.

    `named` is the domain and the side that the list's own name gives.
    """
    entries = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if match := LIST_LINE.fullmatch(line):
            path = match[1].replace("\\", "/")
            entries.append((path, tidy(posixpath.basename(posixpath.dirname(path))), tidy(match[2] or "")))
        elif line:
            raise InputError(
                f"Line {number:,} of {list_name} is not an image's path, with or without a label."
            )
    pairs = {(folder, label) for _, folder, label in entries}
    folders, labels = ({*each} for each in zip(*pairs, strict=True))
    by_folder = labels == {""} or (
        len(pairs) == len(folders) == len(labels) and "" not in folders and not folders & {*CONTAINERS}
    )
    if labelled and "" in (folders if by_folder else labels):
        raise InputError(f"{list_name} has a path with neither a label nor a class's folder.")
    name, side = named
    root = lineage(source.parent if is_index(source) else source)

    def domain(path: str) -> tuple[str, ...]:
        own = [name] if name else path.split("/")[:-2] if by_folder else []
        above = [
            part
            for part in [*list_name.split("/")[:-1], *own]
            if part.lower() not in (*SIDE_WORDS, *CONTAINERS, ".", "")
        ]
        return *root, *above

    return [
        Picture(source, path, domain(path), folder if by_folder else label, side)
        for path, folder, label in entries
    ]


def parse_list_names(names: Sequence[str]) -> dict[str, tuple[str, int]]:
    """Return the domain and the side that each name such as sketch_train.txt gives."""
    stems = {name: Path(name).stem for name in names}
    sides = sides_among(stems.values())
    parsed = {}
    for name, stem in stems.items():
        rest, side = sides[stem]
        words = [word for word in re.split(r"[-_. ]", rest) if word.lower() not in ("list", "labels")]
        parsed[name] = "_".join(words), side
    return parsed


def is_list(text: str) -> bool:
    return bool(LIST_LINE.fullmatch(text.lstrip().partition("\n")[0].strip()))


def decoded(data: bytes, name: str, settings: ImagesSettings) -> str:
    try:
        return data.decode(settings.encoding or "utf-8-sig")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{name} is not in the expected encoding. Name its own with --encoding.") from error


def on_disk(index: Path, picture: Picture) -> Picture:
    """A path counts from the index's folder, from a folder of images in that, or from the one above."""
    folders = (index.parent, *(index.parent / name for name in CONTAINERS), index.absolute().parent.parent)
    if not (file := next(filter(Path.is_file, (folder / picture.name for folder in folders)), None)):
        raise InputError(f"{index} names {picture.name}, which is not in {index.absolute().parent}.")
    return replace(picture, source=file)
