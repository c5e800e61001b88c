"""Libraries that come with an optional extra."""

from importlib import import_module
from typing import Any

from cltool.errors import InputError


def optional(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs {error.name}. In the cltool checkout, run: pip install '.[{extra}]'"
        ) from error
