"""Fine-tuning: the lower reference."""

from cltool.methods.base import CLASSES_AND_NUMBERS, Method
from cltool.methods.settings import MethodSettings


class Finetune(Method[MethodSettings]):
    """L = CE(B)."""

    objectives = CLASSES_AND_NUMBERS
