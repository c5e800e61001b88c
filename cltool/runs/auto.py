"""The one place where the method `auto` becomes a real one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cltool.config.presets import Preset
from cltool.config.registry import MethodEntry, find_method
from cltool.config.settings import RunSettings
from cltool.data.manifest import Manifest
from cltool.learners.registry import AUTO, refusal
from cltool.runs.request import Request

FOR_NETWORKS = "udil-plus"


@dataclass(frozen=True)
class MethodChoice:
    """A method as the user named it, with the settings. What `auto` stands for depends on the data."""

    name: str
    preset: Preset
    overrides: Mapping[str, Any]
    """By their dotted keys."""
    with_stream: bool
    """Whether the settings define the stream, as against a file that the user gave."""

    @property
    def is_auto(self) -> bool:
        return self.name.strip().lower() == AUTO

    def provisional_request(self) -> Request:
        """Return a request that is good enough to prepare the stream. Only under `auto` is it not final."""
        if not self.is_auto:
            return Request.of(self.preset, find_method(self.name), self.overrides, self.with_stream)
        general = {key: value for key, value in self.overrides.items() if not key.startswith("method.")}
        return Request.of(self.preset, find_method("blend"), general, self.with_stream)

    def method_for(self, manifest: Manifest) -> MethodEntry:
        if not self.is_auto:
            return find_method(self.name)
        return _best_method(self.provisional_request().settings, manifest)

    def request_for(self, manifest: Manifest) -> Request:
        return Request.of(self.preset, self.method_for(manifest), self.overrides, self.with_stream)

    def request_to_adopt(self) -> Request:
        """Return the request for a model that is trained already. Its method does not depend on the data."""
        method = find_method(FOR_NETWORKS if self.is_auto else self.name)
        return Request.of(self.preset, method, self.overrides, self.with_stream)


def _best_method(settings: RunSettings, manifest: Manifest) -> MethodEntry:
    if settings.train.keep_rows:
        return find_method("blend")
    is_benchmark = settings.stream is not None and not manifest.origin
    trains_an_encoder = not (settings.model.on_features or settings.model.is_mlp)
    if is_benchmark or settings.model.is_adopted or trains_an_encoder:
        return find_method(FOR_NETWORKS)
    wanted = find_method("mixture" if manifest.inputs.kind == "image" else "blend")
    return find_method("ranpac") if refusal(wanted, settings, manifest) else wanted
