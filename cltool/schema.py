"""The base of all settings, and the dotted keys (`train.lr`) by which users name them."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo, field_validator

from cltool.errors import InputError, unknown

VERBATIM = "verbatim"
"""Marks a setting that holds the user's own text, such as a column's name. Other words ignore case."""
Text = Annotated[str | None, VERBATIM]
Texts = Annotated[
    tuple[str, ...], VERBATIM, BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        if re.search(r"\d,\d", value) and re.search(r"\d[\s;]+-?\d", value):
            raise ValueError("its commas may be decimal marks, so write those as points")
        return re.findall(r"[^\s,;\[\]()]+", value)
    return [value] if isinstance(value, int | float) else value or ()


Numbers = Annotated[tuple[float, ...], BeforeValidator(_listed)]
"""A list, or one number, or text with commas or spaces between several."""


class Section(BaseModel):
    """A group of settings. The string under each field is its help text."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        if isinstance(value, bool) and field.annotation is not bool:
            raise ValueError("this is not an on/off setting")
        if isinstance(value, str) and VERBATIM not in field.metadata:
            word = value.strip().lower()
            return None if word in ("none", "null") else word  # TOML has no null of its own
        return value

    @classmethod
    def read(cls, section: str, values: Mapping[str, Any]) -> Self:
        """Validate `values`, naming a faulty one as `section.key`."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown("setting", f"{section}.{key}", (f"{section}.{k}" for k in cls.model_fields))
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            place = f"{section}.{fault['loc'][0]} = {fault['input']!r}" if fault["loc"] else section
            reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            raise InputError(f"Bad setting {place}: {reason}.") from None


def dotted(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten nested tables to dotted keys in their one spelling: lower case, with underscores."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        key = name.strip().lower().replace("-", "_")
        leaves = (
            {f"{key}.{inner}": leaf for inner, leaf in dotted(value).items()}
            if isinstance(value, Mapping)
            else {key: value}
        )
        if twice := flat.keys() & leaves.keys():
            raise InputError(f"The setting {min(twice)} is given twice, in different spellings. Keep one.")
        flat |= leaves
    return flat


def under(prefix: str, flat: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of one section, without its name."""
    return {key.partition(".")[2]: value for key, value in flat.items() if key.startswith(f"{prefix}.")}


def require_sections(flat: Iterable[str], sections: Mapping[str, type[Section]]) -> None:
    """Refuse a key that belongs to none of `sections`."""
    keys = [f"{name}.{field}" for name, section in sections.items() for field in section.model_fields]
    for key in flat:
        section, _, field = key.partition(".")
        if section not in sections or not field:
            same_name = [known for known in keys if known.endswith(f".{field or section}")]
            if same_name:
                raise InputError(f"Unknown setting '{key}'. Did you mean '{same_name[0]}'?")
            raise unknown("setting", key, keys)
