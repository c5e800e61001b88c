"""The sides of a split, and the words by which files, folders and cells name them."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from cltool.errors import InputError

Split = NDArray[np.int8]
"""For each row, one of the values below."""
TRAIN, VALIDATION, TEST, LEFT_OUT, FREE = range(5)
SIDE_WORDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing"], TEST),
}
SHARD = re.compile(r"[-_.]?\d+-of-\d+(-[0-9a-f]{16})?$|^part-\d{5}\b.*")


def side_named(word: str, where: str) -> int:
    if word.lower() not in SIDE_WORDS:
        raise InputError(
            f"'{word}' in {where} is no part of a split. Use train, test and, if you have one, val."
        )
    return SIDE_WORDS[word.lower()]


def without_side(name: str) -> tuple[str, int]:
    """The rest of a name such as sketch_train or test-00000-of-00002, and the side that it names."""
    words = re.split(r"([-_. ]+)", name := SHARD.sub("", name))
    places = [place for place, word in enumerate(words) if word.lower() in SIDE_WORDS]
    if len(places) != 1:
        return name, FREE
    rest = "".join(words[: places[0]] + words[places[0] + 2 :]).strip("-_. ")
    return "" if rest.lower() in ("set", "data", "split") else rest, SIDE_WORDS[words[places[0]].lower()]


def named_parts(files: Sequence[tuple[str, ...]]) -> list[tuple[tuple[str, ...], int]]:
    """For the lineages of some files, the place of each one's domain, and the side that its name gives.

    A word that all the names share, as in blood_test_1 and blood_test_2, names no side.
    """
    levels = zip(*(file[:-1] for file in files), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    parts, is_bare = [], False
    for file in files:
        own = [without_side(name.removeprefix("split=")) for name in file[shared:]]
        side = next((side for _, side in reversed(own) if side != FREE), FREE)
        is_numbered_shard = side != FREE and re.fullmatch(r"0\d{3,}", own[-1][0])
        kept = own[:-1] if is_numbered_shard else own
        parts.append(((*file[:shared], *(rest for rest, _ in kept if rest)) or file, side))
        is_bare |= side != FREE and not own[-1][0]
    sides = {side for _, side in parts}
    ignored = sides - {FREE} if len(sides) == 1 and not is_bare else set()
    ignored |= set() if TRAIN in sides else {VALIDATION}  # dev may stand beside prod
    if len(files) == 1 and sides != {TEST}:
        return [(files[0], FREE)]
    return [
        ((*file[:-1], SHARD.sub("", file[-1])), FREE) if side in ignored else (place, side)
        for file, (place, side) in zip(files, parts, strict=True)
    ]
