"""The read-only view of a run, which may be stored or only drafted in memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cltool.data.manifest import Manifest
from cltool.errors import InputError
from cltool.storage.records import History, Record, RunInfo
from cltool.storage.version import Version, remedy_for_damage


class RunContents(ABC):
    @property
    @abstractmethod
    def path(self) -> Path: ...

    @property
    @abstractmethod
    def info(self) -> RunInfo: ...

    @property
    @abstractmethod
    def history(self) -> History: ...

    @property
    @abstractmethod
    def versions(self) -> Sequence[Version]:
        """From the untrained one to the current one."""

    @property
    def head(self) -> Version:
        """The current version, for the commands that need a domain to have been learned."""
        self.info  # noqa: B018 (a folder that is no run is told as such)
        if len(self.versions) < 2:
            raise InputError(f"{self.path} has not learned a domain yet. Repeat its train command.")
        return self.versions[-1]

    @property
    def manifest(self) -> Manifest:
        return self.manifest_at(self.versions[-1]) if self.versions else self.info.manifest

    def manifest_at(self, version: Version) -> Manifest:
        manifest = version.snapshot.manifest or self.info.manifest
        if max(version.record.learned, len(version.record.matrix_row)) > len(manifest.domains):
            raise InputError(
                f"{version.path} does not fit the domains of {self.path}. Delete it and later ones."
            )
        return manifest

    @property
    def records(self) -> list[Record]:
        """Of all versions, which must follow each other."""
        require_unbroken(self.path, self.versions)
        return [version.record for version in self.versions]

    @property
    def was_rolled_back(self) -> bool:
        """Then its owner may not want the rest of its stream."""
        return any(event.event == "rolled_back" for event in self.history.events)

    @property
    def unlearned(self) -> list[str]:
        """The domains that it has yet to learn."""
        return (
            []
            if self.was_rolled_back
            else [domain.name for domain in self.manifest.to_learn[self.versions[-1].record.learned :]]
        )

    def version_with(self, number: int, at: Version | None = None) -> Version:
        """Return the version that has a domain's files, as seen from the current one or from `at`.

        A method that pools its domains has one version for all.
        """
        stored_at = (self.versions[-1] if at is None else at).snapshot.stored_at
        return self.versions[
            min(stored_at[number] if number < len(stored_at) else number + 1, len(self.versions) - 1)
        ]

    def drafted(self, versions: Sequence[Version], info: RunInfo | None = None, **history: Any) -> "Draft":
        """Return what this run would be with other contents, and these fields of its history."""
        return Draft(self.path, info or self.info, self.history.changed(current=None, **history), versions)


def require_unbroken(run: Path, versions: Sequence[Version]) -> None:
    """Refuse versions that do not follow each other."""
    for earlier, version in zip([None, *versions], versions, strict=False):
        if not follows(version.record, None if earlier is None else earlier.record):
            raise InputError(f"The checkpoint before {version.path} is missing. {remedy_for_damage(run)}")


def follows(record: Record, earlier: Record | None) -> bool:
    """Tell whether a version comes right after the `earlier` one, or without that is the untrained one."""
    if earlier is None:
        return record.version == record.learned_before == 0
    if record.joined is not None:
        return record.joined < record.learned == earlier.learned and record.joins == earlier.joins + 1
    return record.learned > record.learned_before == earlier.learned and record.joins == earlier.joins


class Draft(RunContents):
    """Contents that are not stored yet. A command can judge them, and then save or drop them."""

    def __init__(self, path: Path, info: RunInfo, history: History, versions: Sequence[Version]) -> None:
        self._path = path
        self._info = info
        self._history = history
        self._versions = tuple(versions)

    @property
    def path(self) -> Path:
        return self._path

    @property
    def info(self) -> RunInfo:
        return self._info

    @property
    def history(self) -> History:
        return self._history

    @property
    def versions(self) -> Sequence[Version]:
        return self._versions
