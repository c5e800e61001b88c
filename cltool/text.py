"""Values as people read and type them."""

import json
import re


def printable(text: str) -> str:
    """With control codes spelt out, so that a name cannot steer a terminal or break a table."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def without_control_codes(text: str) -> str:
    """As `printable`, for a file, in which tabs, line breaks and special spaces can stay."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda code: ascii(code[0])[1:-1], text
    )


def as_cell(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula. A signed number is none."""
    return re.sub(r"^(?=\s*[=+\-@])(?![+-]\d+(\.\d+)?\Z)", "'", text)


def as_typed(value: object) -> str:
    """A setting's value as --set takes it."""
    return "none" if value is None else value if isinstance(value, str) else json.dumps(value)


def figure(value: float) -> str:
    """With two decimals, or three digits where it is smaller: an error has its target's unit."""
    return f"{value:.3g}" if 1e-9 < abs(value) < 0.1 else f"{value:z.2f}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def gate_flag(name: str, bound: str | None, limit: float) -> str:
    """Spell a gate as the user gave it, or in words if it is one of cltool's own."""
    if name.startswith(("default.", "aim.")):
        return f"{name} {str(bound).replace('-', ' ')} {limit:g}"
    if name in ("min-acc", "max-forgetting", "max"):
        return f"--{name} {limit:g}"
    return f"--{bound} {name}={limit:g}"
