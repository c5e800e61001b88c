"""Domain-incremental learning: UDIL, CoSCL and their baselines. Each command is a function here."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from cltool.errors import CltoolError, InputError, RunError

if TYPE_CHECKING:
    from cltool.analysis.divergence import divergence
    from cltool.analysis.evaluate import evaluate
    from cltool.analysis.evaluate import evaluate as eval  # noqa: F401 (kept out of __all__)
    from cltool.analysis.report.build import report
    from cltool.deploy.export import export
    from cltool.deploy.predict import predict
    from cltool.streams.prepare import prepare
    from cltool.sweeps.run import sweep
    from cltool.training.listing import list_methods, list_presets, list_settings
    from cltool.training.train import train
    from cltool.training.update import update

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
    "prepare": "streams.prepare:prepare",
    "train": "training.train:train",
    "evaluate": "analysis.evaluate:evaluate",
    "eval": "analysis.evaluate:evaluate",
    "divergence": "analysis.divergence:divergence",
    "update": "training.update:update",
    "predict": "deploy.predict:predict",
    "export": "deploy.export:export",
    "sweep": "sweeps.run:sweep",
    "report": "analysis.report.build:report",
    "list_methods": "training.listing:list_methods",
    "list_presets": "training.listing:list_presets",
    "list_settings": "training.listing:list_settings",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'cltool' has no attribute {name!r}")
        return resolve_name(f"cltool.{_HOMES[name]}")
