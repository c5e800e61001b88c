"""All that a file of your own needs to add a method or an encoder. docs/plugins.md has examples."""

from cltool.methods.base import Method, Pass, Setup
from cltool.methods.parts.optimizers import Optimizer
from cltool.methods.parts.rehearsal import Rehearsal
from cltool.methods.parts.samples import Domain, Samples
from cltool.methods.parts.teacher import Teacher, distillation
from cltool.methods.registry import register_method
from cltool.methods.settings import MethodSettings
from cltool.models.settings import ModelSettings, register_encoder

__all__ = [
    "Domain",
    "Method",
    "MethodSettings",
    "ModelSettings",
    "Optimizer",
    "Pass",
    "Rehearsal",
    "Samples",
    "Setup",
    "Teacher",
    "distillation",
    "register_encoder",
    "register_method",
]
