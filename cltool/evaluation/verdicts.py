"""A gate's outcome in words, with the figure that decided it."""

from collections.abc import Mapping
from typing import Any

from cltool.text import figure, gate_flag

ROUNDING = 1e-9
"""A mean that equals its limit on paper passes, whatever its last bit."""


def keeps_to(value: float, bound: str, limit: float) -> bool:
    return (value - limit if bound == "at-least" else limit - value) >= -ROUNDING


def verdict(gate: Mapping[str, Any]) -> str:
    """Describe a gate that is given as its JSON."""
    flag = gate_flag(gate["name"], gate.get("bound"), gate["limit"])
    reason = f": {gate['reason']}" if gate.get("reason") else ""
    return f"{flag}: {_outcome(gate)}{reason}"


def _outcome(gate: Mapping[str, Any]) -> str:
    """Where the value alone would give the other outcome, say so."""
    word = "passed" if gate["passed"] else "missed"
    value = gate["value"]
    limit = gate["limit"]
    notes = []
    has_interval = gate.get("lower") is not None and gate["lower"] < gate["upper"]
    if has_interval:
        notes.append(f"95% interval {_beside(gate['lower'], limit)} to {_beside(gate['upper'], limit)}")
    if gate.get("left_out"):
        notes.append(f"without the forgotten {', '.join(gate['left_out'])}")
    shown = "undefined" if value is None else _beside(value, limit)
    bound = gate.get("bound")  # the first releases stored none
    if value is None or bound is None or keeps_to(value, bound, limit) == gate["passed"]:
        return f"{word} ({', '.join([shown, *notes])})"
    if gate["passed"] and has_interval:
        best = gate["upper" if bound == "at-least" else "lower"]
        if keeps_to(best, bound, limit):
            details = ", ".join([f"measured {shown}", *notes])
            return f"passed on its interval, which reaches {_beside(best, limit)} ({details})"
    return f"{word} although it measured {shown}" + (f" ({', '.join(notes)})" if notes else "")


def _beside(value: float, limit: float) -> str:
    """Spell a figure with enough digits to show on which side of the limit it lies."""
    if abs(value - limit) <= ROUNDING:
        return figure(value)
    spellings = [figure(value), *(f"{value:.{decimals}f}" for decimals in range(3, 11))]
    return next((text for text in spellings if (float(text) - limit) * (value - limit) > 0), repr(value))
