"""Detect columns that identify people, from their headers or their values."""

import re
from collections.abc import Sequence

EMAILS = "holds e-mail addresses"
PERSONAL = "names people"
"""A schema stores these two phrases as the note of a column that identifies people."""

MIN_PEOPLE = 20
"""A column such as `customer` identifies people only if it has at least this many distinct values. With fewer
it more likely holds kinds of customer. The number was not tuned."""
MIN_SHARE = 0.8
"""This share of a column's values must look like e-mail addresses or full names. It was not tuned."""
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
ATTRIBUTE_HEADER = re.compile(
    rf"({ROLES})?(age|sex|gender|born|dob|birth(day|date|year)?|(date|year)ofbirth|marital(status)?|"
    r"ethnicity|race|blood(type|group)|occupation|(annual|monthly)?(salary|wage|income))"
)


def has_personal_header(name: str) -> bool:
    """Tell whether a header, such as `customer_id` or `surname`, suggests a column of people."""
    return bool(PERSONAL_HEADER.fullmatch(_letters_of(name)))


def is_attribute_of_people(name: str) -> bool:
    """Tell whether a header, such as `sex` or `date_of_birth`, names something that people have."""
    return bool(ATTRIBUTE_HEADER.fullmatch(_letters_of(name)))


def _letters_of(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def personal_note(name: str, values: Sequence[str]) -> str:
    """Return EMAILS or PERSONAL if a column with this name and these distinct values identifies people.

    Return an empty string for any other column.
    """
    if _mostly(EMAIL, values):
        return EMAILS
    has_fractions = any("." in value.removesuffix(".0") for value in filter(_is_number, values))
    if len(values) < MIN_PEOPLE or has_fractions:
        return ""
    has_full_names = name.lower() == "name" and _mostly(FULL_NAME, values)
    return PERSONAL if has_personal_header(name) or has_full_names else ""


def _mostly(pattern: re.Pattern[str], values: Sequence[str]) -> bool:
    """Tell whether most of the values match the pattern.

    Two are tried first, which rules most columns out.
    """
    return bool(pattern.fullmatch(values[len(values) // 2]) or pattern.fullmatch(values[0])) and (
        sum(bool(pattern.fullmatch(value)) for value in values) >= MIN_SHARE * len(values)
    )


def _is_number(value: str) -> bool:
    return value.lstrip("-").replace(".", "", 1).isdecimal()
