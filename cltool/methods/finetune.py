"""Fine-tuning: the lower reference."""

from cltool.methods.base import ANY_OBJECTIVE, Method
from cltool.methods.settings import MethodSettings


class Finetune(Method[MethodSettings]):
    """L = CE(B)."""

    objectives = ANY_OBJECTIVE
