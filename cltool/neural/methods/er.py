"""Experience replay (Riemer et al., ICLR 2019)."""

from cltool.config.methods import ReplaySettings
from cltool.neural.methods.base import ANY_OBJECTIVE
from cltool.neural.methods.parts.rehearsal import Rehearsal


class Er(Rehearsal[ReplaySettings]):
    """L = CE(B ∪ R): one mean over the current and the replayed samples."""

    objectives = ANY_OBJECTIVE
