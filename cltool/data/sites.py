"""Whether a stream's domains are sites or periods, and which site each domain belongs to."""

from itertools import pairwise

from cltool.data.manifest import ColumnSchema, DomainInfo, Manifest
from cltool.data.own.periods import PERIOD_NAMES, days_named, is_period, period_of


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
    """Tell whether the domains follow each other, as periods and a table's files or chunks do.

    Sites, folders of images and the domains of a benchmark stand side by side. So do the domains of merged
    runs, unless their dates put them in order.
    """
    if manifest.origin and manifest.origin.is_unordered:
        return False
    if manifest.origin and manifest.inputs.kind == "table":
        return domain_column_name(manifest) is None
    return is_cut_by_time(manifest)


def is_cut_by_time(manifest: Manifest) -> bool:
    """Tell whether the domains are periods, as --time, their names or their dates show."""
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
    """Return what makes a domain, as `Origin.cut` says it.

    Up to 0.3.0 a stream did not store its period, which the names of its domains show.
    """
    origin = manifest.origin
    assert origin
    return origin.cut or (origin.time and period_of(manifest.names[0])) or "column"


def days_of(domain: DomainInfo) -> tuple[str, str]:
    """Return the domain's first and last day in ISO 8601, or two blanks if they are unknown."""
    return (domain.first_day, domain.last_day) if domain.first_day else days_named(domain.name)


def parts_of(manifest: Manifest, name: str) -> list[int]:
    """Return the domains that hold only rows of the site or the period of this name, under whatever name."""
    numbered = enumerate(manifest.domains)
    if domain_column_name(manifest):
        return [number for number, domain in numbered if (domain.site or domain.name) == name]
    first, last = days_named(name) if period_of(name) and is_cut_by_time(manifest) else ("", "")
    return [number for number, own in numbered if first and first <= own.first_day <= own.last_day <= last]


def names_a_period(value: str, column: str) -> bool:
    """Tell whether a value of the --domain column is a period, such as 2025-03, or 3 under `month`."""
    return is_period(value) or is_period(f"{column} {value}")


def _domain_column(manifest: Manifest) -> ColumnSchema | None:
    columns = manifest.table.columns if manifest.table else ()
    return next((column for column in columns if column.kind == "domain"), None)


def _holds_periods(column: ColumnSchema, manifest: Manifest) -> bool:
    """Use the schema's verdict. Up to 0.4.0 it stored none, and the first domain decides."""
    if column.holds_periods is not None:
        return column.holds_periods
    is_tested_on_its_end = bool(manifest.origin and manifest.origin.by_time)
    return is_tested_on_its_end and names_a_period(manifest.names[0], column.name)
