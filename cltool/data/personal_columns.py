"""Telling a column that names people, by its header or by its values."""

import re
from collections.abc import Sequence

EMAILS = "holds e-mail addresses"
PERSONAL = "names people"
"""These are the notes of such columns in a schema."""

MIN_PEOPLE = 20
"""With fewer values, a column such as `customer` more likely holds kinds of people. This was not tuned."""
MIN_SHARE = 0.8
"""So many of a column's values must look like addresses or like names."""
EMAIL = re.compile(r"(.*<)?[^@\s<]+@[^@\s]+\.[^@\s.]{2,}")
FULL_NAME = re.compile(r"[^\W\d_]{2,}(,? [^\W\d_][\w.'-]*){1,2}")
ROLES = (
    "patient|customer|cust|client|user|person|member|employee|student|household|subject|participant|"
    "applicant|borrower|driver|passenger|guest|subscriber|policyholder|donor|voter"
)
PERSONAL_HEADER = re.compile(
    rf"(({ROLES})(id|no|nr|nbr|num|number|key|code|name)?|({ROLES})?((first|last|full|sur|given|family)name|"
    r"(tele)?phone(number|no)?|mobile(number)?|ssn|iban|(street|home)?address))"
)


def has_personal_header(name: str) -> bool:
    return bool(PERSONAL_HEADER.fullmatch(re.sub(r"[\W_]", "", name).lower()))


def personal_note(name: str, values: Sequence[str]) -> str:
    """Return why a column with these distinct values is taken to name people, or nothing if it is not."""
    if _mostly(EMAIL, values):
        return EMAILS
    if len(values) < MIN_PEOPLE or any(
        "." in value.removesuffix(".0") for value in filter(_is_number, values)
    ):
        return ""
    return (
        PERSONAL
        if has_personal_header(name) or (name.lower() == "name" and _mostly(FULL_NAME, values))
        else ""
    )


def _mostly(pattern: re.Pattern[str], values: Sequence[str]) -> bool:
    return bool(pattern.fullmatch(values[len(values) // 2]) or pattern.fullmatch(values[0])) and (
        sum(bool(pattern.fullmatch(value)) for value in values) >= MIN_SHARE * len(values)
    )


def _is_number(value: str) -> bool:
    return value.lstrip("-").replace(".", "", 1).isdecimal()
