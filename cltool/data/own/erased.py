"""Recognise the rows of a domain that `forget` has erased, when later data still contains them."""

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
    """Hold the minimum that a run needs to recognise the rows of a forgotten domain in later data.

    For most periods and sites, the name is enough.
    """

    name: str
    site: str = Field(default="", exclude_if=not_)
    is_part_of_site: bool = Field(default=False, exclude_if=not_)
    """This is true if other domains of the same site stayed in the run."""
    first_day: Day = Field(default="", exclude_if=not_)
    last_day: Day = Field(default="", exclude_if=not_)
    checksum: Hex = Field(default="", exclude_if=not_)
    """This is the sum of the hashes of all rows and labels, so only a copy of the whole domain matches it."""
    columns: list[Hex] = Field(default_factory=list, exclude_if=not_)
    """These are the hashes of the names of the columns that the checksum covers."""
    has_date: bool = Field(default=False, exclude_if=not_)
    """This is true if the checksum also covers the rows' dates."""

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        domain: DomainInfo,
        others: Sequence[DomainInfo],
        fingerprints: Sequence[Fingerprint],
    ) -> Self:
        """Return the record by which a forgotten `domain` is told from the `others` that stay."""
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

    def beside_namesake(self, manifest: Manifest, run_name: str) -> Self:
        """Return the record for a merged run, in which another run has a domain of this name or site."""
        site = _site(self, manifest)
        first, last = (self.first_day, self.last_day) if self.first_day or site else days_named(self.name)
        own = {"site": site or "", "is_part_of_site": bool(site), "first_day": first, "last_day": last}
        return self.model_copy(update={"name": f"{run_name}/{self.name}", **own})

    def description(self) -> str:
        """Say in words what the run keeps of the forgotten domain apart from its name."""
        held = {
            "its site": self.site,
            "its first and last day": self.first_day,
            "one checksum of all its rows": self.checksum,
        }
        return " and ".join(words for words, value in held.items() if value)

    def copy_among(self, data: Labelled, rows: Indices, is_known: Mask) -> Indices:
        """Return the consecutive `rows` whose hashes sum to the forgotten domain's checksum, or no rows.

        Rows that are marked in `is_known` may lie between them.
        """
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
    """Hold a run's forgotten domains, and find their rows in new data so that updates can skip them."""

    erasures: Sequence[Erasure] = ()
    remembered: Sequence[DomainInfo] = ()
    """These are the domains that the run still has."""
    presumed: Erasure | None = None
    """If the new data has the name of a forgotten domain, this is that domain. The data is then presumed to
    be its original file, unless the rows show otherwise."""

    def rows_in(
        self, manifest: Manifest, data: Labelled, cut: Cut, is_known: Mask, is_named_by_rows: bool
    ) -> dict[str, Indices]:
        """Return the indices of the data's rows that belong to each forgotten domain, by the domain's name.

        Rows marked in `is_known` are excluded. Raise an InputError if forgotten rows may be present but
        cannot be identified.
        """
        found: dict[str, Indices] = {}
        unidentified = []
        for erasure in self.erasures:
            if self.is_learned_again(erasure, manifest):
                continue
            parts = self._parts_with(erasure, manifest, cut, is_named_by_rows)
            rows = self._rows_of(erasure, manifest, data, parts, is_known, is_named_by_rows or len(cut) > 1)
            if rows is None:
                unidentified.append((erasure, parts))
            elif len(rows := rows[~is_known[rows]]):
                found[erasure.name] = np.union1d(rows, found.get(erasure.name, rows))
        is_new = ~is_known
        for rows in found.values():
            is_new[rows] = False
        for erasure, parts in unidentified:
            _require_absent(erasure, parts, is_known, is_new, self._is_newest(erasure, manifest))
        return found

    def is_learned_again(self, erasure: Erasure, manifest: Manifest) -> bool:
        """Tell whether the run has since learned a domain with the forgotten domain's site or name.

        A forgotten domain that has a checksum never counts, as its rows can be told from a namesake's.
        """
        if erasure.checksum or erasure.is_part_of_site:
            return False
        site = _site(erasure, manifest)
        return any((site_of(manifest, own) or own.name) == (site or erasure.name) for own in self.remembered)

    def _is_newest(self, erasure: Erasure, manifest: Manifest) -> bool:
        """Tell whether the forgotten domain was the newest of the run, or of its site if it has one."""
        if erasure.name not in manifest.names:
            return False
        later = manifest.names[manifest.names.index(erasure.name) :]
        comparable = (
            own for own in self.remembered if not erasure.site or site_of(manifest, own) == erasure.site
        )
        return not any(own.name in later for own in comparable)

    def _parts_with(self, erasure: Erasure, manifest: Manifest, cut: Cut, is_named_by_rows: bool) -> Cut:
        """Return the data's domains that may hold the forgotten rows: that of the same site, or else all."""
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
        """Find a forgotten domain's rows by site, checksum, dates or file name.

        Return None if none applies.
        """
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
    """Return the site of a forgotten domain, or None if the run's domains are not sites."""
    return site_of(manifest, DomainInfo(name=erasure.name, site=erasure.site, train=1, test=1, classes=[]))


def _parts_named(name: str, cut: Cut) -> Cut:
    (index,) = positions([name], [own for own, _ in cut])
    return [cut[index]] if index >= 0 else []


def _require_absent(erasure: Erasure, parts: Cut, is_known: Mask, is_new: Mask, is_newest: bool) -> None:
    """Raise an InputError if data that repeats learned rows has unknown rows where forgotten ones would be.

    That is between learned rows, or anywhere if the forgotten domain was the newest.
    """
    for _, rows in parts:
        new_indices = np.flatnonzero(is_new[rows])
        if not len(new_indices) or not is_known[rows].any():
            continue
        known_between = np.count_nonzero(is_known[rows[new_indices[0] : new_indices[-1]]])
        if is_newest or known_between:
            raise InputError(
                "This data mixes rows that the run has learned with other rows, which may be those of the "
                f"forgotten '{erasure.name}'. The run cannot tell that domain's rows from new ones.\n"
                "Give only the new rows."
            )
