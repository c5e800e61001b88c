"""Fine-tuning: the lower reference."""

from cltool.methods.base import Method
from cltool.methods.settings import MethodSettings


class Finetune(Method[MethodSettings]):
    """L = CE(B)."""
