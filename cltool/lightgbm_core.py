"""Importing LightGBM without scikit-learn, which only its estimators need and which takes over a second."""

import sys
from functools import cache
from importlib import import_module
from threading import Lock
from types import ModuleType

_IMPORTING = Lock()


def lightgbm_core() -> ModuleType:
    """Return LightGBM with a working `Dataset`, `Booster` and `train`. Any thread may call this."""
    with _IMPORTING:
        return _imported()


@cache
def _imported() -> ModuleType:
    if sys.modules.keys() & {"lightgbm", "sklearn"}:
        return import_module("lightgbm")
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    try:
        return import_module("lightgbm")
    finally:
        # This copy stays private, so a program that imports either library later gets all of it.
        for name in [name for name in list(sys.modules) if name.partition(".")[0] in ("lightgbm", "sklearn")]:
            del sys.modules[name]
