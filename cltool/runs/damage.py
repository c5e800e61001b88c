"""Finding what is missing or damaged in a run, and how much of the run can stay."""

from contextlib import suppress
from dataclasses import dataclass
from shlex import quote
from typing import Self

from cltool.errors import InputError
from cltool.runs.stored_summary import remedy_for_domain
from cltool.storage.contents import follows
from cltool.storage.layout import OF_A_DOMAIN, domain_part, folder_of
from cltool.storage.run import Run
from cltool.storage.version import Version


@dataclass(frozen=True)
class Damage:
    """It sorts a run's versions by what a repair must do with them."""

    run: Run
    usable: list[Version]
    """These follow each other from the untrained one, and the last can be the current version."""
    parts: dict[Version, set[str]]
    """These are the damaged parts of the usable versions."""

    @classmethod
    def of(cls, run: Run) -> Self:
        """Read every file of a run."""
        usable = _unbroken_start(run.stored_versions())
        parts = {version: version.damaged_parts() for version in usable}
        while usable and not _can_be_current(usable[-1], parts[usable[-1]]):
            usable.pop()
        if len(usable) < 2:
            if not run.history.current and len(usable) == len(run.stored_versions()):
                run.head  # noqa: B018 (it tells that nothing has been learned yet)
            raise InputError(
                f"{run.path} has no sound checkpoint after a domain to go back to.\n"
                "Restore it from a copy, or train it again with --force, which sets its files aside."
            )
        head = usable[-1]
        if head.record.is_refittable and head.number == _current_number(run):
            parts[head] |= {part for part in head.record.expiring if part not in head}
        return cls(run, usable, {version: parts[version] for version in usable if parts[version]})

    def __bool__(self) -> bool:
        return bool(self.parts or self.lost)

    @property
    def lost(self) -> range:
        """These are the numbers of the versions after the usable ones."""
        return range(self.usable[-1].number + 1, _current_number(self.run) + 1)

    @property
    def with_expendable_parts(self) -> list[Version]:
        """These versions have damage in files that would expire anyway, or that can be fitted again."""
        return [version for version, parts in self.parts.items() if parts & set(version.record.expiring)]

    def require_cheap_repair(self) -> None:
        """Refuse if a repair would cost a sound version, and name the command that loses least."""
        names = self.run.up_to(self.usable[-1]).manifest.names
        for version, parts in self.parts.items():
            if not (needed := parts.difference(version.record.expiring)):
                continue
            own_parts = {domain_part(kind, version.record.domain) for kind in OF_A_DOMAIN}
            if needed <= own_parts:
                remedy = remedy_for_domain(self.run.path, names[version.record.domain])
                raise InputError(f"{version.path} is damaged. {remedy}")
            raise self._costly_repair(version.number, names)
        later = (version for version in self.run.stored_versions() if version.number in self.lost)
        if any(map(_is_sound, later)):
            raise self._costly_repair(self.lost.start, names)

    def _costly_repair(self, damaged: int, names: list[str]) -> InputError:
        path = self.run.path
        remedy = "train it again with --force"
        # --to names a domain, and keeps the batches that joined others before the next domain came.
        stays = max(
            (version.record.learned for version in self.usable if version.number < damaged), default=0
        )
        stays -= any(own.number == damaged and own.record.joined is not None for own in self.usable)
        if stays > 0:
            remedy = f"go back with `cltool rollback {path} --to {quote(names[stays - 1])}`"
        return InputError(
            f"{path / folder_of(damaged)} is missing or damaged, and later checkpoints are sound.\n"
            f"Restore it from a copy, or {remedy}, which sets those aside too."
        )


def _current_number(run: Run) -> int:
    return run.history.current or run.stored_versions()[-1].number


def _unbroken_start(versions: list[Version]) -> list[Version]:
    """Return the versions before the first that is missing or has no sound record."""
    start: list[Version] = []
    with suppress(InputError):
        for version in versions:
            if not follows(version.record, start[-1].record if start else None):
                break
            start.append(version)
    return start


def _can_be_current(version: Version, damaged_parts: set[str]) -> bool:
    refittable = version.record.expiring if version.record.is_refittable else ()
    return damaged_parts.issubset(refittable)


def _is_sound(version: Version) -> bool:
    try:
        return not version.damaged_parts()
    except InputError:
        return False
