"""Normalise, compare, sort and encode the names in users' data, such as those of classes and categories."""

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
"""This maps the words for true and false, as spreadsheets write them in several languages, to 1 and 0."""


def tidy(name: str) -> str:
    """Strip the padding around a name, and join its accents to their letters (Unicode NFC)."""
    return normalize("NFC", name.strip("\0").strip().lstrip("\ufeff"))


@lru_cache(maxsize=2**14)  # the same categories are matched for every batch and every expert
def loose(name: str) -> str:
    """Return a canonical form of a name, which is equal for different spellings of the same value.

    Saving a table with pandas or a spreadsheet can change spellings. So Yes equals YES; True, 1, 1.0 and 01
    are equal; 2,5 equals 2.50; and a date equals the same date with the time 00:00.
    """
    name = " ".join(normalize("NFKC", name).casefold().split()).removesuffix(".")
    if NUMERAL.fullmatch(name):
        digits = 15 if re.search("[.,]", name) else len(name)  # a spreadsheet keeps 15 digits
        return format(Context(digits).create_decimal(name.replace(",", ".")).normalize(Context(99)) + 0, "f")
    return TRUTH_VALUES.get(name) or MIDNIGHT.sub("", name)


def natural(name: str) -> tuple[object, ...]:
    """Return a key for natural sorting, which puts 2 before 10, and also file2 before file10."""
    if re.fullmatch(r"[-+]?\d+(\.\d+)?", name):
        return 0, float(name), name
    parts = re.split(r"(\d+)", name.casefold())
    return 1, [float(part) if n % 2 else part for n, part in enumerate(parts)], name


def some(names: Iterable[str], most: int = 8) -> str:
    """Quote up to `most` of the names for use in a message, and say how many more there are."""
    quoted = [f"'{name[:60]}'" for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" if len(quoted) > most else "")


def names_in_words(counts: Mapping[str, int]) -> str:
    """Format the number of categories in each column for a message, as in "store: 45 names"."""
    return "; ".join(f"{column}: {count:,} name{'s' * (count != 1)}" for column, count in counts.items())


def position_of(what: str, name: str, names: Sequence[str]) -> int:
    """Return the index in `names` of a name that the user typed, perhaps in another spelling.

    If no name matches, raise an InputError that calls the missing thing `what`.
    """
    if (name := tidy(name)) in names:
        return names.index(name)
    if len(indices := [index for index, each in enumerate(names) if loose(each) == loose(name)]) != 1:
        raise unknown(what, name, names)
    return indices[0]


def domain_number(given: str | int, names: Sequence[str]) -> int:
    """Return the index, from 0, of a domain that the user gave by its name or by its position from 1.

    A position is refused if some domain has a number as its name.
    """
    text = str(given).strip()
    if not text.isdecimal() or loose(text) in map(loose, names):
        return position_of("domain", text, names)
    if any(map(NUMERAL.fullmatch, names)):
        raise InputError(
            f"No domain is named '{text}'. "
            "Some domains have numbers as names, so a position would be ambiguous. Give the domain by its "
            f"name: {some(names, 20)}."
        )
    return int(text) - 1 if 1 <= int(text) <= len(names) else position_of("domain", text, names)


class Vocabulary:
    """Assign consecutive integer codes to names, starting with the `known` ones.

    Another spelling of a known name always gets that name's code. Spellings of a new name share a code only
    with `merge_spellings`.
    """

    def __init__(self, known: Sequence[str] = (), merge_spellings: bool = True) -> None:
        self.names = list(known)
        self.known = len(known)
        self.merge_spellings = merge_spellings
        self._codes = {name: code for code, name in enumerate(known)}
        self._loose_codes = {loose(name): code for name, code in reversed(self._codes.items())}
        self._numerals_in_file: set[str] = set()

    def code(self, name: str, apart_from: Container[str] = ()) -> int:
        """Return the code of a name, and add the name if it is new.

        It is never merged with another spelling that is listed in `apart_from`.
        """
        if name not in self._codes:
            code = self._loose_codes.setdefault(loose(name), len(self.names))
            is_variant = code < len(self.names)
            if is_variant and (
                self.names[code] in apart_from or not (code < self.known or self.merge_spellings)
            ):
                code = len(self.names)
            if code == len(self.names):
                self.names.append(name)
            self._codes[name] = code
        return self._codes[name]

    def codes(self, names: Sequence[str], continues_file: bool = False) -> list[int]:
        """Return the codes of names that occur together in one file.

        Numerals such as 01 and 1, or 1.1 and 1.10, then get different codes, since no program would write one
        value in both ways in the same file. With `continues_file`, the names of the last call count too.
        """
        if not continues_file:
            self._numerals_in_file.clear()
        numerals = self._numerals_in_file
        numerals.update(filter(NUMERAL.fullmatch, names))
        codes = []
        for name in names:
            whole = name.removesuffix(".0")
            is_padded = name in numerals and not {whole, f"{whole}.0"} <= numerals
            codes.append(self.code(name, numerals if is_padded else ()))
        return codes

    def tell_of_spellings(self, where: str) -> None:
        """Log one example of two spellings that were merged into one new name, if there is any."""
        for name, code in self._codes.items():
            if code >= self.known and name != self.names[code]:
                log.info("In %s, '%s' is taken as another spelling of '%s'.", where, name, self.names[code])
                return

    def sort(self) -> list[int]:
        """Sort the new names in natural order, and return the new code for each old code.

        No name may be encoded afterwards.
        """
        before = self.names
        self.names = before[: self.known] + sorted(before[self.known :], key=natural)
        indices = {name: index for index, name in enumerate(self.names)}
        return [indices[name] for name in before]
