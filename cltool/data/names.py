"""The names in users' data: their order, their spellings and their codes."""

import logging
import re
from collections.abc import Iterable, Sequence
from unicodedata import normalize

from cltool.errors import unknown

log = logging.getLogger(__name__)


def tidy(name: str) -> str:
    """Without the spaces around it, and with accents in one form: macOS stores them apart from letters."""
    return normalize("NFC", name.strip().lstrip("\ufeff"))


def loose(name: str) -> str:
    """Equal for two spellings that are probably one name. Programs write the label 1 as 1.0."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", normalize("NFKC", name)).casefold().removesuffix(".")


def natural(name: str) -> tuple[object, ...]:
    """A key that sorts 2 before 10, alone or within text."""
    if re.fullmatch(r"[-+]?\d+(\.\d+)?", name):
        return 0, float(name), name
    parts = re.split(r"(\d+)", name.casefold())
    return 1, [float(part) if n % 2 else part for n, part in enumerate(parts)], name


def some(names: Iterable[str], most: int = 8) -> str:
    """A list short enough for a message."""
    quoted = [f"'{name[:60]}'" for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" if len(quoted) > most else "")


def position_of(what: str, name: str, names: Sequence[str]) -> int:
    """Of a `name` that the user has typed, perhaps in another letter case."""
    if (name := tidy(name)) in names:
        return names.index(name)
    if len(places := [place for place, each in enumerate(names) if loose(each) == loose(name)]) != 1:
        raise unknown(what, name, names)
    return places[0]


def domain_number(given: str | int, names: Sequence[str]) -> int:
    """From 0, of a domain that the user gave by its name or, if none has that name, its number from 1."""
    text = str(given).strip()
    if text.isdecimal() and text not in names and 1 <= int(text) <= len(names):
        return int(text) - 1
    return position_of("domain", text, names)


class Vocabulary:
    """Gives each name a code. Another spelling of a `known` name takes that name's code."""

    def __init__(self, known: Sequence[str] = (), merge_spellings: bool = False) -> None:
        self.names, self.known, self.merge_spellings = list(known), len(known), merge_spellings
        self._codes = {name: code for code, name in enumerate(known)}
        self._loose_codes = {loose(name): code for name, code in reversed(self._codes.items())}

    def code(self, name: str) -> int:
        if name not in self._codes:
            code = self._loose_codes.setdefault(loose(name), len(self.names))
            if code >= self.known and not self.merge_spellings:
                code = len(self.names)
            if code == len(self.names):
                self.names.append(name)
            self._codes[name] = code
        return self._codes[name]

    def warn_of_variants(self, where: str, remedy: str) -> None:
        for name in self.names[self.known :]:
            if (twin := self.names[self._loose_codes[loose(name)]]) != name:
                log.warning(
                    "In %s, '%s' and '%s' are kept apart. If they are one, %s.", where, twin, name, remedy
                )
                return

    def sort(self) -> list[int]:
        """Put the new names in natural order, and return what each code becomes. Call this last."""
        before = self.names
        self.names = before[: self.known] + sorted(before[self.known :], key=natural)
        places = {name: place for place, name in enumerate(self.names)}
        return [places[name] for name in before]
