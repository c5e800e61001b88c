"""The methods by name. A method's code, and torch with it, is loaded only when it runs."""

import re
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from cltool.errors import unknown
from cltool.methods.settings import DerppSettings, MethodSettings, UdilSettings

if TYPE_CHECKING:
    from cltool.methods.base import Method


@dataclass(frozen=True)
class Entry:
    name: str
    code: str
    settings: type[MethodSettings]
    summary: str

    def load(self) -> "type[Method[Any]]":
        return resolve_name(f"cltool.methods.{self.code}")


METHODS = [
    Entry(
        "udil", "udil.method:Udil", UdilSettings, "Replay and distillation, weighted to lower an error bound"
    ),
    Entry("finetune", "finetune:Finetune", MethodSettings, "Learns each domain and keeps nothing"),
    Entry("joint", "joint:Joint", MethodSettings, "Learns all domains at once: the upper reference"),
    Entry("er", "er:Er", MethodSettings, "Experience replay of stored samples"),
    Entry("derpp", "derpp:Derpp", DerppSettings, "DER++: replay of stored labels and logits"),
]


def find_method(name: str) -> Entry:
    """The method called `name`, in our spelling or its paper's (`DER++`, `Fine-tune`)."""
    for entry in METHODS:
        if _letters(entry.name) == _letters(name):
            return entry
    raise unknown("method", name, (entry.name for entry in METHODS))


def _letters(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.lower().replace("++", "pp"))
