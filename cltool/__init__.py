"""Domain-incremental learning: UDIL, CoSCL and their baselines. Each command is a function here."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from cltool.errors import CltoolError, InputError, RunError

if TYPE_CHECKING:
    from cltool.commands.divergence import divergence
    from cltool.commands.evaluate import evaluate
    from cltool.commands.evaluate import evaluate as eval  # noqa: F401 (kept out of __all__)
    from cltool.commands.export import export
    from cltool.commands.listing import list_methods, list_presets, list_settings
    from cltool.commands.predict import predict
    from cltool.commands.prepare import prepare
    from cltool.commands.report import report
    from cltool.commands.sweep import sweep
    from cltool.commands.train import train
    from cltool.commands.update import update

__version__ = "0.2.0"
__all__ = [
    "CltoolError",
    "InputError",
    "RunError",
    "divergence",
    "evaluate",
    "export",
    "list_methods",
    "list_presets",
    "list_settings",
    "predict",
    "prepare",
    "report",
    "sweep",
    "train",
    "update",
]

# Loaded on first use: importing torch takes seconds, and `cltool --help` should not.
_HOMES = {
    "prepare": "commands.prepare:prepare",
    "train": "commands.train:train",
    "evaluate": "commands.evaluate:evaluate",
    "eval": "commands.evaluate:evaluate",
    "divergence": "commands.divergence:divergence",
    "update": "commands.update:update",
    "predict": "commands.predict:predict",
    "export": "commands.export:export",
    "sweep": "commands.sweep:sweep",
    "report": "commands.report:report",
    "list_methods": "commands.listing:list_methods",
    "list_presets": "commands.listing:list_presets",
    "list_settings": "commands.listing:list_settings",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'cltool' has no attribute {name!r}")
        return resolve_name(f"cltool.{_HOMES[name]}")
