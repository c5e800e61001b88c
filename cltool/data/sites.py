"""Tell whether a stream's domains are sites, such as stores, or periods of time, and find each one's site."""

import re
from itertools import pairwise

from cltool.data.manifest import ColumnSchema, DomainInfo, Manifest
from cltool.data.own.periods import PERIOD_NAMES, days_named, is_period, period_of

SITE_HEADER = re.compile(
    r"(?i)(store|shop|branch|outlet|site|plant|factory|hospital|clinic|school|station|warehouse|machine|"
    r"device|sensor|location|region|district|zip|postcode)[\W_]?(id|no|nr|num|number|code)?\.?"
)
"""Under such a header, a number such as 2001 names a site and not a year."""


def domain_column_name(manifest: Manifest) -> str | None:
    """Return the name of the --domain column if its values are sites, and None for any other stream."""
    column = _domain_column(manifest)
    return column.name if column and not _holds_periods(column, manifest) else None


def site_of(manifest: Manifest, domain: DomainInfo) -> str | None:
    """Return the domain's value in the --domain column, or None if the domains are not sites.

    Several domains can share a site. A domain whose data lacked the column is a site under its own name.
    """
    return (domain.site or domain.name) if domain_column_name(manifest) else None


def is_sequence(manifest: Manifest) -> bool:
    """Tell whether the domains form an ordered sequence, as periods and a table's files or chunks do.

    Sites, folders of images and the domains of a benchmark have no order. Nor do the domains of merged runs,
    unless their dates give them one.
    """
    if manifest.origin and manifest.origin.is_unordered:
        return False
    if manifest.origin and manifest.inputs.kind == "table":
        return domain_column_name(manifest) is None
    return is_cut_by_time(manifest)


def is_cut_by_time(manifest: Manifest) -> bool:
    """Tell whether the domains are periods of time, judging by --time, their names or their dates."""
    if not manifest.origin:
        return False
    if column := _domain_column(manifest):
        return _holds_periods(column, manifest)
    if cut_of(manifest) in PERIOD_NAMES:
        return True
    first = manifest.domains[0]
    if is_period(first.name):
        return True
    spans = [days for days in map(days_of, manifest.to_learn) if days[0]]
    follow = [early[0] < late[0] and early[1] <= late[0] for early, late in pairwise(spans)]
    return len(follow) > 0 and all(follow)


def cut_of(manifest: Manifest) -> str:
    """Return how the data was cut into domains: by column, file, chunks, or a period such as month.

    Streams of release 0.3.0 and earlier did not store the period, so it is read from the first domain's name.
    """
    origin = manifest.origin
    assert origin
    return origin.cut or (origin.time and period_of(manifest.names[0])) or "column"


def are_cut_alike(first: Manifest, second: Manifest) -> bool:
    """Tell whether two streams cut their rows by the same rule, so that a domain's name means the same."""

    def rule_of(manifest: Manifest) -> tuple[str, str | None] | None:
        if not manifest.origin:
            return None
        cut = cut_of(manifest)
        if cut in PERIOD_NAMES:
            return cut, manifest.origin.time
        if cut == "chunks":  # The first chunk's name gives the size of all.
            return cut, manifest.names[0]
        column = _domain_column(manifest)
        return ("column", column.name) if column else ("file", None)

    return rule_of(first) == rule_of(second)


def days_of(domain: DomainInfo) -> tuple[str, str]:
    """Return the domain's first and last day in ISO 8601, or two empty strings if they are unknown."""
    return (domain.first_day, domain.last_day) if domain.first_day else days_named(domain.name)


def parts_of(manifest: Manifest, name: str) -> list[int]:
    """Return the indices of the domains whose rows all belong to the site or the period called `name`."""
    numbered = enumerate(manifest.domains)
    if domain_column_name(manifest):
        return [number for number, domain in numbered if (domain.site or domain.name) == name]
    first, last = days_named(name) if period_of(name) and is_cut_by_time(manifest) else ("", "")
    return [number for number, own in numbered if first and first <= own.first_day <= own.last_day <= last]


def names_a_period(value: str, column: str) -> bool:
    """Tell whether a value of the --domain column is a period, such as 2025-03, or 3 in a column `month`."""
    if value.isdecimal() and SITE_HEADER.fullmatch(column):
        return False
    return is_period(value) or is_period(f"{column} {value}")


def _domain_column(manifest: Manifest) -> ColumnSchema | None:
    columns = manifest.table.columns if manifest.table else ()
    return next((column for column in columns if column.kind == "domain"), None)


def _holds_periods(column: ColumnSchema, manifest: Manifest) -> bool:
    """Tell whether the values of the --domain column are periods of time.

    Streams of release 0.4.0 and earlier did not store this, so the first domain's name decides for them.
    """
    if column.holds_periods is not None:
        return column.holds_periods
    is_split_by_time = bool(manifest.origin and manifest.origin.by_time)
    return is_split_by_time and names_a_period(manifest.names[0], column.name)
