"""Which rows of some new data a run has learned already, or why that cannot be told."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import sqrt
from statistics import NormalDist
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cltool.data.manifest import DomainInfo, Inputs
from cltool.data.own.fingerprints import Block, Dates, Fingerprint, HashedCells, HashedRows
from cltool.data.own.hashing import MIN_DISTINCT_ROWS, Hashes, distinct, stretch_with_sum
from cltool.data.own.kept_hashes import CHANCE_MARGIN, SIGNIFICANCE, KeptHashes

Indices = NDArray[np.intp]


class KnownDomain(Protocol):
    """What a run has of one domain. The last two are read from disk when they are first used."""

    @property
    def info(self) -> DomainInfo: ...

    @property
    def site(self) -> str | None: ...

    @property
    def fingerprints(self) -> Sequence[Fingerprint]: ...

    @property
    def kept_hashes(self) -> KeptHashes | None: ...


def hashes_for(
    domains: Iterable[KnownDomain], x: NDArray[Any], inputs: Inputs, dates: Dates | None
) -> dict[HashedCells, Hashes]:
    """Hash the rows in each way in which a batch of these domains was hashed."""
    wanted = {fingerprint.cells for domain in domains for fingerprint in domain.fingerprints}
    return {cells: cells.of(x, inputs, dates) for cells in wanted}


@dataclass(frozen=True)
class NewRows:
    hashes: Mapping[HashedCells, Hashes]
    labels: Hashes
    dates: Dates | None = None
    sites: Mapping[str, Indices] | None = None
    """The rows of each site, if the rows name their sites."""
    ids: Mapping[str, Hashes] = field(default_factory=dict)
    """By column, the hashes of any row IDs."""

    def under(self, cells: HashedCells) -> HashedRows:
        return HashedRows(self.hashes[cells], self.labels, self.dates)


@dataclass(frozen=True)
class Correction:
    """These new rows have the inputs of learned ones, and some or all have other labels."""

    domain: DomainInfo
    rows: Indices
    places: Indices | None = None
    """If the run keeps its rows, the one that each corrects."""


@dataclass(frozen=True)
class _Wanted:
    """A block that is looked for."""

    domain: KnownDomain
    fingerprint: Fingerprint
    block: Block

    @property
    def days(self) -> tuple[str, str]:
        """Where the hashes leave the dates out, as those of earlier formats do, it has its domain's days."""
        own = self.block if self.block.first_day or self.fingerprint.has_date else self.domain.info
        return own.first_day, own.last_day


class Recognition:
    """The search for a run's blocks among new rows, and for its kept rows one by one."""

    def __init__(
        self, domains: Sequence[KnownDomain], new: NewRows, ignored: NDArray[np.bool_] | None = None
    ) -> None:
        self.corrections: list[Correction] = []
        self.is_known = np.zeros(len(new.labels), bool)
        """Whether the run has a row's inputs. Those of the `corrections` are included."""
        self._new = new
        self._ignored = np.zeros(len(new.labels), bool) if ignored is None else ignored
        wanted = [
            _Wanted(domain, fingerprint, block)
            for domain in domains
            for fingerprint in domain.fingerprints
            for block in fingerprint.blocks
        ]
        missing = [each for each in wanted if not self._take(each, with_labels=True)]
        missing = [
            each for group in self._overlapping(missing) if not self._take_all(group) for each in group
        ]
        self._repeats_blocks = len(missing) < len(wanted)
        for domain in domains:
            self._take_kept_rows(domain)
        by_block = [
            each for each in missing if not each.domain.kept_hashes or each.fingerprint.repeats_by_nature
        ]
        self._missing = [each for each in by_block if not self._take(each, with_labels=False)]

    def doubt(self) -> str | None:
        """Say in words why the other rows cannot be taken for new ones, if there is a reason."""
        for each in self._missing if self._repeats_blocks and self._new.dates is not None else ():
            if each.block.first_day and each.block.inputs and len(rows := self._open_rows(each)):
                return (
                    f"repeats rows that the run has learned, and has {len(rows):,} others from "
                    f"{' to '.join(each.days)} that are not just those of '{each.domain.info.name}'"
                )
        if domain := self._resembled_domain():
            return f"has rows of '{domain.name}', but not all of them in their old order or on their own days"
        return None

    def _take(self, wanted: _Wanted, with_labels: bool) -> bool:
        """Mark the rows of a block as known, if they follow each other among those of its days."""
        block = wanted.block
        candidates = self._open_rows(wanted)
        if len(candidates) < max(1, block.rows):
            return False
        if not block.inputs:
            # Only its number of rows tells a tiny block, and only in an export that repeats others.
            is_copy = not with_labels and self._repeats_blocks and len(candidates) == block.rows
            self.is_known[candidates] = is_copy
            return is_copy
        rows = self._new.under(wanted.fingerprint.cells).take(candidates)
        if with_labels and block.labelled:
            found = candidates[stretch_with_sum(rows.labelled, block.labelled)]
        elif with_labels != bool(block.labelled):  # A run of format 3 has no checksum of the labels.
            found = candidates[stretch_with_sum(rows.hashes, block.inputs)]
        else:
            return False
        if not len(found) or not (with_labels or self._correct(wanted, found)):
            return False
        self.is_known[found] = True
        return True

    def _correct(self, wanted: _Wanted, rows: Indices) -> bool:
        """Note that a block has come with other labels, unless the rows may as well be new cases."""
        hashed = self._new.under(wanted.fingerprint.cells).take(rows)
        is_dated = self._new.dates is not None and wanted.days[0]
        if wanted.fingerprint.repeats_by_nature and not is_dated:
            counts = np.unique(hashed.hashes, return_counts=True)[1]
            is_grid = not np.ptp(counts) and len(self._open_rows(wanted)) > len(rows)
            if is_grid or len(counts) < MIN_DISTINCT_ROWS:
                return False
        if kept := wanted.domain.kept_hashes:
            _, changed, places = kept.pair(hashed)
            self.corrections.append(Correction(wanted.domain.info, rows[changed], places))
        else:
            self.corrections.append(Correction(wanted.domain.info, rows))
        return True

    def _overlapping(self, blocks: Sequence[_Wanted]) -> Iterator[list[_Wanted]]:
        """Group the blocks whose rows an export may mix, since neither a site nor a day parts them."""
        alike = defaultdict(list)
        for each in blocks:
            if each.block.labelled:
                alike[self._new.sites and each.domain.site, each.fingerprint.cells].append(each)
        for members in alike.values():
            if self._new.dates is None or not all(each.days[0] for each in members):
                yield members
                continue
            group: list[_Wanted] = []
            last_day = ""
            for each in sorted(members, key=lambda each: each.days):
                if group and each.days[0] > last_day:
                    yield group
                    group = []
                group.append(each)
                last_day = max(last_day, each.days[1])
            yield group
        yield from ([each] for each in blocks if not each.block.labelled)

    def _take_all(self, group: Sequence[_Wanted]) -> bool:
        """Look for the rows of several blocks together. Checksums add up."""
        if len(group) < 2:
            return False
        is_dated = all(each.days[0] for each in group)
        joined = Block(
            rows=max(1, sum(each.block.rows for each in group)),
            first_day=min(each.days[0] for each in group),
            last_day=max(each.days[1] for each in group) if is_dated else "",
            inputs=sum(each.block.inputs for each in group) % 2**64,
            labelled=sum(each.block.labelled for each in group) % 2**64,
        )
        return self._take(_Wanted(group[0].domain, group[0].fingerprint, joined), with_labels=True)

    def _take_kept_rows(self, domain: KnownDomain) -> None:
        if not (kept := domain.kept_hashes):
            return
        for cells in dict.fromkeys(fingerprint.cells for fingerprint in domain.fingerprints):
            chance = max(each.chance_of_repeat for each in domain.fingerprints if each.cells == cells)
            days = (domain.info.first_day, domain.info.last_day) if cells.has_date else ("", "")
            candidates = self._open_rows_of(domain.site, *days)
            ids = {name: own[candidates] for name, own in self._new.ids.items()}
            same, changed, places = kept.find(self._new.under(cells).take(candidates), ids, chance)
            self.is_known[candidates[np.append(same, changed)]] = True
            if len(changed):
                self.corrections.append(Correction(domain.info, candidates[changed], places))

    def _resembled_domain(self) -> DomainInfo | None:
        """Test the sketches of the batches that were not found whole, one by one and all together."""
        found = {}
        for each in {id(each.fingerprint): each for each in self._missing}.values():
            fingerprint = each.fingerprint
            if not (sketch := fingerprint.sketch):
                continue
            days = (each.domain.info.first_day, each.domain.info.last_day) if each.days[0] else ("", "")
            hashes = distinct(
                self._new.hashes[fingerprint.cells][self._open_rows_of(each.domain.site, *days)]
            )
            if len(hashes):
                by_chance = CHANCE_MARGIN * fingerprint.chance_of_repeat * len(hashes) * sketch.advantage
                deviations = (sketch.agreement(hashes).sum() - by_chance) / sqrt(len(hashes))
                found[id(fingerprint)] = (float(deviations), each.domain.info)
        if not found:
            return None
        largest, domain = max(found.values(), key=lambda pair: pair[0])
        together = sum(deviations for deviations, _ in found.values()) / sqrt(len(found))
        limits = [NormalDist().inv_cdf(1 - SIGNIFICANCE / tests) for tests in (len(found), 1)]
        return domain if largest > limits[0] or together > limits[1] else None

    def _open_rows(self, wanted: _Wanted) -> Indices:
        return self._open_rows_of(wanted.domain.site, *wanted.days)

    def _open_rows_of(self, site: str | None, first_day: str, last_day: str) -> Indices:
        """Return the rows of a site and some days that are not yet accounted for, in the data's order."""
        sites = self._new.sites
        of_site = None if sites is None else sites.get(site or "", np.empty(0, np.intp))
        if first_day and last_day and self._new.dates is not None:
            order, days = self._by_day
            first = days.searchsorted(np.datetime64(first_day))
            rows = np.sort(order[first : days.searchsorted(np.datetime64(last_day), "right")])
            rows = rows if of_site is None else rows[np.isin(rows, of_site)]
        else:
            rows = np.arange(len(self.is_known)) if of_site is None else np.sort(of_site)
        return rows[~self.is_known[rows] & ~self._ignored[rows]]

    @cached_property
    def _by_day(self) -> tuple[Indices, Dates]:
        assert self._new.dates is not None
        days = self._new.dates.astype("datetime64[D]")
        order = days.argsort(kind="stable")
        return order, days[order]
