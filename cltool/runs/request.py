"""What a command asks for, and whether it continues a stored run.

A release may change a preset or a default. So a run's stored settings win, unless they differ from the
command's in something that the user gave, either then or now.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from cltool.config.presets import Preset, decided_by, given_keys, resolve
from cltool.config.registry import MethodEntry, find_method
from cltool.config.settings import RunSettings
from cltool.data.cache import prepared_stream
from cltool.data.manifest import Manifest
from cltool.data.own.frame import Sources
from cltool.data.reader import IN_MEMORY, Stream, open_stream
from cltool.errors import InputError
from cltool.storage.records import Given, RunInfo
from cltool.storage.run import START_AGAIN, Run
from cltool.storage.sealed_json import checksum
from cltool.text import as_typed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    method: str
    preset: str
    given: Given
    values: dict[str, Any]
    """The resolved settings, as run.json holds them."""
    earlier_stream: Path | None = None
    """Of the run that it continues."""
    continued: RunInfo | None = None
    """That run, once `for_run` has found that this request fits it."""

    @classmethod
    def of(
        cls, preset: Preset, method: MethodEntry, overrides: Mapping[str, Any] | None, with_stream: bool
    ) -> Self:
        given = Given(extends=preset.shipped_name, keys=given_keys(preset, method, overrides))
        return cls(
            method.name, preset.name, given, resolve(preset, method, overrides, with_stream).as_dotted()
        )

    @cached_property
    def settings(self) -> RunSettings:
        return RunSettings.read(self.values, find_method(self.method), "stream.kind" in self.values)

    def with_data_seed(self, seed: int) -> Self:
        if seed == self.values["stream.seed"]:
            return self
        return replace(self, values=self.values | {"stream.seed": seed}, earlier_stream=None)

    def info(self, seed: int, stream: Stream, varies_data: bool = False) -> RunInfo:
        return RunInfo(
            data_family=_family_of(stream) if varies_data else None,
            method=self.method,
            preset=self.preset,
            seed=seed,
            settings=self.values,
            given=self.given,
            stream_path=IN_MEMORY if stream.path == IN_MEMORY else stream.path.resolve(),
            stream_digest=stream.digest,
            manifest=stream.manifest,
            plugins=sorted(
                {
                    entry.code_sha256
                    for entry in (find_method(self.method), self.settings.model.entry)
                    if entry.is_plugin
                }
            ),
            generated_data=stream.is_stand_in,
            environment={},
        )

    @contextmanager
    def open_stream(
        self, stream: str | Path | None, source: Sources, for_run: Run | None = None
    ) -> Iterator[Stream]:
        """The user's --stream, or else the one that the settings define.

        One that is made of a user's data `for_run` alone is deleted again, also after a killed command.
        A release may read a table otherwise. A run that is continued then gets it as its manifest describes.
        """
        stored = self.continued
        with self._opened(stream, source, for_run) as data:
            is_rereadable = stored and stored.stream_digest and stored.manifest.table and self.settings.stream
            if not (stored and is_rereadable) or data.digest == stored.stream_digest:
                yield data
                return
        with self._opened(stream, source, for_run, like=stored.manifest) as data:
            yield data

    @contextmanager
    def _opened(
        self, stream: str | Path | None, source: Sources, for_run: Run | None, like: Manifest | None = None
    ) -> Iterator[Stream]:
        wanted = self.settings.stream
        with (
            prepared_stream(wanted, source, earlier=self.earlier_stream, like=like)
            if wanted
            else open_stream(Path(stream or "")) as data
        ):
            marker = data.path.with_suffix(".temporary")
            if is_temporary := bool(for_run and wanted and (data.is_temporary or marker.exists())):
                marker.touch()
            try:
                yield replace(data, is_temporary=is_temporary)
            finally:
                for file in (data.path, marker) if is_temporary else ():
                    file.unlink(missing_ok=True)

    def continues(self, stored: RunInfo) -> bool:
        """Whether all that the user chose, for this command or for the `stored` run, is the same in both.

        The seed and the data are compared elsewhere.
        """
        if stored.method != self.method:
            return False
        changed = self.differences(stored)
        if stored.given:
            is_same_preset = stored.given.extends == self.given.extends
            chosen = decided_by([*self.given.keys, *stored.given.keys])
        else:  # 0.2.0 and earlier did not note what was given
            is_same_preset = stored.preset == self.preset
            chosen = decided_by(self.given.keys)
        return not changed or (is_same_preset and not changed & chosen)

    def differences(self, stored: RunInfo) -> set[str]:
        """Return the keys of the settings in which the `stored` run differs from this request."""
        return set(stored.read_settings(self.settings.stream is not None).differences(self.settings))

    def continuing(self, stored: RunInfo) -> Self:
        """With the settings of the `stored` run. Its stream's only where this command prepares one too."""
        if self.settings.stream and "stream.kind" in stored.settings:
            return replace(self, values=stored.settings, earlier_stream=stored.stream_path)
        values = {key: value for key, value in self.values.items() if key.startswith("stream.")}
        values |= {key: value for key, value in stored.settings.items() if not key.startswith("stream.")}
        return replace(self, values=values)

    def for_run(self, run: Run, seed: int) -> Self:
        """The request under which `run` goes on. It is refused if that holds another."""
        kept = self.continuing(run.info) if self.continues(run.info) else self
        require_settings(run, self.method, seed, kept.settings)
        self.tell_kept(kept, run.path)
        return replace(kept, continued=run.info)

    def tell_kept(self, kept: Self, place: Path) -> None:
        if changed := kept.settings.differences(self.settings):
            lines = [
                f"  {key} = {as_typed(old)} (now {as_typed(new)})" for key, (old, new) in changed.items()
            ]
            heading = f"{place} was started under other values, and keeps its own:"
            log.warning("%s", "\n".join([heading, *lines, "For the new values, choose another --out."]))


def require_settings(run: Run, method: str, seed: int, settings: RunSettings) -> None:
    """Refuse to continue under settings other than the run's own."""
    pairs = {"method": (run.info.method, method), "seed": (run.info.seed, seed)}
    changed = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
    if changed := changed | run.info.read_settings(settings.stream is not None).differences(settings):
        lines = [f"  {key} is {old} there and {new} here" for key, (old, new) in changed.items()]
        raise InputError("\n".join([f"{run.path} holds a run with other settings:", *lines, START_AGAIN]))


def _family_of(stream: Stream) -> str:
    recipe = {key: value for key, value in stream.recipe.items() if key != "cltool"}
    return checksum(recipe | {"settings": recipe["settings"] | {"seed": None}})
