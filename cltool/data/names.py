"""The names in users' data: their order, their spellings and their codes."""

import logging
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from decimal import Context
from functools import lru_cache
from unicodedata import normalize

from cltool.errors import InputError, unknown

log = logging.getLogger(__name__)

NUMERAL = re.compile(r"[-+]?(\d{1,28}|\d{0,20}\.\d{1,30}|\d+,\d\d?|\d(\.\d+)?e[-+]\d\d)", re.ASCII)
MIDNIGHT = re.compile(r"(?<=\d{4}-\d\d-\d\d)[ t]00:00(:00(\.0+)?)?$")
TRUTH_VALUES = {
    **dict.fromkeys(["true", "wahr", "vrai", "verdadero", "verdadeiro"], "1"),
    **dict.fromkeys(["false", "falsch", "faux", "falso"], "0"),
}
"""As spreadsheets write them in several languages."""


def tidy(name: str) -> str:
    """Without the padding around it, and with accents in one form: macOS stores them apart from letters."""
    return normalize("NFC", name.strip("\0").strip().lstrip("\ufeff"))


@lru_cache(maxsize=2**14)  # the same categories are matched for every batch and every expert
def loose(name: str) -> str:
    """Equal for the spellings of one value, such as a round trip through pandas or a spreadsheet gives.

    Those are Yes and YES; True, 1, 1.0 and 01; 2,5 and 2.50; a day with or without its midnight.
    """
    name = " ".join(normalize("NFKC", name).casefold().split()).removesuffix(".")
    if NUMERAL.fullmatch(name):
        digits = 15 if re.search("[.,]", name) else len(name)  # a spreadsheet keeps 15
        return format(Context(digits).create_decimal(name.replace(",", ".")).normalize(Context(99)) + 0, "f")
    return TRUTH_VALUES.get(name) or MIDNIGHT.sub("", name)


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


def names_in_words(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{column}: {count:,} name{'s' * (count != 1)}" for column, count in counts.items())


def position_of(what: str, name: str, names: Sequence[str]) -> int:
    """Of a `name` that the user has typed, perhaps in another letter case."""
    if (name := tidy(name)) in names:
        return names.index(name)
    if len(places := [place for place, each in enumerate(names) if loose(each) == loose(name)]) != 1:
        raise unknown(what, name, names)
    return places[0]


def domain_number(given: str | int, names: Sequence[str]) -> int:
    """From 0, of a domain that the user gave by its name or, unless a name is a number, its place from 1."""
    text = str(given).strip()
    if not text.isdecimal() or loose(text) in map(loose, names):
        return position_of("domain", text, names)
    if any(map(NUMERAL.fullmatch, names)):
        raise InputError(
            f"No domain is named '{text}'. "
            f"Since some names are numbers, give one by its name: {some(names, 20)}."
        )
    return int(text) - 1 if 1 <= int(text) <= len(names) else position_of("domain", text, names)


class Vocabulary:
    """Gives each name a code. Another spelling of a name takes its code: always, if that is a `known` one."""

    def __init__(self, known: Sequence[str] = (), merge_spellings: bool = True) -> None:
        self.names, self.known, self.merge_spellings = list(known), len(known), merge_spellings
        self._codes = {name: code for code, name in enumerate(known)}
        self._loose_codes = {loose(name): code for name, code in reversed(self._codes.items())}

    def code(self, name: str, apart_from: Container[str] = ()) -> int:
        if name not in self._codes:
            code = self._loose_codes.setdefault(loose(name), len(self.names))
            is_twin = code < len(self.names)
            if is_twin and (
                self.names[code] in apart_from or not (code < self.known or self.merge_spellings)
            ):
                code = len(self.names)
            if code == len(self.names):
                self.names.append(name)
            self._codes[name] = code
        return self._codes[name]

    def codes(self, names: Sequence[str]) -> list[int]:
        """Of names that stand side by side in a file. No round trip gives both 01 and 1, or 1.1 and 1.10."""
        numerals = {name for name in names if NUMERAL.fullmatch(name)}
        codes = []
        for name in names:
            whole = name.removesuffix(".0")
            is_padded = name in numerals and not {whole, f"{whole}.0"} <= numerals
            codes.append(self.code(name, numerals if is_padded else ()))
        return codes

    def tell_of_spellings(self, where: str) -> None:
        for name, code in self._codes.items():
            if code >= self.known and name != self.names[code]:
                log.info("In %s, '%s' is taken as '%s'.", where, name, self.names[code])
                return

    def sort(self) -> list[int]:
        """Put the new names in natural order, and return what each code becomes. Call this last."""
        before = self.names
        self.names = before[: self.known] + sorted(before[self.known :], key=natural)
        places = {name: place for place, name in enumerate(self.names)}
        return [places[name] for name in before]
