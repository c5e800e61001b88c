"""Recognising the rows of a forgotten domain in an export that still has them."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import not_
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cltool.data.alignment import positions
from cltool.data.manifest import DomainInfo, Manifest, Stored
from cltool.data.own.fingerprints import Day, Fingerprint, HashedCells
from cltool.data.own.hashing import MIN_DISTINCT_ROWS, label_hashes, mixed, stretch_with_sum
from cltool.data.own.periods import PERIOD_NAMES, days_named, period_of
from cltool.data.own.splits import Cut, Indices, Labelled, all_rows
from cltool.data.sites import cut_of, is_cut_by_time, site_of
from cltool.errors import InputError

Mask = NDArray[np.bool_]
Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{16})?$")]


class Erasure(Stored):
    """It holds the least that tells a forgotten domain's rows. For most periods and sites that is a name."""

    name: str
    site: str = Field(default="", exclude_if=not_)
    is_part_of_site: bool = Field(default=False, exclude_if=not_)
    """This tells whether other domains of its site stayed in the run."""
    first_day: Day = Field(default="", exclude_if=not_)
    last_day: Day = Field(default="", exclude_if=not_)
    checksum: Hex = Field(default="", exclude_if=not_)
    """This is one sum over all its rows and labels, so only a copy of the whole domain matches it."""
    columns: list[Hex] = Field(default_factory=list, exclude_if=not_)
    """These are the hashes of the names of the columns that the checksum covers."""
    has_date: bool = Field(default=False, exclude_if=not_)
    """This tells whether it covers the rows' dates too."""

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        domain: DomainInfo,
        others: Sequence[DomainInfo],
        fingerprints: Sequence[Fingerprint],
    ) -> Self:
        """Describe a domain of `manifest`, so that it can be told from the `others` that stay."""
        site = site_of(manifest, domain)
        if not manifest.origin or (site and all(site_of(manifest, other) != site for other in others)):
            return cls(name=domain.name, site=domain.site)
        cut = cut_of(manifest)
        is_period = cut in PERIOD_NAMES or (cut == "column" and not site and period_of(domain.name))
        first, last = days_named(domain.name) if period_of(domain.name) else ("", "")
        if is_period and first and first <= (domain.first_day or first) and domain.last_day <= last:
            return cls(name=domain.name)
        fields: dict[str, object] = {"name": domain.name, "site": site or "", "is_part_of_site": bool(site)}
        if domain.first_day and (site or is_cut_by_time(manifest)):
            fields |= {"first_day": domain.first_day, "last_day": domain.last_day}
        if len(fingerprints) == 1 and (whole := fingerprints[0]).checksum and cut not in PERIOD_NAMES:
            columns = [f"{column:016x}" for column in whole.columns]
            fields |= {"checksum": f"{whole.checksum:016x}", "columns": columns, "has_date": whole.has_date}
        return cls.model_validate(fields)

    def description(self) -> str:
        """Say in words what it holds beside the name."""
        held = {
            "its site": self.site,
            "its first and last day": self.first_day,
            "one checksum of all its rows": self.checksum,
        }
        return " and ".join(words for words, value in held.items() if value)

    def copy_among(self, data: Labelled, rows: Indices, is_known: Mask) -> Indices:
        """Return the consecutive `rows` that have its checksum. Known rows may lie between them."""
        if not self.checksum:
            return rows[:0]
        cells = HashedCells(tuple(int(column or "0", 16) for column in self.columns), self.has_date)
        cases = mixed(cells.of(data.x, data.inputs, data.dates) + label_hashes(data.y, data.classes))
        for candidates in (rows, rows[~is_known[rows]]):
            found = candidates[stretch_with_sum(cases[candidates], int(self.checksum, 16))]
            if len(np.unique(cases[found])) >= MIN_DISTINCT_ROWS:
                return found
        return rows[:0]


@dataclass(frozen=True)
class ErasedDomains:
    """These are the domains whose rows an update leaves out."""

    erasures: Sequence[Erasure] = ()
    remembered: Sequence[DomainInfo] = ()
    """These are the domains that the run has now."""
    presumed: Erasure | None = None
    """The data has this erased domain's name, and is taken for its own file unless it shows otherwise."""

    def rows_in(
        self, manifest: Manifest, data: Labelled, cut: Cut, is_known: Mask, is_named_by_rows: bool
    ) -> dict[str, Indices]:
        """Return the rows of each erased domain that the data has, apart from those that are known."""
        found: dict[str, Indices] = {}
        untold = []
        for erasure in self.erasures:
            if self._is_learned_again(erasure, manifest):
                continue
            parts = self._parts_with(erasure, manifest, cut, is_named_by_rows)
            rows = self._rows_of(erasure, manifest, data, parts, is_known, is_named_by_rows or len(cut) > 1)
            if rows is None:
                untold.append((erasure, parts))
            elif len(rows := rows[~is_known[rows]]):
                found[erasure.name] = np.union1d(rows, found.get(erasure.name, rows))
        is_new = ~is_known
        for rows in found.values():
            is_new[rows] = False
        for erasure, parts in untold:
            _require_absent(erasure, parts, is_known, is_new, self._is_newest(erasure, manifest))
        return found

    def _is_learned_again(self, erasure: Erasure, manifest: Manifest) -> bool:
        """Go by its site or its name, unless a checksum can tell its rows from those of a namesake."""
        if erasure.checksum or erasure.is_part_of_site:
            return False
        site = _site(erasure, manifest)
        return any((site_of(manifest, own) or own.name) == (site or erasure.name) for own in self.remembered)

    def _is_newest(self, erasure: Erasure, manifest: Manifest) -> bool:
        """Tell whether the run has learned nothing after it, or for a site's domain nothing of that site."""
        if erasure.name not in manifest.names:
            return False
        later = manifest.names[manifest.names.index(erasure.name) :]
        rivals = (
            own for own in self.remembered if not erasure.site or site_of(manifest, own) == erasure.site
        )
        return not any(own.name in later for own in rivals)

    def _parts_with(self, erasure: Erasure, manifest: Manifest, cut: Cut, is_named_by_rows: bool) -> Cut:
        """Return the parts that may hold its rows: its own site's, or all if the rows name no sites."""
        if not (is_named_by_rows and _site(erasure, manifest)):
            return cut
        return _parts_named(erasure.site or erasure.name, cut)

    def _rows_of(
        self,
        erasure: Erasure,
        manifest: Manifest,
        data: Labelled,
        parts: Cut,
        is_known: Mask,
        are_named: bool,
    ) -> Indices | None:
        """Return its rows by their site, checksum, dates or file, or None if none of those can tell."""
        if not parts:
            return np.empty(0, np.intp)
        rows = all_rows(parts)
        site = _site(erasure, manifest)
        if site and are_named and all(site_of(manifest, domain) != site for domain in self.remembered):
            return all_rows(own) if (own := _parts_named(site, parts)) else None
        if len(copy := erasure.copy_among(data, rows, is_known)):
            return copy
        first, last = (erasure.first_day, erasure.last_day)
        if not first and is_cut_by_time(manifest):
            first, last = days_named(erasure.name)
        if first and data.dates is not None:
            return data.dated_within(rows, first, last)
        if site or not are_named:
            return None
        own = _parts_named(erasure.name, parts) or [
            (name, part) for name, part in parts if first and first <= days_named(name)[0] <= last
        ]
        return all_rows(own) if own else None


def _site(erasure: Erasure, manifest: Manifest) -> str | None:
    return site_of(manifest, DomainInfo(name=erasure.name, site=erasure.site, train=1, test=1, classes=[]))


def _parts_named(name: str, cut: Cut) -> Cut:
    (place,) = positions([name], [own for own, _ in cut])
    return [cut[place]] if place >= 0 else []


def _require_absent(erasure: Erasure, parts: Cut, is_known: Mask, is_new: Mask, is_newest: bool) -> None:
    """Refuse an export that has unknown rows where the erased ones would be.

    That is between learned rows, or anywhere if the erased domain was the newest.
    """
    for _, rows in parts:
        new_places = np.flatnonzero(is_new[rows])
        if not len(new_places) or not is_known[rows].any():
            continue
        known_between = np.count_nonzero(is_known[rows[new_places[0] : new_places[-1]]])
        if is_newest or known_between:
            raise InputError(
                f"This data mixes learned rows with others, which may be those of the forgotten "
                f"'{erasure.name}'. Nothing tells them from new rows.\nGive only the new rows."
            )
