"""The methods by name. A method's code, and torch with it, is loaded only when it runs."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

from cltool.errors import InputError, unknown
from cltool.methods import settings as s

if TYPE_CHECKING:
    from cltool.methods.base import Method

M = TypeVar("M", bound="type[Method[Any]]")


@dataclass(frozen=True)
class Entry:
    name: str
    code: "str | type[Method[Any]]"
    """Where in this package the class is, or a plugin's class itself."""
    settings: type[s.MethodSettings]
    summary: str

    def load(self) -> "type[Method[Any]]":
        return resolve_name(f"cltool.methods.{self.code}") if isinstance(self.code, str) else self.code


METHODS = [
    Entry("udil", "udil.method:Udil", s.UdilSettings, "Replay and distillation, weighted by an error bound"),
    Entry("udil-plus", "udil.plus:UdilPlus", s.UdilPlusSettings, "Distillation on views, and an anchor"),
    Entry("finetune", "finetune:Finetune", s.MethodSettings, "Learns each domain and keeps nothing"),
    Entry("joint", "joint:Joint", s.MethodSettings, "Learns all domains at once: the upper reference"),
    Entry("oewc", "oewc:Oewc", s.OewcSettings, "Online EWC: holds weights by their Fisher information"),
    Entry("si", "si:Si", s.SiSettings, "Synaptic intelligence: holds the weights that did the work"),
    Entry("lwf", "lwf:Lwf", s.LwfSettings, "LwF: distils the previous model on the new domain"),
    Entry("gem", "gem:Gem", s.GemSettings, "GEM: no step may raise an old domain's loss"),
    Entry("agem", "agem:Agem", s.MethodSettings, "A-GEM: no step may raise the memory's mean loss"),
    Entry("er", "er:Er", s.MethodSettings, "Experience replay of stored samples"),
    Entry("derpp", "derpp:Derpp", s.DerppSettings, "DER++: replay of stored labels and logits"),
    Entry("clser", "clser:Clser", s.ClserSettings, "CLS-ER: replay guided by a fast and a slow average"),
    Entry("esmer", "esmer:Esmer", s.EsmerSettings, "ESM-ER: replay that damps surprising samples"),
    Entry("icarl", "icarl:Icarl", s.IcarlSettings, "iCaRL: distils the previous model on the memory"),
    Entry("bic", "bic:Bic", s.BicSettings, "BiC: labels and distillation on all samples"),
    Entry("ranpac", "ranpac:Ranpac", s.RanpacSettings, "RanPAC: ridge regression on random features"),
    Entry("ewc", "ewc:Ewc", s.EwcSettings, "EWC: holds weights by their squared batch gradients"),
    Entry("mas", "mas:Mas", s.MasSettings, "MAS: holds the weights to which the logits are sensitive"),
    Entry("rwalk", "rwalk:Rwalk", s.RwalkSettings, "RWalk: a running Fisher and a path score together"),
    Entry("afec", "afec:Afec", s.AfecSettings, "AFEC: EWC, drawn towards a network that learns freely"),
    Entry("cpr", "cpr:Cpr", s.CprSettings, "CPR: EWC or MAS, with a reward for entropy"),
]


def register_method(name: str, settings: type[s.MethodSettings] = s.MethodSettings) -> Callable[[M], M]:
    """Offer the decorated class as a method. The first line of its docstring is its summary."""
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise InputError(f"'{name}' cannot name a method: use lower-case letters, digits and hyphens.")
    twins = [entry for entry in METHODS if _letters(entry.name) == _letters(name)]
    if any(isinstance(twin.code, str) for twin in twins):
        raise InputError(f"'{name}' is the name of a built-in method. Choose another.")

    def register(method: M) -> M:
        entry = Entry(name, method, settings, (method.__doc__ or "").strip().partition("\n")[0])
        METHODS[:] = [*(other for other in METHODS if other not in twins), entry]
        return method

    return register


def find_method(name: str) -> Entry:
    """The method called `name`, in our spelling or its paper's (`DER++`, `A-GEM`)."""
    for entry in METHODS:
        if _letters(entry.name) == _letters(name):
            return entry
    error = unknown("method", name, (entry.name for entry in METHODS))
    raise InputError(f"{error}\nA method of your own needs --plugin FILE.py.")


def _letters(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.lower().replace("++", "pp").replace("+", "plus"))
