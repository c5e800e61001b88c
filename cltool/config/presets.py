"""Presets and users' TOML files, and the order in which their values override each other."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cltool.config.methods import UdilPlusSettings
from cltool.config.networks import ENCODERS
from cltool.config.registry import MethodEntry, find_method, parent_of
from cltool.config.settings import SECTIONS, RunSettings
from cltool.errors import InputError, unknown
from cltool.schema import dotted, require_sections, under

_PACKAGE = Path(__file__).parents[1]
# A wheel has the presets inside the package, and a checkout beside it.
FOLDER = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "presets"
MEMORY_WITHOUT_SKETCHES = 200
BUDGETS = {"train.epochs", "train.steps"}
GOES_WITH = {
    "stream.angles": "stream.kind",
    "model.image_size": "model.encoder",
}
"""A shipped preset's value of each key holds only as long as its value of the other does."""


@dataclass(frozen=True)
class Preset:
    name: str
    description: str
    values: dict[str, Any]
    base: "Preset | None"
    is_shipped: bool
    adopted: dict[str, Any] = field(default_factory=dict)
    """The values that come on top for an adopted model."""

    def for_adopted(self) -> "Preset":
        plain = replace(self, base=self.base and self.base.for_adopted())
        return replace(self, values=self.adopted, base=plain)

    @property
    def lineage(self) -> "list[Preset]":
        """The presets that this one extends, from the furthest, and then itself."""
        return [*(self.base.lineage if self.base else []), self]

    @property
    def shipped_name(self) -> str | None:
        """Of the shipped preset that this one is, or else extends."""
        return next((each.name for each in reversed(self.lineage) if each.is_shipped), None)

    @property
    def fast_form(self) -> str | None:
        """The shipped preset that does this one's job quickly on a CPU, if this is not it."""
        fast = f"{self.shipped_name}-fast"
        return fast if fast in preset_names() else None


def preset_names() -> list[str]:
    return sorted(file.stem for file in FOLDER.glob("*.toml"))


def load_preset(name: str | Path, extended_by: tuple[Path, ...] = ()) -> Preset:
    """A shipped preset, or a TOML file. A path in `extend` counts from the file that holds it."""
    path = (extended_by[-1].parent if extended_by else Path()) / name
    if (shipped := str(name).strip().lower()) in preset_names():
        path = FOLDER / f"{shipped}.toml"
    elif not path.is_file():
        if path.suffix.lower() == ".toml":
            raise InputError(f"There is no settings file at {path}.")
        raise unknown("preset", str(name), preset_names())
    if path.resolve() in extended_by:
        raise InputError(f"{path} extends itself. Remove one `extend` from the circle.")
    try:
        values = dotted(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    description, base = str(values.pop("description", "")), values.pop("extend", None)
    parent = None if base is None else load_preset(str(base), (*extended_by, path.resolve()))
    plain = {key: value for key, value in values.items() if not key.startswith("adopted.")}
    return Preset(path.stem, description, plain, parent, shipped in preset_names(), under("adopted", values))


def resolve(
    preset: Preset, method: MethodEntry, overrides: Mapping[str, Any] | None = None, with_stream: bool = True
) -> RunSettings:
    """Lay each file over the one that it extends, and `overrides` over all."""
    shipped, own = _split_layers(preset, method, overrides)
    merged: dict[str, Any] = {}
    for layer in [*shipped, *own]:
        if BUDGETS & layer.keys():
            merged = {key: value for key, value in merged.items() if key not in BUDGETS}
        for key, owner in GOES_WITH.items():
            if layer.get(owner) not in (None, merged.get(owner)) and not any(key in values for values in own):
                merged.pop(key, None)
        if "stream.seed" in layer and not any("stream.angles" in values for values in own):
            merged.pop("stream.angles", None)  # a shipped preset's are one draw
        merged |= layer
    settings = RunSettings.read(merged, method, with_stream)
    is_memory_preset = not any("memory.size" in values for values in own)
    if isinstance(settings.method, UdilPlusSettings) and is_memory_preset and not settings.memory.size:
        # A preset leaves the memory out for the sake of sketches, and the user's settings may rule those out.
        model, method_settings = settings.model, settings.method
        adapts_to_images = model.adapter and merged.get("stream.kind") == "images"
        is_fine_tuned = model.is_trained and not (model.on_features or model.is_adopted or adapts_to_images)
        if not method_settings.sketch_mb or method_settings.coefficients != "off" or is_fine_tuned:
            return RunSettings.read(merged | {"memory.size": MEMORY_WITHOUT_SKETCHES}, method, with_stream)
    return settings


def given_keys(preset: Preset, method: MethodEntry, overrides: Mapping[str, Any] | None = None) -> list[str]:
    """The settings that the user's own files and flags give a value."""
    _, own = _split_layers(preset, method, overrides)
    return sorted({key for layer in own for key in layer})


def decided_by(keys: Iterable[str]) -> set[str]:
    """Return the given `keys` together with the settings that giving them resets."""
    decided = set(keys)
    return decided | {"stream.angles"} if "stream.seed" in decided else decided


def _split_layers(
    preset: Preset, method: MethodEntry, overrides: Mapping[str, Any] | None
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The layers of values that come with cltool, and the user's own, each from the lowest."""
    shipped = [each.values for each in preset.lineage if each.is_shipped]
    own = [*(each.values for each in preset.lineage if not each.is_shipped), dotted(overrides or {})]
    return (
        [layer for values in shipped for layer in _layers(values, method)],
        [layer for values in own for layer in _layers(values, method)],
    )


def _layers(values: Mapping[str, Any], method: MethodEntry) -> list[dict[str, Any]]:
    """The values for every method, those for the method that this one derives from, and its own."""
    layers: dict[MethodEntry | None, dict[str, Any]] = {parent_of(method.code): {}, method: {}}
    for key, value in under("methods", values).items():
        name, _, setting = key.partition(".")
        owner = find_method(name)
        setting = setting if "." in setting else f"method.{setting}"
        if owner in layers:
            layers[owner][setting] = value
        else:
            _require_known(setting, value, owner)
    return [{key: value for key, value in values.items() if not key.startswith("methods.")}, *layers.values()]


def _require_known(setting: str, value: Any, method: MethodEntry) -> None:
    """Refuse a misspelt setting now, and not only when its method is run."""
    sections = SECTIONS | {"method": method.settings}
    require_sections([setting], sections)
    section, _, name = setting.partition(".")
    forms = [entry.settings for entry in ENCODERS] if section == "model" else [sections[section]]
    if section != "stream" and not any(name in form.model_fields for form in forms):
        sections[section].read(section, {name: value})
