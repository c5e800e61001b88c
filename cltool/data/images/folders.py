"""What the folders and the file names of an image set say of each image's domain, class and side."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from string import digits

from cltool.data.images.picture import CONTAINERS, Picture
from cltool.data.names import some, tidy
from cltool.data.own.paths import TABLE_SUFFIXES, format_of, lineage
from cltool.data.own.sides import FREE, HELD_OUT, SIDE_WORDS, TEST, TRAIN, sides_among
from cltool.errors import InputError

log = logging.getLogger(__name__)

Folders = dict[str, tuple[str, ...]]
"""By each image's path, the names of the folders above it."""
CLASS_AND_NUMBER = re.compile(r"([^\W\d_]+(?:[-_ ][^\W\d_]+)*)[-_. ]*\(?\d+\)?")
CAMERA_PREFIXES = {*CONTAINERS, "dsc", "dscf", "dscn", "pxl", "photo", "pic", "frame", "screenshot"}
"""Devices number their files under these names, which are therefore no classes."""


def by_folders(source: Path, names: Sequence[str], others: Sequence[str]) -> list[Picture]:
    """domain/class/file, with a level for the split anywhere, and levels that mean nothing."""
    tables = [
        name
        for name in others
        if format_of(Path(name)) in TABLE_SUFFIXES and "submission" not in name.lower()
    ]
    may_have_labels = any(format_of(Path(name)) != "txt" for name in tables)
    folders = _without_doubles({name: tuple(map(tidy, name.split("/")[:-1])) for name in names})
    if not may_have_labels:
        folders |= _with_classes_from_names(source, folders)
    folders = _at_one_depth(source, folders)
    levels = [sides_among(set(level)) for level in zip(*folders.values(), strict=False)]
    # A lone class may be called train, unless a table may have the true labels.
    splits = [
        n
        for n, level in enumerate(levels)
        if all(side != FREE and not rest for rest, side in level.values())
        and (len(level) > 1 or n < len(levels) - 1 or may_have_labels)
    ]
    containers = [n for n, level in enumerate(levels) if len(level) == 1 and min(level).lower() in CONTAINERS]
    kept = [n for n in range(len(levels)) if n not in splits[:1] + containers]
    domain_levels = [set(map(str.lower, levels[n])) for n in kept[:-1]]
    domain_levels = [level for level in domain_levels if len(level) > 1]
    if mixed := next((level for level in domain_levels if level >= {"train", "test"}), None):
        raise InputError(
            f"{source} has {some(sorted(mixed))} side by side. Move out all but the split's folders."
        )
    if not kept or len(domain_levels) > 1 or not _are_classes(levels[kept[-1]]):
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
            levels[splits[0]][parts[splits[0]]][1] if splits else side,
        )
        for name, parts in folders.items()
    ]


def _children(paths: Collection[tuple[str, ...]]) -> dict[tuple[str, ...], set[str]]:
    """Return the names of the folders in each folder."""
    children: dict[tuple[str, ...], set[str]] = {}
    for path in paths:
        for n, name in enumerate(path):
            children.setdefault(path[:n], set()).add(name)
    return children


def _without_doubles(folders: Folders) -> Folders:
    """Drop a folder that is all that its namesake holds, as unpacking leaves it in train/train."""
    paths = set(folders.values())
    children = _children(paths)
    shortened = {
        path: tuple(
            name
            for n, name in enumerate(path)
            if not n or path[:n] in paths or children[path[:n]] != {path[n - 1]}
        )
        for path in paths
    }
    return {name: shortened[path] for name, path in folders.items()}


def _is_split(siblings: Mapping[str, tuple[str, int]]) -> bool:
    """Tell train and test1 from classes such as train, bus and test_tube. This takes `sides_among`."""
    trained = {rest for rest, side in siblings.values() if side == TRAIN}
    held_out = {rest for rest, side in siblings.values() if side in HELD_OUT}
    all_have_sides = all(side != FREE for _, side in siblings.values())
    return bool(trained & held_out or (trained and held_out and all_have_sides))


def _are_classes(siblings: Mapping[str, tuple[str, int]]) -> bool:
    """They are not if they form a split, or if all are named like test and test1."""
    are_tests = all(side == TEST and not rest.strip(digits) for rest, side in siblings.values())
    return not are_tests and not _is_split(siblings)


def _sides_of(paths: Collection[tuple[str, ...]]) -> dict[tuple[str, ...], int]:
    """Return for each of these folders the side of the split that it lies in, or FREE."""
    siblings = {parent: sides_among(names) for parent, names in _children(paths).items()}
    splits = {parent: own for parent, own in siblings.items() if _is_split(own)}
    return {
        path: next((splits[path[:n]][name][1] for n, name in enumerate(path) if path[:n] in splits), FREE)
        for path in paths
    }


def _with_classes_from_names(source: Path, folders: Folders) -> Folders:
    """Give files such as train/cat.0.jpg a class's folder, if one folder holds all images to learn from."""
    sides = _sides_of(set(folders.values()))
    learned = [path for path, side in sides.items() if side not in HELD_OUT]
    if len(learned) != 1 or (sides[learned[0]] == FREE and _may_be_class(learned[0], source)):
        return {}
    members: dict[tuple[str, ...], list[str]] = {}
    for name, path in folders.items():
        members.setdefault(path, []).append(name)
    classes = {path: _classes_in(names) for path, names in members.items()}
    if not (found := sorted(set(classes[learned[0]].values()))):
        return {}
    log.info("The classes in %s are taken from the files' names: %s.", source, some(found))
    return {name: (*path, label) for path, own in classes.items() for name, label in own.items()}


def _may_be_class(path: tuple[str, ...], source: Path) -> bool:
    """A folder is none if it is named for a side, for holding images, or after the archive that has it."""
    if not path or path[-1].lower() in CONTAINERS or path[-1] == lineage(source)[-1]:
        return False
    return sides_among(path[-1:])[path[-1]][1] == FREE


def _classes_in(names: Sequence[str]) -> dict[str, str]:
    """Return each file's class, or nothing unless all are named so and several classes recur."""
    matches = {name: CLASS_AND_NUMBER.fullmatch(tidy(PurePosixPath(name).stem)) for name in names}
    classes = {name: match[1] for name, match in matches.items() if match}
    distinct = {label.lower() for label in classes.values()}
    are_classes = 2 <= len(distinct) <= len(names) / 2 and not distinct & {*CAMERA_PREFIXES, "test"}
    return classes if are_classes and len(classes) == len(names) else {}


def _at_one_depth(source: Path, folders: Folders) -> Folders:
    """Keep the images that lie as deep as most training images do. Some may lie loose higher up."""
    sides = _sides_of(set(folders.values()))
    trained = [path for path in folders.values() if sides[path] == TRAIN]
    depth = Counter(map(len, trained or folders.values())).most_common(1)[0][0]
    usual = {name: path for name, path in folders.items() if len(path) == depth}
    if odd := [name for name in folders if name not in usual]:
        above = {path[:n] for path in set(usual.values()) for n in range(depth)}
        elsewhere = {folders[name] for name in odd} - above
        if len(elsewhere) > 1 or any(len(path) > depth for path in elsewhere):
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
