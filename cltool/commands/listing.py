"""What there is to choose from. Nothing here imports torch."""

import ast
import inspect
import sys
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any

from cltool.config.networks import ENCODERS
from cltool.config.presets import load_preset, preset_names
from cltool.config.registry import METHODS
from cltool.config.settings import SECTIONS
from cltool.data.settings import STREAMS
from cltool.schema import Section


@dataclass(frozen=True)
class Choice:
    name: str
    description: str


@dataclass(frozen=True)
class Setting:
    name: str
    default: Any
    description: str
    only_for: list[str]
    """The kinds of stream, encoders or methods that have this setting; empty if all do."""


def list_methods() -> list[Choice]:
    return [Choice(entry.name, entry.summary) for entry in METHODS]


def list_presets() -> list[Choice]:
    return [Choice(name, load_preset(name).description) for name in preset_names()]


def list_settings() -> list[Setting]:
    """A setting that several kinds of stream or several methods share is listed once."""
    sections = [
        *(("stream", entry.settings, [entry.name]) for entry in STREAMS),
        *((name, section, []) for name, section in SECTIONS.items() if name != "stream"),
        *(("model", entry.settings, [entry.name]) for entry in ENCODERS if entry.is_plugin),
        *(("method", entry.settings, [entry.name]) for entry in METHODS),
    ]
    listed: dict[tuple[str, str, str], Setting] = {}
    for name, section, users in sections:
        for key, field in section.model_fields.items():
            default = None if field.is_required() else field.default
            setting = Setting(f"{name}.{key}", default, field.description or _help(section, key), [])
            known = listed.setdefault((setting.name, repr(default), setting.description), setting)
            if known is setting or known.only_for:  # not one that all have
                known.only_for.extend(users)
    return [
        replace(each, only_for=[]) if each.only_for == STREAMS.names else each for each in listed.values()
    ]


def _help(section: type[Section], key: str) -> str:
    owner = next(base for base in section.__mro__ if key in inspect.get_annotations(base))
    return _field_docstrings(owner.__module__).get((owner.__name__, key), "")


@cache
def _field_docstrings(module: str) -> dict[tuple[str, str], str]:
    """The string under each field of each class. pydantic can read these, but slows every start to do so."""
    found = {}
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(node, ast.ClassDef):
            for pair in pairwise(node.body):
                match pair:
                    case ast.AnnAssign(ast.Name(field)), ast.Expr(ast.Constant(str(text))):
                        found[node.name, field] = " ".join(text.split())
    return found
