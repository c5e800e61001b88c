"""From the samples of an update to the domains that it adds."""

import logging
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from statistics import median

import numpy as np

from cltool.data.alignment import positions
from cltool.data.manifest import Manifest, Origin
from cltool.data.names import loose, some, tidy
from cltool.data.own.frame import DataSource, Frame
from cltool.data.own.known_rows import Correction
from cltool.data.own.paths import stem
from cltool.data.own.periods import days_named
from cltool.data.own.sides import TRAIN
from cltool.data.own.splits import Cut, Labelled, all_rows, split_domains
from cltool.data.own.unseen_rows import Past, Sorting
from cltool.data.sites import days_of, domain_column_name, is_cut_by_time, site_of
from cltool.data.stream_data import DomainRows, Placement
from cltool.errors import InputError

log = logging.getLogger(__name__)

FEWEST_ROWS, ENOUGH_ROWS = 10, 100
MIN_SPLIT_ROWS = 2
"""A domain needs a row to train on and one to test on."""
REPLACE = "To put it in a domain's place, pass --replace with that domain's --name."
MINOR_SHARE = 0.25
"""A part of under ENOUGH_ROWS rows is minor if it has under this share of the largest part's rows."""


@dataclass(frozen=True)
class Arrival:
    """Data that is to follow the domains of `manifest`, or to replace one."""

    source: DataSource
    manifest: Manifest
    name: str | None
    past: Past
    replacing: bool
    can_join: bool = False
    """Whether the learner can add rows to a domain that it has learned."""

    def domains(
        self, data: Labelled, cut: Cut, origin: Origin, is_named_by_rows: bool = False
    ) -> list[DomainRows]:
        """Return the new rows of `cut`. Each part joins a learned domain, or has a name of its own.

        The parts of a cut that `is_named_by_rows` are periods or values of the --domain column, not files.
        """
        self._require_known_label(data)
        are_sites = is_named_by_rows and domain_column_name(self.manifest) is not None
        cut = self._in_known_spelling(cut) if are_sites else cut
        sorting = Sorting(
            self.source, self.manifest, self.past, data, cut, is_named_by_rows, are_sites, bool(self.name)
        )
        cut, corrections = sorting.new_rows()
        if corrections and self.replacing:
            raise InputError(
                f"{self.source} also has other labels for rows of '{corrections[0].domain.name}'.\n"
                "Give those in an update of their own, without --replace."
            )
        corrected = [
            self._corrected(data, correction, origin, is_minor=bool(cut)) for correction in corrections
        ]
        if not cut:
            return corrected
        joins_by_rows = self.can_join and not self.replacing and is_named_by_rows
        cut = cut if joins_by_rows else self._regrouped(data, cut, is_named_by_rows, are_sites)
        hosts = [self._host(name, is_named_by_rows, are_sites, len(cut)) for name, _ in cut]
        tiny = [
            n for n, (_, rows) in enumerate(cut) if len(rows) < FEWEST_ROWS and (joins_by_rows or hosts[n])
        ]
        domains = split_domains(data, cut, origin, untested=tiny)
        if len(cut) == 1 and self.name and data.dates is None and days_named(self.name)[0]:
            domains = [replace(domains[0], days=days_named(self.name))]
        if test_only := [domain.name for domain in domains if domain.is_test_only]:
            log.warning("Left out, as they have only a test part: %s.", some(test_only))
        minor_rows = min(ENOUGH_ROWS, MINOR_SHARE * max(len(rows) for _, rows in cut)) if joins_by_rows else 0
        placed = [
            replace(domain, placement=Placement(joins=host, is_minor=len(rows) < minor_rows))
            for domain, host, (_, rows) in zip(domains, hosts, cut, strict=True)
            if not domain.is_test_only
        ]
        joining = [self._as_part_of(own.placement.joins, own) for own in placed if own.placement.joins]
        others = [own for own in placed if not own.placement.joins]
        return [*corrected, *joining, *self._named(others, is_named_by_rows, are_sites)]

    def _corrected(
        self, data: Labelled, correction: Correction, origin: Origin, is_minor: bool
    ) -> DomainRows:
        name = correction.domain.name
        log.warning(
            "%s rows of '%s' have other labels now, which replace the old ones.",
            f"{len(correction.rows):,}",
            name,
        )
        all_trained = replace(data, sides=np.full_like(data.sides, TRAIN))
        (domain,) = split_domains(all_trained, [(name, correction.rows)], origin, untested=[0])
        return self._as_part_of(name, replace(domain, placement=Placement(name, correction.places, is_minor)))

    def _as_part_of(self, name: str, rows: DomainRows) -> DomainRows:
        host = self.manifest.domains[self.manifest.names.index(name)]
        return replace(rows, name=name, site=host.site)

    def _host(self, part: str, is_named_by_rows: bool, are_sites: bool, parts: int) -> str | None:
        """Return the learned period or site that a part belongs to, unless --name gives it another name."""
        if self.replacing or not self.can_join:
            return None
        name = tidy(self.name or "")
        learned = self.past.erased.remembered
        if not is_named_by_rows:
            part = name or (stem(self.source) if parts == 1 else part)
            is_named_period = is_cut_by_time(self.manifest) and bool(days_named(part)[0])
            is_site = bool(domain_column_name(self.manifest) and name)
            hosts = [own for own in learned if own.name == part and (is_named_period or is_site)]
        elif are_sites:
            hosts = [own for own in learned if site_of(self.manifest, own) == part]
        else:
            first, last = days_named(part)
            within = (own for own in learned if first and first <= own.first_day <= own.last_day <= last)
            hosts = [own for own in learned if own.name == part] or list(within)
        if name and (are_sites or parts == 1):
            hosts = [own for own in hosts if own.name == name]
        return hosts[0].name if hosts else None

    def _named(
        self, domains: Sequence[DomainRows], is_named_by_rows: bool, are_sites: bool
    ) -> list[DomainRows]:
        names = self._names([domain.name for domain in domains], is_named_by_rows) if domains else []
        sites = [domain.name if are_sites else self._replaced_site() for domain in domains]
        return [
            replace(domain, name=name, site="" if site == name else site)
            for domain, name, site in zip(domains, names, sites, strict=True)
        ]

    def _in_known_spelling(self, cut: Cut) -> Cut:
        """Name each site as the run does, such as 7 for 07. Two that the data tells apart stay apart."""
        known = [site_of(self.manifest, domain) or "" for domain in self.manifest.domains]
        names = [name for name, _ in cut]
        places = positions(names, known).tolist()
        uses = Counter(places)
        return [
            (known[place] if place >= 0 and uses[place] == 1 else name, rows)
            for (name, rows), place in zip(cut, places, strict=True)
        ]

    def _replaced_site(self) -> str:
        """Return the site of the domain that is being replaced, for data that does not name its own."""
        replaced = (old for old in self.manifest.domains if self.replacing and old.name == self.name)
        return next((old.site for old in replaced), "")

    def _regrouped(self, data: Labelled, cut: Cut, is_named_by_rows: bool, are_sites: bool) -> Cut:
        """Join the parts that cannot be domains of their own."""
        if self.replacing and (self.name or not is_named_by_rows):
            largest, _ = max(cut, key=lambda part: len(part[1]))
            return [(largest, all_rows(cut))]
        if not (self.replacing or are_sites):
            return self._joined(data, cut)
        # A small site's rows would be wrong under another site's name, so only single rows lose theirs.
        lone = [part for part in cut if len(part[1]) < MIN_SPLIT_ROWS]
        if len(lone) >= MIN_SPLIT_ROWS:
            pooled = _unique(stem(self.source), dict(cut))
            log.info("The single rows of %s make one domain, '%s'.", some(dict(lone)), pooled)
            cut = [*(part for part in cut if len(part[1]) >= MIN_SPLIT_ROWS), (pooled, all_rows(lone))]
        return joined(cut, [len(rows) < MIN_SPLIT_ROWS for _, rows in cut])

    def _names(self, parts: Sequence[str], is_named_by_rows: bool) -> list[str]:
        name = tidy(self.name or "")
        taken = self.manifest.names
        if self.replacing and (name or not is_named_by_rows):
            return [name or stem(self.source)]
        if len(parts) == 1 and name in taken:
            raise InputError(
                f"The run has a domain '{name}' of other data. Choose another --name.\n{REPLACE}"
            )
        if len(parts) > 1:
            wanted = [f"{name} {part}".strip() for part in parts]
        else:
            wanted = [name or (parts[0] if is_named_by_rows else stem(self.source))]
        for each in wanted:
            taken.append(_unique(each, taken))
        return taken[-len(parts) :]

    def _require_known_label(self, data: Labelled) -> None:
        if isinstance(self.source, Frame) and self.source.may_have_only_new_labels:
            return
        classes = self.manifest.classes
        labels = [data.classes[code] for code in np.unique(data.y)] if classes else []
        if len(classes) > 1 and len(labels) > 1 and not set(map(loose, labels)) & set(map(loose, classes)):
            raise InputError(
                f"None of the labels in {self.source} is known: it has {some(labels)}, and the run "
                f"{some(classes)}.\nWrite them as the run does. If they are new classes, add some samples "
                "of a known one."
            )

    def _joined(self, data: Labelled, cut: Cut) -> Cut:
        """A part that is too small joins a neighbour. So do a network's late rows of learned periods."""
        learned = [domain for domain in self.manifest.domains if not domain.is_test_only]
        fewest, late = FEWEST_ROWS, []
        dated = [domain for domain in learned if days_of(domain)[0]]
        if dated and is_cut_by_time(self.manifest):
            newest = max(dated, key=days_of)
            first, last = days_of(newest)
            is_named = len(cut) == 1 and days_named(self.name or "")[0]
            names = [self.name or ""] if is_named else [name for name, _ in cut]
            ends = [data.days(name, rows)[1] for name, (_, rows) in zip(names, cut, strict=True)]
            if all(ends) and max(ends) < first and not self.can_join:
                raise InputError(
                    f"{self.source} ends on {max(ends)}, before the run's newest domain, '{newest.name}'.\n"
                    f"Give it together with newer data, or train again on all periods in order. {REPLACE}"
                )
            late = [place for place, end in enumerate(ends) if end and end <= last and not self.can_join]
            usual = median(domain.train + domain.test for domain in learned)
            fewest = int(np.clip(usual / 10, FEWEST_ROWS, ENOUGH_ROWS))
        fewest = min(fewest, learned[0].train + learned[0].test)
        return joined(cut, [place in late or len(rows) < fewest for place, (_, rows) in enumerate(cut)])


def joined(cut: Cut, is_minor: Sequence[bool]) -> Cut:
    """Each minor part joins the domain before it, or else the first one after it."""
    hosts = [place for place, minor in enumerate(is_minor) if not minor] or [len(cut) - 1]
    parts = [cut[start:stop] for start, stop in zip([0, *hosts[1:]], [*hosts[1:], len(cut)], strict=True)]
    for host, part in zip(hosts, parts, strict=True):
        if guests := [name for name, _ in part if name != cut[host][0]]:
            log.info("The few or late rows of %s join '%s'.", some(guests), cut[host][0])
    return [(cut[host][0], all_rows(part)) for host, part in zip(hosts, parts, strict=True)]


def _unique(name: str, taken: Container[str]) -> str:
    """A pipeline may deliver every month's data under one file name."""
    return next(free for free in chain([name], (f"{name} ({n})" for n in count(2))) if free not in taken)
