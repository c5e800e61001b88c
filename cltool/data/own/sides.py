"""The sides of a split, and the words by which files, folders and cells name them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile, zip_longest

import numpy as np
from numpy.typing import NDArray

from cltool.errors import InputError

Split = NDArray[np.int8]
"""For each row, one of the values below."""
TRAIN, VALIDATION, TEST, LEFT_OUT, FREE = range(5)
HELD_OUT = (VALIDATION, TEST)
SIDE_WORDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval", "evaluation"], VALIDATION),
    **dict.fromkeys(["test", "testing", "holdout", "heldout"], TEST),
}
SHARD = re.compile(r"[-_.]?\d+-of-\d+(-[0-9a-f]{16})?$|^part-\d{5}\b.*")
SEPARATORS = "-_. "
FILLERS = ("", "set", "data", "dataset", "split")
"""With one of these beside it, a side's word names no domain."""

_LETTER = r"[^\W\d_]"
_CAMEL_CASE = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])"
_WORDS = "|".join(word.replace("out", f"[{SEPARATORS}]?out") for word in SIDE_WORDS)
_SUFFIXES = "(?:set|data|split|file|image|label|list)s?"
WORD_START = re.compile(rf"(?<!{_LETTER})|{_CAMEL_CASE}|(?<=(?i:data))")
SIDE_WORD = re.compile(rf"(?=((?ai:{_WORDS}))(?i:{_SUFFIXES})*(?:(?!{_LETTER})|{_CAMEL_CASE}))")
"""It looks ahead, so that matches may overlap: `caseval` has both `eval` and `val`."""


@dataclass(frozen=True)
class _Mention:
    """One occurrence of a side's word in a name."""

    before: str
    side: int
    after: str
    is_whole_word: bool
    """It is not in `contest` or in `claimstest`."""

    @property
    def rest(self) -> str:
        """The name without the word."""
        joint = "" if self.before.endswith(tuple(SEPARATORS)) else "_"
        rest = (self.before + joint + self.after).strip(SEPARATORS)
        return "" if rest.lower() in FILLERS else rest

    @property
    def surroundings(self) -> set[tuple[str, str]]:
        return {("before", self.before.lower()), ("after", self.after.lower())}

    @property
    def is_clear_alone(self) -> bool:
        """It is in `sketch_train` and `test_north`, but not in `training_center` or `blood_test_1`."""
        is_last = self.after.lower() in FILLERS
        is_first = self.before.strip(SEPARATORS).lower() in FILLERS
        return is_last or (is_first and self.side in HELD_OUT)


def side_named(word: str, where: str) -> int:
    if (side := _side_of(word)) == FREE:
        raise InputError(
            f"'{word}' in {where} is no part of a split. Use train, test and, if you have one, val."
        )
    return side


def sides_among(names: Iterable[str]) -> dict[str, tuple[str, int]]:
    """Return, for names that stand side by side, the rest of each one and the side that it names.

    Two names that differ only in `train` and a held-out side's word are a split, however they are spelled.
    Any other name needs a single such word, which is clear alone or which another name confirms.
    """
    plain = {name: SHARD.sub("", name.removeprefix("split=")) for name in names}
    mentions = {name: _mentions(text) for name, text in plain.items()}
    chosen = _confirmed(mentions) | _paired(mentions)
    spellings = {each.rest.lower(): each.rest for each in chosen.values() if each.side == TRAIN}
    counts = Counter(each.side for each in chosen.values())
    found = {name: (text, FREE) for name, text in plain.items()}
    for name, each in chosen.items():
        rest = each.rest
        # A lone test1 is the test part of train.
        if rest.isdecimal() and rest not in spellings and "" in spellings and counts[each.side] == 1:
            rest = ""
        found[name] = spellings.get(rest.lower(), rest), each.side
    return found


def named_parts(files: Sequence[tuple[str, ...]]) -> list[tuple[tuple[str, ...], int]]:
    """For the lineages of some files, the place of each one's domain, and the side that its name gives.

    A word that all the names share, as in blood_test and urine_test, names no side.
    """
    folders = zip(*(file[:-1] for file in files), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, folders)))
    levels = [sides_among(level) for level in zip_longest(*(file[shared:] for file in files), fillvalue="")]
    parts = []
    is_bare = False
    for file in files:
        own = [level[name] for level, name in zip(levels, file[shared:], strict=False)]
        side = next((side for _, side in reversed(own) if side != FREE), FREE)
        is_numbered_shard = side != FREE and re.fullmatch(r"0\d{3,}", own[-1][0])
        kept = own[:-1] if is_numbered_shard else own
        parts.append(((*file[:shared], *(rest for rest, _ in kept if rest)) or file, side))
        is_bare |= side != FREE and not own[-1][0]
    sides = {side for _, side in parts} - {FREE}
    if len(files) == 1 and sides != {TEST}:
        return [(files[0], FREE)]
    is_shared = len(sides) == 1 and all(sides <= _sides_mentioned(file[shared:]) for file in files)
    ignored = set(sides) if is_shared and not is_bare else set()
    ignored |= set() if TRAIN in sides else {VALIDATION}  # dev may stand beside prod
    return [
        ((*file[:-1], SHARD.sub("", file[-1])), FREE) if side in ignored else (place, side)
        for file, (place, side) in zip(files, parts, strict=True)
    ]


def _side_of(word: str) -> int:
    return SIDE_WORDS.get(re.sub(f"[{SEPARATORS}]", "", word.lower()), FREE)


def _mentions(name: str) -> list[_Mention]:
    return [
        _Mention(
            before=name[: match.start()],
            side=_side_of(match[1]),
            after=name[match.end(1) :].lstrip(SEPARATORS),
            is_whole_word=bool(WORD_START.match(name, match.start())),
        )
        for match in SIDE_WORD.finditer(name)
    ]


def _sides_mentioned(names: Iterable[str]) -> set[int]:
    return {each.side for name in names for each in _mentions(name) if each.is_whole_word}


def _paired(mentions: dict[str, list[_Mention]]) -> dict[str, _Mention]:
    """Return the words of the names that have a counterpart on the other side, as claimstest may."""
    rests = {(each.rest.lower(), each.side == TRAIN) for own in mentions.values() for each in own}
    return {
        name: each
        for name, own in mentions.items()
        for each in sorted(own, key=lambda each: each.is_whole_word)
        if (each.rest.lower(), each.side != TRAIN) in rests
    }


def _confirmed(mentions: dict[str, list[_Mention]]) -> dict[str, _Mention]:
    """Return the words that are clear alone, or that a name on the other side or on none confirms.

    x_test_2025 is confirmed by train, by x_train_2024, by y_train_2025 and by x_2024.
    """
    words = {name: [each for each in own if each.is_whole_word] for name, own in mentions.items()}
    single = {name: own[0] for name, own in words.items() if len(own) == 1}
    surroundings = {(each.side == TRAIN, part) for each in single.values() for part in each.surroundings}
    has_bare_train = any(each.side == TRAIN and not each.rest for each in single.values())
    without_word = {_letters(name) for name, own in words.items() if not own}
    return {
        name: each
        for name, each in single.items()
        if each.is_clear_alone
        or (has_bare_train and each.side in HELD_OUT)
        or any((each.side != TRAIN, part) in surroundings for part in each.surroundings)
        or _letters(each.rest) in without_word - {""}
    }


def _letters(name: str) -> str:
    return "".join(re.findall(_LETTER, name.lower()))
