"""The layouts in which image sets are shipped: folders, lists of paths, or a table of paths."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cltool.data.images.files import list_files, read_files
from cltool.data.images.indexes import (
    by_lists,
    decoded,
    is_list,
    listed,
    on_disk,
    parse_list_name,
)
from cltool.data.images.picture import CONTAINERS, Picture, indexes_of, is_index
from cltool.data.names import some, tidy
from cltool.data.own.paths import TABLE_SUFFIXES, format_of, in_order, lineage, short_names
from cltool.data.own.sides import FREE, SIDE_WORDS, named_parts
from cltool.data.settings import ImagesSettings
from cltool.errors import InputError

log = logging.getLogger(__name__)


def find_pictures(
    sources: Sequence[Path], settings: ImagesSettings, labelled: bool = True, is_later: bool = False
) -> dict[str, list[Picture]]:
    """By the names of their domains, in order. Data that `is_later` needs no column of domain or split."""
    found: dict[tuple[str, ...], list[Picture]] = {}
    for source in (part for given in in_order(sources) for part in indexes_of(given) or [given]):
        if not is_index(source):
            pictures = _in_folders(source)
        elif format_of(source) == "txt" and is_list(
            text := decoded(source.read_bytes(), source.name, settings)
        ):
            pictures = [on_disk(source, each) for each in listed(source, source.name, text, labelled)]
        else:
            from cltool.data.images.tables import in_table  # pandas is slow to import

            pictures = in_table(source, settings, labelled, is_later)
        for picture in pictures:
            found.setdefault(picture.domain, []).append(picture)
    domains: dict[tuple[str, ...], list[Picture]] = {}
    parts = [(place, FREE) for place in found] if settings.domain else named_parts(list(found))
    for (place, side), pictures in zip(parts, found.values(), strict=True):  # as in seg_train and seg_test
        domains.setdefault(place, []).extend(
            replace(picture, side=side) if picture.side == FREE != side else picture for picture in pictures
        )
    return dict(zip(short_names(list(domains)), domains.values(), strict=True))


def _in_folders(source: Path) -> list[Picture]:
    names, others = list_files(source)
    candidates = [
        name for name in others if name.lower().endswith(".txt") and parse_list_name(name)[1] != FREE
    ]
    texts = (
        {name: data.decode("utf-8-sig", "replace") for name, data in read_files(source, candidates)}
        if candidates
        else {}
    )
    lists = {name: texts[name] for name in candidates if is_list(texts[name])}
    if strays := [name for name in others if name not in lists]:
        log.warning("Left out of %s, as no image files: %s.", source, some(strays, 4))
    return by_lists(source, lists, names) if lists else _by_folders(source, names, strays)


def _by_folders(source: Path, names: Sequence[str], others: Sequence[str]) -> list[Picture]:
    """domain/class/file, with a level for the split anywhere, and levels that mean nothing."""
    folders = _class_folders(source, names)
    levels = [{name.lower() for name in level} for level in zip(*folders.values(), strict=False)]
    # A lone class may be called train.
    splits = [
        n
        for n, level in enumerate(levels)
        if level <= SIDE_WORDS.keys() and (len(level) > 1 or n < len(levels) - 1)
    ]
    containers = [n for n, level in enumerate(levels) if len(level) == 1 and level <= {*CONTAINERS}]
    kept = [n for n in range(len(levels)) if n not in splits[:1] + containers]
    domain_levels = [levels[n] for n in kept[:-1] if len(levels[n]) > 1]
    if mixed := next((level for level in domain_levels if level >= {"train", "test"}), None):
        raise InputError(
            f"{source} has {some(sorted(mixed))} side by side. Move out all but the split's folders."
        )
    if not kept or len(domain_levels) > 1:
        tables = [name for name in others if format_of(Path(name)) in TABLE_SUFFIXES]
        hint = f"\nIf {tables[0]} has the labels, give it as --source, with --label." if tables else ""
        raise InputError(
            f"{source} should hold domain/class/file or class/file, but has {min(folders)}.{hint}"
        )
    *above, own = place = lineage(source)
    side = SIDE_WORDS.get(own.lower(), FREE)
    root = place if side == FREE else tuple(above)
    return [
        Picture(
            source,
            name,
            (*root, *(parts[n] for n in kept[:-1])),
            parts[kept[-1]],
            SIDE_WORDS[parts[splits[0]].lower()] if splits else side,
        )
        for name, parts in folders.items()
    ]


def _class_folders(source: Path, names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The folders above each image, which must be equally many. A few images may lie loose higher up."""
    folders = {name: tuple(map(tidy, name.split("/")[:-1])) for name in names}
    depth = Counter(map(len, folders.values())).most_common(1)[0][0]
    usual = {name: parts for name, parts in folders.items() if len(parts) == depth}
    if odd := [name for name in names if name not in usual]:
        above = {parts[:n] for parts in set(usual.values()) for n in range(depth)}
        elsewhere = {folders[name] for name in odd} - above
        if len(elsewhere) > 1 or any(len(parts) > depth for parts in elsewhere):
            example = next(name for name in odd if folders[name] in elsewhere)
            raise InputError(
                f"{source} should hold all images at one depth, but has {min(usual)} and {example}."
            )
        log.warning(
            "Left out of %s, as they lie in no class's folder: %d, such as %s.",
            source,
            len(odd),
            some(odd, 4),
        )
    return usual
