"""Experience replay (Riemer et al., ICLR 2019)."""

from cltool.methods.base import ANY_OBJECTIVE
from cltool.methods.parts.rehearsal import Rehearsal
from cltool.methods.settings import MethodSettings


class Er(Rehearsal[MethodSettings]):
    """L = CE(B ∪ R): one mean over the current and the replayed samples."""

    objectives = ANY_OBJECTIVE
