"""Joint training: the upper reference."""

from cltool.config.methods import MethodSettings
from cltool.neural.methods.base import ANY_OBJECTIVE, Method


class Joint(Method[MethodSettings]):
    """L = CE(B), with B drawn from the union of all domains, for as many steps as they would take in turn."""

    objectives, pools_domains, adopts = ANY_OBJECTIVE, True, False
