"""Joint training: the upper reference."""

from cltool.methods.base import ANY_OBJECTIVE, Method
from cltool.methods.settings import MethodSettings


class Joint(Method[MethodSettings]):
    """L = CE(B), with B drawn from the union of all domains, for as many steps as they would take in turn."""

    objectives, pools_domains, adopts = ANY_OBJECTIVE, True, False
