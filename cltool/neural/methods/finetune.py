"""Fine-tuning: the lower reference."""

from cltool.config.methods import MethodSettings
from cltool.neural.methods.base import ANY_OBJECTIVE, Method


class Finetune(Method[MethodSettings]):
    """L = CE(B)."""

    objectives = ANY_OBJECTIVE
