"""Methods, encoders and kinds of stream by name. A built-in one's code is imported only when it is used."""

import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from cltool.errors import InputError, unknown
from cltool.schema import Section

S = TypeVar("S", bound=Section)
Code = TypeVar("Code", bound=Callable[..., Any])


@dataclass(frozen=True)
class Entry(Generic[S]):
    name: str
    code: Any
    """Where in this package the class is, as "module:Class", or a plugin's class itself."""
    settings: type[S]
    summary: str = ""

    @property
    def is_plugin(self) -> bool:
        return not isinstance(self.code, str)

    @property
    def code_sha256(self) -> str:
        """Of a plugin's file, as it was loaded."""
        return str(getattr(sys.modules.get(self.code.__module__), "__sha256__", ""))

    def load(self) -> Any:
        return self.code if self.is_plugin else resolve_name(f"cltool.{self.code}")


def _bare(name: str) -> str:
    """Equal for our spelling and a paper's, such as `DER++` or `A-GEM`."""
    return re.sub(r"[-_\s]", "", name.lower().replace("++", "pp").replace("+", "plus"))


class Registry(list[Entry[S]]):
    def __init__(
        self, what: str, entries: Iterable[Entry[S]], spelling: Callable[[str], str] = _bare
    ) -> None:
        super().__init__(entries)
        self.what, self.spelling = what, spelling

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self]

    def get(self, name: str) -> Entry[S] | None:
        return next((entry for entry in self if self.spelling(entry.name) == self.spelling(name)), None)

    def find(self, name: str) -> Entry[S]:
        if not (entry := self.get(name)):
            raise InputError(
                f"{unknown(self.what, name, self.names)}\nOne of your own needs --plugin FILE.py."
            )
        return entry

    def add(self, name: str, code: Code, settings: type[S], base: type[S]) -> Code:
        """Add a plugin's class, in place of any other plugin's of that name."""
        if (twin := self.get(name)) and not twin.is_plugin:
            raise InputError(f"'{name}' is the name of a built-in {self.what}. Choose another.")
        if not issubclass(settings, base):
            raise InputError(f"The settings of '{name}' must derive from {base.__name__}.")
        summary = (code.__doc__ or "").strip().partition("\n")[0]
        self[:] = [*(entry for entry in self if entry is not twin), Entry(name, code, settings, summary)]
        return code

    def require_file_name(self, name: str) -> None:
        """For names that become part of a path."""
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
            raise InputError(
                f"'{name}' cannot name a {self.what}: use lower-case letters, digits and hyphens."
            )
