"""The paper's unification: the coefficients at which UDIL's loss takes the form of an earlier method's."""

from math import e


def fixed_coefficients(name: str, t: int) -> tuple[float, float, float]:
    """(α, β, γ) of every old domain while domain `t` (from 1) is learned."""

    def blend(distilling: float) -> tuple[float, float, float]:
        distilling = max(distilling, 0)
        return distilling / (1 + distilling), 0, 1 / (1 + distilling)

    return {
        "lwf": (0, 1, 0),
        "er": (0, 0, 1),
        "derpp": (0.5, 0, 0.5),
        "icarl": (1, 0, 0),
        "clser": blend(t - 2),
        "esmer": blend((1 - 1 / e) * (t - 1) - 1),
        # As BiC's objective gives them. The paper's Table 1 has α and γ the other way round.
        "bic": ((t - 1) / (2 * t - 1), (t - 1) / (2 * t - 1), 1 / (2 * t - 1)),
    }[name]
