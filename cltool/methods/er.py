"""Experience replay (Riemer et al., ICLR 2019)."""

from cltool.methods.base import CLASSES_AND_NUMBERS
from cltool.methods.parts.rehearsal import Rehearsal
from cltool.methods.settings import MethodSettings


class Er(Rehearsal[MethodSettings]):
    """L = CE(B ∪ R): one mean over the current and the replayed samples."""

    objectives = CLASSES_AND_NUMBERS
