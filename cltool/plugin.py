"""All that a file of your own needs to add a method, an encoder, a stream or a model. See docs/plugins.md."""

from cltool.methods.base import Method, Pass, Setup
from cltool.methods.parts.optimizers import Optimizer
from cltool.methods.parts.rehearsal import Rehearsal
from cltool.methods.parts.samples import Domain, Samples
from cltool.methods.parts.teacher import Teacher
from cltool.methods.registry import register_method
from cltool.methods.settings import MethodSettings, UdilPlusSettings, UdilSettings
from cltool.methods.udil.method import Udil
from cltool.methods.udil.plus import UdilPlus
from cltool.models.objectives import Classification
from cltool.models.own_models import register_model
from cltool.models.settings import ModelSettings, register_encoder
from cltool.streams.arrays import from_arrays
from cltool.streams.settings import StreamSettings, register_stream
from cltool.streams.source import Source

distillation = Classification().distillation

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
    "Source",
    "StreamSettings",
    "Teacher",
    "Udil",
    "UdilPlus",
    "UdilPlusSettings",
    "UdilSettings",
    "distillation",
    "from_arrays",
    "register_encoder",
    "register_method",
    "register_model",
    "register_stream",
]
