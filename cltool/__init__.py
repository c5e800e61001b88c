"""Domain-incremental learning: UDIL, CoSCL and their baselines. Each command is a function here."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from cltool.errors import CltoolError, InputError, RunError
from cltool.extras import optional
from cltool.release import __version__ as __version__

if TYPE_CHECKING:
    from cltool.commands.adopt import adopt
    from cltool.commands.divergence import divergence
    from cltool.commands.evaluate import evaluate
    from cltool.commands.export import export
    from cltool.commands.forget import forget
    from cltool.commands.inspect import inspect
    from cltool.commands.listing import list_methods, list_presets, list_settings
    from cltool.commands.predict import predict
    from cltool.commands.prepare import prepare, write_stream
    from cltool.commands.report import report
    from cltool.commands.sweep import sweep
    from cltool.commands.train import train
    from cltool.commands.update import update
    from cltool.commands.versions import history, merge, rollback
    from cltool.estimators import ContinualClassifier, ContinualRegressor  # noqa: F401 (they need an extra)
    from cltool.onnx_export.feed import onnx_inputs

__all__ = [
    "CltoolError",
    "InputError",
    "RunError",
    "adopt",
    "divergence",
    "evaluate",
    "export",
    "forget",
    "history",
    "inspect",
    "list_methods",
    "list_presets",
    "list_settings",
    "merge",
    "onnx_inputs",
    "predict",
    "prepare",
    "report",
    "rollback",
    "sweep",
    "train",
    "update",
    "write_stream",
]

# Loaded on first use: importing torch takes seconds, and `cltool --help` should not.
_MODULES = {"write_stream": "prepare"} | {name: "listing" for name in __all__ if name.startswith("list_")}
_MODULES |= dict.fromkeys(["history", "merge", "rollback"], "versions")
_READERS = ("divergence", "evaluate", "export", "history", "inspect", "predict", "report")
"""These only read runs, and see one whole state of each even while another process changes it."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("ContinualClassifier", "ContinualRegressor"):
            optional("sklearn", "sklearn", name)
            return resolve_name(f"cltool.estimators:{name}")
        if name == "onnx_inputs":
            return resolve_name("cltool.onnx_export.feed:onnx_inputs")
        if name not in __all__:
            raise AttributeError(f"module 'cltool' has no attribute {name!r}")
        command = resolve_name(f"cltool.commands.{_MODULES.get(name, name)}:{name}")
        if name in _READERS:
            command = globals()[name] = resolve_name("cltool.storage.reading:consistent_reader")(command)
            command.__module__ = __name__  # where pickle looks for it
        return command
